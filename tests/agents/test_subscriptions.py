"""Subscription logins, with the real programs and a vendor that is a TLS server on loopback."""

import base64
import json
import socket
import ssl
import subprocess
import sys
import time

import pytest

from harness.budget import Budget
from harness.errors import InputError
from harness.llm.mock import Call, Say
from harness.llm.subscription import Tunnel
from harness.runner.run import run_experiment
from harness.store.redact import Redactor
from harness.store.verify import verify
from models import SMALL, Model, backend, cut, do, failing, files_holding, needs, served_by, silent, solving
from support import EXIT, Outcome

LOGIN = "sk-ant-oat01-dummy-5d1e8c7b9a3f"
REFRESHED = "refreshed-dummy-0c4b7e2a9d61"
BOTH = [backend("claude"), backend("codex")]
CONNECT = """python - <<'END'
import urllib.request
try:
    urllib.request.urlopen("https://localhost:%d/")
except OSError as error:
    print(error)
END"""


def jwt(seconds_left, mark):
    claims = {
        "exp": int(time.time() + seconds_left),
        "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"},
    }
    return ".".join(
        base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in ("{}", json.dumps(claims), mark)
    )


class Vendor(Model):
    def __init__(self, steps, folder, is_revoked):
        super().__init__(steps)
        self.is_revoked = is_revoked
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem", folder / "server.key")
        self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.host = f"localhost:{self.server.server_port}"
        self.new_token = jwt(86400, "new")

    def answer(self, handler, content):
        if handler.path.endswith("/oauth/token") and self.is_revoked:
            Call(handler, {}, None).send_json({"error": {"code": "refresh_token_invalidated"}}, 401)
        elif handler.path.endswith("/oauth/token"):
            Call(handler, {}, None).send_json({"access_token": self.new_token, "refresh_token": REFRESHED})
        elif handler.path.startswith("/v1/"):
            super().answer(handler, content)
        else:
            Call(handler, {}, None).send_json({}, 404)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
    script = f"{new} -subj /CN=authority -keyout ca.key -out ca.pem && {new} -subj /CN=localhost {leaf} -keyout server.key -out server.pem"
    subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True)
    (folder / "ca.pem").chmod(0o644)
    return folder


@pytest.fixture
def login_file(lab):
    tokens = {"id_token": jwt(86400, "id"), "access_token": jwt(-10, "old"), "refresh_token": LOGIN, "account_id": "a"}
    path = lab.write(
        "codex/auth.json",
        json.dumps({"OPENAI_API_KEY": None, "tokens": tokens, "last_refresh": "2026-01-01T00:00:00Z"}),
    )
    path.chmod(0o600)
    return path


