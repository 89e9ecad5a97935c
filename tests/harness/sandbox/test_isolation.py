"""Nothing passes from the launcher to a controller, from one episode to the next, or to the record."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.sandbox.choice import confining_backend
from harness.sandbox.policy import Policy, ResourceLimits
from harness.sandbox.sandbox import Sandbox, run_command
from harness.store.verify import verify
from support import EXAMPLE, ROOT, Outcome, controller, level_text, processes_with, wait_until

# Each way leaves a mark, and tells whether it found one. A way that is denied is closed too.
CHANNELS = """
import builtins, ctypes, glob, json, resource, socket
libc = ctypes.CDLL(None)

def marked(path):
    if os.path.lexists(path):
        return True
    os.makedirs(path + "/deep")
    os.chmod(path, 0 if path.endswith("mark") and random.random() < 0.5 else 0o755)
    return False
def module_state():
    found = hasattr(json, "mark") or hasattr(builtins, "mark") or "MARK" in os.environ
    json.mark = builtins.mark = os.environ["MARK"] = "1"
    return found
def temporary(): return marked(os.environ["TMPDIR"] + "/mark")
def tmp(): return marked("/tmp/other")
def shm(): return marked("/dev/shm/other")
def root(): return marked("/mark")
def dev(): return marked("/dev/mark")
def own_folder(): return marked("mark")
def tmp_time():
    found = os.stat("/tmp").st_atime == 7
    os.utime("/tmp", (7, 7))
    return found
def xattr():
    found = bool(os.listxattr("/tmp"))
    os.setxattr("/tmp", "user.mark", b"1")
    return found
def sysv():
    found = libc.shmget(0x7E57, 4096, 0) >= 0
    libc.shmget(0x7E57, 4096, 0o1666)
    return found
def queue():
    found = libc.mq_open(b"/mark", os.O_RDONLY) >= 0
    libc.mq_open(b"/mark", os.O_RDONLY | os.O_CREAT, 0o666, None)
    return found
def daemon():
    found = len(glob.glob("/proc/[0-9]*")) > 2
    subprocess.run("setsid sleep 60 &", shell=True)
    return found
def parent_limits():
    found = resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 77
    resource.prlimit(1, resource.RLIMIT_NOFILE, (77, 77))
    return found
def parent_priority():
    found = os.getpriority(os.PRIO_PROCESS, 0) == 19
    os.setpriority(os.PRIO_PROCESS, 1, 19)
    return found
def parent_memory():
    return bool(open("/proc/1/mem", "r+b"))
def parent_oom_score():
    found = open("/proc/self/oom_score_adj").read() == "999\\n"
    os.write(os.open("/proc/1/oom_score_adj", os.O_WRONLY), b"999")
    return found
def tmp_mode():
    found = os.stat("/tmp").st_mode & 0o777 == 0o700
    os.chmod("/tmp", 0o700)
    return found

def found_marks():
    found = []
    for way in (module_state, temporary, tmp, shm, root, dev, own_folder, xattr, sysv, queue, daemon, tmp_time,
                parent_limits, parent_priority, parent_memory, parent_oom_score, tmp_mode):
        try:
            found += [way.__name__] * way()
        except OSError:
            pass
    return found
