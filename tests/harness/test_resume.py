"""`playfield resume`."""

import json
import shutil
import signal

import pytest

from harness.errors import InputError
from harness.running.resuming import resume
from harness.store.liveness import is_held
from harness.store.verify import verify
from support import EXIT, SUBMIT, Outcome, controller, generated_levels, level_text, wait_until, writes

pytestmark = pytest.mark.slow
RANDOM = controller("time.sleep(0.004); return random.randrange(4)")
BATCHED = controller(
    "time.sleep(0.004); return [random.randrange(4) for _ in observations]", method="act_batch(self, observations)"
)
SMALL = ["controller.workers=1", "controller.n_videos=1", "controller.max_moves=25", "controller.batch_size=3"]


def lines_in(lab, pattern):
    return sum(path.read_text().count("\n") for path in lab.folder.glob(f"experiments/dev/latest/*/{pattern}"))


def killed(lab, arguments, when, ending=signal.SIGKILL):
    with lab.start(*arguments) as process:
        wait_until(when, 120)
        assert is_held(lab.folder / "experiments/dev/latest")
        process.send_signal(ending)
        process.communicate()
    outcome = Outcome((lab.folder / "experiments/dev/latest").resolve())
    assert is_held(outcome.path) is False
    assert outcome.record["state"] != "finished"
    return outcome


def scoring(lab, source):
    levels = lab.write("levels.txt", level_text(generated_levels(30)))
    return ["score", lab.write("c/solution.py", source), f"problem.data={levels}", "controller.split=all", *SMALL]


@pytest.mark.parametrize("source", [RANDOM, BATCHED], ids=["act", "act_batch"])
def test_a_half_scored_final_keeps_its_episodes_and_ends_as_an_undisturbed_one(lab, source):
    arguments = scoring(lab, source)
    undisturbed = Outcome(lab.json(*arguments, "experiment_name=calm")["run"])
    outcome = killed(lab, arguments, lambda: lines_in(lab, "final/episodes.jsonl") >= 5)
    episodes = outcome.task / "final/episodes.jsonl"
    episodes.write_text("".join(episodes.read_text().splitlines(keepends=True)[:4]) + '{"index": 4, "sta')
    with (outcome.task / "events.jsonl").open("a") as log:
        log.write('{"format": 1, "ti')
    lab.write("c/solution.py", "raise SystemExit('a second try')")

    assert lab.json("resume", outcome.path)["state"] == "finished"
    assert outcome.rows() == undisturbed.rows()
    assert outcome.summary()["resumed_at"] == 4
    assert (verify(outcome.path).failures, verify(outcome.path).not_checked) == ([], [])


@pytest.mark.parametrize(
    ("during", "ending"),
    [
        ("submissions/1", signal.SIGINT),
        ("final", signal.SIGKILL),
        pytest.param("submissions/1", signal.SIGKILL, marks=pytest.mark.exhaustive),
        pytest.param("selection/1", signal.SIGKILL, marks=pytest.mark.exhaustive),
    ],
)
def test_a_run_goes_on_from_where_it_was_and_repeats_nothing(lab, during, ending):
    calls = [
        writes("solution.py", RANDOM) + SUBMIT,
        "# %% turn",
        "echo >> solution.py; " + SUBMIT,
        "# %%",
        "echo x >> once; " + EXIT,
    ]
    arguments = [
        "run",
        f"agent.script={lab.write('script.sh', chr(10).join(calls))}",
        "controller.final=best",
        "controller.n_episodes=8",
        "controller.n_valid_episodes=8",
        *SMALL,
    ]
    undisturbed = Outcome(lab.json(*arguments, "experiment_name=calm")["run"])
    outcome = killed(lab, arguments, lambda: lines_in(lab, f"{during}/episodes.jsonl"), ending)

    assert resume(outcome.path)["state"] == "finished"
    assert list(outcome.task_record["scores"]) == list(undisturbed.task_record["scores"])
    for score in outcome.task_record["scores"]:
        assert outcome.rows(score) == undisturbed.rows(score)
    assert [event["name"] for event in outcome.events("score")] == list(outcome.task_record["scores"])
    assert (outcome.workspace / "once").read_text() == "x\n"
    assert [outcome.task_record["spent"][name] for name in ("turns", "tool_calls")] == [2, 3]
    assert outcome.task_record["stop_reason"] == "agent_exit"
    assert verify(outcome.path).failures == []


def test_resuming_gives_no_second_try_and_acts_on_nobody_elses_settings(lab, monkeypatch):
    outcome = killed(lab, scoring(lab, RANDOM), lambda: lines_in(lab, "final/episodes.jsonl"))
    record = (outcome.path / "run.json").read_text()

    with pytest.raises(InputError, match="would change the experiment"):
        resume(outcome.path, ["controller.n_episodes=1"])
    with monkeypatch.context() as patch:
        patch.setenv("PLAYFIELD_KEY", "another key altogether")
        with pytest.raises(InputError, match="another key"):
            resume(outcome.path)
    (outcome.path / "run.json").write_text(record.replace('"sandbox": true', '"sandbox": false'))
    with pytest.raises(InputError, match="were changed"):
        resume(outcome.path)
    (outcome.path / "run.json").write_text(record)

    for tamper in (
        lambda: (outcome.task / "final/controller/solution.py").write_text(BATCHED),
        lambda: shutil.rmtree(outcome.task / "final"),
    ):
        tamper()
        assert (
            "is not what was frozen" in resume(outcome.path, ["controller.workers=2"])["tasks"][outcome.name]["error"]
        )


def test_other_levels_are_not_mixed_into_a_score(lab):
    outcome = killed(lab, scoring(lab, RANDOM), lambda: lines_in(lab, "final/episodes.jsonl"))
    lab.write("levels.txt", level_text(generated_levels(31)))

    assert "data_fingerprint" in resume(outcome.path)["tasks"][outcome.name]["error"]


def test_two_processes_cannot_hold_one_run_and_a_finished_one_is_left_alone(lab):
    with lab.start(
        "run",
        f"agent.script={lab.write('script.sh', 'touch begun; until [ -e go ]; do sleep 0.05; done')}",
        "controller.n_episodes=1",
    ) as process:
        (begun,) = wait_until(lambda: list(lab.folder.glob("experiments/dev/latest/*/workspace/begun")))
        with pytest.raises(InputError, match="held by another process"):
            resume(lab.folder / "experiments/dev/latest")
        begun.with_name("go").touch()
        process.communicate()
    record = (begun.parents[2] / "run.json").read_text()

    assert "Solved" in lab.cli("resume", "experiments/dev/latest").stdout
    assert (begun.parents[2] / "run.json").read_text() == record
    assert json.loads(record)["state"] == "finished"