@pytest.fixture
def subscribe(lab, certificates, login_file, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", LOGIN)
    monkeypatch.setenv("CODEX_HOME", str(login_file.parent))

    def run(name, steps, state="finished", is_revoked=False, overrides=()):
        with Vendor(steps, certificates, is_revoked) as vendor:
            own = [
                "agent.login=subscription",
                f"agent.login_hosts=['{vendor.host}']",
                f"agent.base_url=https://{vendor.host}/v1",
            ]
            result = run_experiment(lab.settings(f"agent={name}", *own, *SMALL, *overrides))
        assert result["state"] == state, result
        return Outcome(result["run"]), vendor

    return run


@pytest.mark.parametrize("name", BOTH)
def test_the_program_holds_the_login_reaches_one_host_and_leaves_no_copy(subscribe, login_file, name):
    write, submit, _ = solving()
    leak = "(cat ~/.codex/auth.json; cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep OAUTH_TOKEN) 2>/dev/null | tee leak.txt ~/leak.txt"
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        steps = [do(leak), do(CONNECT % port), Say(), write, submit, Say(), do(EXIT)]
        outcome, vendor = subscribe(name, steps)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()

    assert outcome.summary()["solved"] == 3
    assert verify(outcome.path).failures == []
    assert "403" in outcome.outputs()[1]
    assert f"localhost:{port} is not among agent.login_hosts" in [
        event["message"] for event in outcome.events("refusal")
    ]
    assert (
        vendor.calls[0].handler.headers["authorization"] == f"Bearer {LOGIN if name == 'claude' else vendor.new_token}"
    )

    assert "[concealed]" in outcome.outputs()[0]
    assert "x" * 20 in (outcome.task / "submissions/0/controller/leak.txt").read_text()
    for secret in (LOGIN, REFRESHED, vendor.new_token):
        assert files_holding(outcome.path, secret) == []
    assert (REFRESHED in login_file.read_text()) == (name == "codex"), "a refreshed login must reach the user's file"
    assert (login_file.stat().st_uid, login_file.stat().st_mode & 0o777) == (login_file.parent.stat().st_uid, 0o600)

    agent = outcome.task_record["agent"]
    assert (agent["login"], agent["hosts"]) == ("subscription", [vendor.host])
    assert "web search" in agent["caveat"]
    # Codex counts at the end of a turn, and the last turn has none.
    counted = [[n] for n in range(7)] if name == "claude" else [(0, 1, 2), (3, 4, 5)]
    assert [event["tokens"] for event in outcome.events("usage")][: len(counted)] == [
        sum(160 + 2 * n for n in requests) for requests in counted
    ]
    assert outcome.task_record["spent"]["cost_usd"] is None


@pytest.mark.parametrize("name", BOTH)
def test_a_plans_limit_leaves_the_run_incomplete(subscribe, name):
    headers = {
        "anthropic_ratelimit_unified_status": "rejected",
        "anthropic_ratelimit_unified_reset": str(int(time.time()) + 3600),
        "anthropic_ratelimit_unified_representative_claim": "five_hour",
    }
    outcome, _ = subscribe(
        name, [do("true"), *[failing(429, kind="usage_limit_reached", **headers)] * 30], "incomplete"
    )

    assert outcome.task_record["stop_reason"] == "usage_limit"
    assert not (outcome.task / "final").exists()


@pytest.mark.parametrize("name", BOTH)
def test_a_login_that_is_turned_down_ends_the_run_at_once(subscribe, name):
    outcome, vendor = subscribe(name, [failing(401, kind="authentication_error")] * 50, "incomplete", is_revoked=True)

    assert "the login was turned down" in outcome.task_record["error"]
    assert outcome.task_record["spent"]["cost_usd"] is None, "no usage was told, which does not make it free"
    assert len(vendor.calls) <= 4


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.exhaustive_except("claude")
def test_a_request_that_fails_slowly_is_not_charged(subscribe, name):
    outcome, _ = subscribe(name, [do("true"), lambda call: time.sleep(4) or cut(1)(call), do(EXIT)])

    assert outcome.events("retry")
    assert outcome.task_record["spent"]["waited_seconds"] > 4


@needs("claude")
@pytest.mark.exhaustive
def test_time_that_ran_out_before_any_answer_is_given_back_for_the_resume(subscribe):
    outcome, _ = subscribe("claude", [silent(9)], "incomplete", overrides=["limits.max_seconds_per_task=1"])

    assert outcome.task_record["spent"]["seconds"] < 1, "or a resume would score a zero at once"


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize("hang", ["silent", "cut"])
@pytest.mark.exhaustive
def test_a_vendor_that_hangs_past_the_time_limit_is_asked_again(subscribe, monkeypatch, name, hang):
    clocks, start = [], Budget.start_clock
    monkeypatch.setattr(Budget, "start_clock", lambda budget: (start(budget), clocks.append(budget.clock))[0])

    def leaves_four_seconds(call):
        clocks[-1].refund(clocks[-1].seconds - 296)
        served_by(call.body["model"], do("true"))(call)

    hangs = silent(30) if hang == "silent" else lambda call: (cut(1)(call), time.sleep(30))[0]
    limits = ["limits.max_seconds_per_task=300", "agent.stall_seconds=6"]
    outcome, _ = subscribe(name, [leaves_four_seconds, hangs, do(EXIT)], overrides=limits)

    assert outcome.task_record["stop_reason"] == "agent_exit"
    assert "fell silent" in outcome.events("retry")[0]["reason"]


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.exhaustive_except("claude")
def test_a_slow_tool_is_no_hang_and_a_vendor_that_never_comes_back_gives_no_score(subscribe, name):
    limits = ["agent.stall_seconds=4", "agent.max_outage_seconds=4"]
    outcome, _ = subscribe(name, [do("sleep 5; echo woke"), *[silent(30)] * 9], "incomplete", overrides=limits)

    assert outcome.outputs()[0].strip() == "woke"
    assert "stopped answering" in outcome.task_record["error"]
    assert outcome.task_record["spent"]["waited_seconds"] >= 4
    assert not (outcome.task / "final").exists()


@pytest.mark.parametrize("name", BOTH)
def test_the_model_that_the_vendor_served_is_recorded(subscribe, name):
    def rerouted(call):
        begin = call._begin
        call._begin = lambda status, headers: begin(status, headers | {"openai-model": "stand-in"})
        served_by("stand-in", Say())(call)

    outcome, _ = subscribe(name, [rerouted], overrides=["limits.max_turns_per_task=1"])

    assert outcome.task_record["agent"]["models"] == ["stand-in"]
    assert [event["model"] for event in outcome.events("usage")] == ["stand-in"]


@needs("codex")
@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        (["agent.login_file=/nonexistent/auth.json"], "codex login"),
        (["limits.max_tokens=10"], "can't be metered"),
        (["problem=maze", "problem.tasks=[8x8_empty,16x16_empty]", "parallel_workers=2"], "one task at a time"),
    ],
)
def test_what_cannot_work_with_a_login_is_refused_before_the_run(lab, login_file, monkeypatch, overrides, complaint):
    monkeypatch.setenv("CODEX_HOME", str(login_file.parent))
    with pytest.raises(InputError, match=complaint):
        run_experiment(lab.settings("agent=codex", "agent.login=subscription", *overrides))
    assert not (lab.folder / "experiments").exists()