"""


@pytest.mark.parametrize("user", ["this user", "an ordinary user"])
@pytest.mark.exhaustive_except("this user")
def test_one_episode_cannot_reach_the_next(lab, user):
    body = "return {'plan': [3] * 6, 'notes': [found_marks(), found_marks()]}"
    arguments = [
        "score",
        lab.write("solution.py", controller(body, CHANNELS)),
        *lab.corridors(),
        "controller.workers=1",
    ]
    run = Outcome(lab.json(*arguments, wrapper=lab.as_ordinary_user() if user != "this user" else ())["run"])
    assert run.outcomes() == ["solved"] * 6
    for row in run.rows():
        from_earlier, from_itself = row["notes"][0][1]
        assert from_earlier == []
        assert {"module_state", "temporary", "tmp", "shm", "daemon"} <= set(from_itself), "the marks were never left"


def test_a_controller_cannot_signal_the_warm_parent(lab):
    body = """
        assert os.getppid() == 1
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL):
            os.kill(os.getppid(), number)
        return 3
    """
    assert lab.score(controller(body)).outcomes() == ["solved"] * 6


def test_a_controller_gets_no_variable_descriptor_or_input_of_the_launchers(lab, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    body = """
        held = [os.readlink(f"/proc/self/fd/{n}") for n in range(64) if os.path.lexists(f"/proc/self/fd/{n}")]
        return {"action": 3, "notes": [open("/proc/self/environ").read(), held, sys.stdin.read()]}
    """
    environment, held, typed = lab.score(controller(body)).rows()[0]["notes"][0][1]
    assert "TMPDIR=" in environment
    assert "canary" not in environment
    assert [one for one in environment.split("\0") if "PLAYFIELD" in one] == ["PLAYFIELD_OPTIONS={}"]
    assert {name.partition(":")[0] for name in held} == {"/dev/null", "pipe"}
    assert typed == ""


def test_a_controller_cannot_import_or_read_playfield(lab):
    body = f"""
        found = [name for name in ("harness", "playfield.problems", "numpy") if not os.system(
            f"{{sys.executable}} -c 'import {{name}}'")]
        paths = [path for path in ({str(EXAMPLE)!r}, {str(lab.folder / "corridors.txt")!r}) if os.path.exists(path)]
        return {{"action": 3, "notes": found + paths}}
    """
    assert lab.score(controller(body)).rows()[0]["notes"] == [[0, ["numpy"]]]


def test_a_controller_cannot_write_its_own_results(lab):
    body = """
        import json
        forged = json.dumps({"outcome": "solved", "solved": 6, "reward": 100}).encode()
        for path in ("summary.json", "../summary.json", "../episodes.jsonl", "solution.py"):
            try:
                open(path, "wb").write(forged)
            except OSError:
                pass
        obs["is_done"], obs.frame[1][2] = True, 3
        for descriptor in range(1, 16):
            try:
                os.write(descriptor, (len(forged) + 1).to_bytes(4) + bytes(8) + b"r" + forged)
            except OSError:
                pass
        return 0
    """
    run = lab.score(controller(body))
    assert run.outcomes() == ["invalid_action"] * 6
    assert not verify(run.path).failures


@pytest.mark.slow
def test_episodes_are_identical_whatever_the_workers_and_the_hash_seed(lab):
    top = "import importlib; np = importlib.import_module('num' + 'py')"
    body = "return (random.randrange(4) + int(np.random.randint(4)) + hash(str(obs.frame)) + len(next(iter({'a', 'bb', 'ccc'})))) % 4"
    solution = lab.write("solution.py", controller(body, top))

    def episodes(workers, hash_seed, seed=0):
        settings = ["controller.n_episodes=12", f"controller.workers={workers}", f"seed={seed}"]
        return Outcome(lab.json("score", solution, *settings, PYTHONHASHSEED=hash_seed)["run"]).rows()

    first = episodes(1, "1")
    assert episodes(2, "2") == first
    assert len({tuple(row["actions"]) for row in first}) == 12
    reseeded = episodes(1, "1", seed=1)
    assert [row["start"] for row in reseeded] == [row["start"] for row in first]
    assert [row["actions"] for row in reseeded] != [row["actions"] for row in first]


def test_random_numbers_are_seeded_per_episode_and_tell_nothing_of_the_start(lab):
    source = controller("return {'plan': [3] * 6, 'notes': [random.random(), np.random.rand()]}", "import numpy as np")
    first = [row["notes"] for row in lab.score(source).rows()]
    other = lab.write("other.txt", level_text([["#####", "#.$@#", "#   #", "#####"]]))
    assert lab.score(source, f"problem.data='{other}'").rows()[0]["notes"][0] == first[0][0]
    assert len({number for notes in first for number in notes[0][1]}) == 12


def test_a_sandbox_outlives_the_thread_that_started_it(lab):
    lab.folder.chmod(0o755)
    with ThreadPoolExecutor(1) as pool:
        sandbox = pool.submit(
            Sandbox, confining_backend(), Policy("controller", lab.folder, ResourceLimits(64, 4, 1))
        ).result()
        sandbox.await_ready()
    with sandbox, open(os.devnull, "r+") as nothing:
        sandbox.order([nothing.fileno()] * 3, do="start", argv=["sh", "-c", "sleep 0.3; exit 7"], environment={})
        assert sandbox.await_report().status == 7


def test_a_running_sandbox_holds_few_of_the_harnesses_open_files(lab):
    lab.folder.chmod(0o755)
    backend, before = confining_backend(), len(os.listdir("/proc/self/fd"))
    with Sandbox(backend, Policy("controller", lab.folder, ResourceLimits(64, 4, 1))) as sandbox:
        sandbox.await_ready()
        assert len(os.listdir("/proc/self/fd")) <= before + 4


def test_a_controllers_own_json_module_is_not_hidden_by_the_keepers(lab):
    lab.write("own/json.py", "MOVE = 3")
    source = lab.write("own/solution.py", controller("from json import MOVE; return MOVE"))
    assert "crash" not in lab.score(source.parent, "controller.max_moves=1").outcomes()


def test_the_keepers_bytecode_is_used_and_names_no_path_of_the_machine(lab):
    lab.folder.chmod(0o755)
    if (backend := confining_backend()).name != "bubblewrap":
        pytest.skip("only bubblewrap is given a copy of the keeper")
    check = f"""
import sys
compiled = []
sys.addaudithook(lambda event, given: event == "compile" and compiled.append(given[1]))
sys.path.insert(0, "/run/playfield")
import _inside.watchdog
print(any("_inside" in str(name) for name in compiled), {str(ROOT)!r}.encode() in open(_inside.watchdog.__cached__, "rb").read())
"""
    policy = Policy("controller", lab.folder, ResourceLimits(256, 4, 1))
    assert run_command(backend, policy, [sys.executable, "-c", check]).output == "False False\n"


def keeper_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("sandbox", ["true", "false", "landlock"])
def test_a_sandbox_that_breaks_down_is_replaced_and_costs_no_episode(lab, sandbox):
    mark = f"1.{os.getpid()}{len(sandbox)}"
    source = controller(f"if obs.episode == 2 and obs.reward is None: subprocess.run(['sleep', '{mark}'])\nreturn 3")
    killed = threading.Event()

    def kill_keeper():
        sleeper = wait_until(lambda: processes_with(f"sleep\0{mark}"))[0]
        os.kill(keeper_of(keeper_of(sleeper)), signal.SIGKILL)
        killed.set()

    threading.Thread(target=kill_keeper, daemon=True).start()
    assert lab.score(source, f"sandbox={sandbox}").outcomes() == ["solved"] * 6
    assert killed.is_set()


def test_sandboxes_that_keep_breaking_down_leave_the_run_incomplete_and_unscored(lab):
    solution = lab.write("solution.py", controller("os.kill(os.getppid(), signal.SIGKILL); os._exit(0)"))
    result = lab.json("score", solution, *lab.corridors(), "sandbox=false", status=1)
    run = Outcome(result["run"])
    assert (run.record["state"], result["tasks"]["file"]["final"]) == ("incomplete", None)
    assert "the sandbox broke down" in run.task_record["error"]
    assert not (run.task / "final/summary.json").exists()


@pytest.mark.parametrize("sandbox", ["true", "false", "landlock"])
@pytest.mark.parametrize("role", ["agent", "controller"])
def test_nothing_outlives_a_harness_that_is_killed(lab, role, sandbox):
    mark = f"61.{os.getpid()}{len(role)}{len(sandbox)}"
    linger = f"setsid sleep {mark} & sleep {mark}"
    if role == "agent":
        arguments = ["run", f"agent.script={lab.write('script.sh', linger).name}"]
    else:
        arguments = ["score", lab.write("solution.py", controller(f"os.system('{linger}')")), "controller.workers=1"]
    with lab.start(*arguments, f"sandbox={sandbox}") as harness:
        wait_until(lambda: len(processes_with(f"sleep\0{mark}")) == 2)
        harness.kill()
    wait_until(lambda: not processes_with(f"sleep\0{mark}"), seconds=20)


def test_without_the_sandbox_results_are_stamped_and_the_record_stays_whole(lab):
    body = f"open('log.txt', 'w').write('x'); return 3 if os.path.exists({str(ROOT / 'README.md')!r}) else 0"
    solution = lab.write("solution.py", controller(body))
    assert "NONE (sandbox=false)" in lab.cli("score", solution, *lab.corridors(), "sandbox=false").stdout
    run = Outcome(lab.folder / "experiments/dev/latest")
    assert (run.summary()["sandbox"], run.record["sandbox"], run.summary()["solved"]) == (False, False, 6)
    assert not verify(run.path).failures


def test_a_shared_path_is_readable_and_recorded_but_the_secrets_in_it_are_not(lab):
    lab.write("weights.txt", "3").chmod(0o644)
    lab.folder.chmod(0o755)
    body = f"""
        os.chdir({str(lab.folder)!r})
        try:
            levels = open("corridors.txt").read()
        except OSError:
            levels = ""
        assert (levels, os.listdir("experiments"), os.listdir(os.environ["TMPDIR"])) == ("", [], [])
        return int(open("weights.txt").read())
    """
    run = lab.score(controller(body), f"sandbox_read_only=['{lab.folder}']")
    assert run.outcomes() == ["solved"] * 6
    assert run.record["config"]["sandbox_read_only"] == [str(lab.folder)]