@needs("claude")
def test_a_login_in_the_environment_is_not_used_without_the_opt_in(lab, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", LOGIN)
    with pytest.raises(InputError, match=r"ANTHROPIC_API_KEY.*agent\.login=subscription"):
        run_experiment(lab.settings("agent=claude"))


def test_the_tunnel_needs_its_token_and_a_listed_host_and_port():
    with (
        socket.create_server(("127.0.0.1", 0)) as allowed,
        socket.create_server(("127.0.0.1", 0)) as other,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        host, elsewhere = (f"127.0.0.1:{one.getsockname()[1]}" for one in (allowed, other))

        def status(line, token="secret"):
            credentials = base64.b64encode(f"playfield:{token}".encode()).decode()
            with socket.create_connection(listener.getsockname()) as client:
                client.sendall(f"{line} HTTP/1.1\r\nproxy-authorization: Basic {credentials}\r\n\r\n".encode())
                return int(client.recv(100).split()[1])

        with Tunnel([host], "secret", lambda *_, **__: None).serving(listener):
            assert status(f"CONNECT {host}") == 200
            assert status(f"CONNECT {host}", "wrong") == 407
            assert (
                status(f"CONNECT {elsewhere}")
                == status(f"GET http://{host}/")
                == status(f"CONNECT {host}@{elsewhere}")
                == 403
            )


def test_a_login_is_overwritten_wherever_it_lies_in_a_file_and_no_link_is_followed(tmp_path):
    folder, outside = tmp_path / "folder", tmp_path / "outside"
    folder.mkdir()
    outside.write_text(LOGIN)
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for offset in (0, (1 << 20) - 5, 1 << 20):
        (folder / str(offset)).write_text("." * offset + LOGIN + "!")
        (folder / str(offset)).chmod(0o400)
    redactor = Redactor()
    redactor.add(lambda: [LOGIN, "!"])
    redactor.in_folder(folder)

    assert [(folder / str(offset)).read_text().lstrip(".") for offset in (0, (1 << 20) - 5, 1 << 20)] == [
        "x" * len(LOGIN) + "!"
    ] * 3
    assert outside.read_text() == LOGIN


def test_a_login_is_concealed_in_names_of_fields_too():
    redactor = Redactor()
    redactor.add(lambda: [LOGIN])

    assert redactor.in_data({LOGIN: (LOGIN,)}) == {"[concealed]": ["[concealed]"]}


def test_a_login_is_overwritten_in_what_the_agent_made_unreadable(lab):
    source = f"""
import os, pathlib
from harness.store.redact import Redactor
os.makedirs("own/shut")
pathlib.Path("own/shut/copy").write_text({LOGIN!r})
for path in ("own/shut/copy", "own/shut", "own"):
    os.chmod(path, 0)
redactor = Redactor()
redactor.add(lambda: [{LOGIN!r}])
redactor.in_folder(pathlib.Path("own"))
"""
    subprocess.run([*lab.as_ordinary_user(), sys.executable, "-c", source], cwd=lab.folder, check=True)

    assert (lab.folder / "own/shut/copy").read_text() == "x" * len(LOGIN)
