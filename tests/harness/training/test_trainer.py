"""What every trainer promises, shown on one that needs no learning library."""

import json
import os
import signal
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from harness.config import load_settings
from harness.training.child import Checkpoints, Counters, TrainingLoop
from harness.training.job import TimeReserve
from manual import examples
from support import KEY, Outcome, wait_until

COUNTER = "agent=counter"
OFTEN = "agent.checkpoint_seconds=0.000001"
HANG = "job.record('hanging', pid=subprocess.Popen(['sleep', '300']).pid); time.sleep(300)"


def state_of(run, score="final"):
    """The learner's state, as the scored controller tells it."""
    return run.rows(score)[0]["notes"][0][1]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def event_of(bench, kind):
    return wait_until(lambda: (run := bench.latest()) and (run.task / "events.jsonl").exists() and run.events(kind))[-1]


def losses(run):
    return [(event["step"], event["values"]["loss"]) for event in run.events("training") if "loss" in event["values"]]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_suspension_neither_uses_up_a_trainers_time_nor_passes_for_a_slow_update(bench):
    with bench.start(
        COUNTER, "agent.seconds=0.5", "agent.updates=10", OFTEN, "limits.max_seconds_per_task=30"
    ) as process:
        wait_until(lambda: (run := bench.latest()) and run.task_record.get("agent", {}).get("updates", 0) >= 2)
        process.send_signal(signal.SIGSTOP)
        time.sleep(31)
        process.send_signal(signal.SIGCONT)
        process.communicate()

    assert (bench.latest().task_record["stop_reason"], state_of(bench.latest())["updates"]) == ("agent_done", 10)


def test_a_trainer_trains_submits_and_is_recorded_as_one(bench):
    run = bench.run(COUNTER, "agent.n_submissions=3", MISHAP="print('a word from the trainer')")

    assert [state_of(run, f"submissions/{n}")["updates"] for n in range(3)] == [2, 4, 6]
    assert state_of(run)["updates"] == 6
    assert (run.summary()["solved"], run.summary()["split"], run.summary()["sandbox"]) == (4, "test", "bubblewrap")
    assert [event["name"] for event in run.events("command")] == ["SubmitSolution"] * 3
    assert {path.name for path in (run.task / "final/controller").iterdir()} == {"solution.py", "playfield-origin.json"}
    assert losses(run) == [(10 * n, pytest.approx(1 / n, rel=1e-5)) for n in range(1, 7)]
    assert [event["step"] for event in run.events("training") if event["values"].get("valid_solve_rate")] == [
        20,
        40,
        60,
    ]
    assert not any("rare" in event["values"] for event in run.events("training"))
    record = run.task_record
    trained = record["spent"]["actions"] - record["spent"]["submitted_actions"]
    assert (record["agent"]["kind"], record["agent"]["steps"], trained) == ("trainer", 60, 60)
    assert record["stop_reason"] == "agent_done"
    assert "expected time" in bench.stderr
    assert "a word from the trainer" in bench.stderr
    assert (run.task / "agent/trainer.log").read_text() == "a word from the trainer\n"
    assert sorted(path.name for path in (run.task / "agent/checkpoints").iterdir()) == ["4", "6"]
    (born,) = run.events("born")
    assert "PYTHONPATH" in born["environment"]
    assert os.environ["PLAYFIELD_KEY"] == KEY
    assert KEY not in json.dumps(born)
    bench.cli("verify", run.path, "--strict")


@pytest.mark.slow
def test_nothing_outlives_a_killed_harness_and_the_resumed_run_matches_one_left_alone(bench):
    settings = [COUNTER, "agent.n_submissions=3"]
    alone = bench.run(*settings)
    (bench.lab.folder / "experiments/dev/latest").unlink()
    with bench.start(*settings, MISHAP=HANG) as harness:
        pids = [event_of(bench, kind)["pid"] for kind in ("hanging", "born")]
        assert all(map(is_alive, pids))
        harness.kill()
    wait_until(lambda: not any(map(is_alive, pids)), 10)
    run = bench.latest()

    assert "going on from the checkpoint at 20 steps" in bench.cli("resume", run.path).stderr
    assert state_of(run) == state_of(alone)
    assert losses(run) == losses(alone)
    assert run.task_record["scores"] == alone.task_record["scores"]
    assert run.task_record["spent"]["actions"] == alone.task_record["spent"]["actions"]


@pytest.mark.parametrize(
    ("mishap", "overrides", "words"),
    [
        ("1 / 0", [], "ZeroDivisionError"),
        ("os.kill(os.getpid(), 9)", [], "ended by a signal (Killed)"),
        ("os.fork() and os._exit(7); time.sleep(300)", [], "exited with status 7"),
        ("values['loss/actor'] = float('nan')", [], "diverged: loss/actor is nan in update 4"),
        ("job.problem.source()", [], "serves train only"),
        ("hoard = b'x' * (300 << 20); time.sleep(60)", ["limits.agent_memory_mb=200"], "Raise limits.agent_memory_mb"),
        (HANG, ["limits.agent_max_processes=1"], "Raise limits.agent_max_processes"),
        ("(job.folder / 'big').write_bytes(bytes(2 << 20))", ["limits.agent_max_file_mb=1"], "agent_max_file_mb"),
    ],
    ids=["exception", "killed", "orphan", "diverged", "source", "memory", "processes", "file"],
)
@pytest.mark.slow
@pytest.mark.exhaustive_except("exception", "killed", "diverged", "memory")
def test_a_mishap_leaves_the_run_incomplete_and_never_a_score(bench, mishap, overrides, words):
    run = bench.run(COUNTER, *overrides, MISHAP=mishap, status=1)

    assert run.record["state"] == "incomplete"
    assert words in run.task_record["error"]
    assert not (run.task / "final").exists()
    assert not is_alive(run.events("born")[0]["pid"])


@pytest.mark.slow
def test_a_crashed_run_resumes_from_the_newest_sound_checkpoint(bench):
    run = bench.run(COUNTER, OFTEN, MISHAP="1 / 0", status=1)
    assert "in update" in run.events("error")[0]["traceback"]
    (run.task / "agent/checkpoints/3/state.json").write_text('{"updates": 100, "sum": 0}')

    stderr = bench.cli("resume", run.path, "agent.checkpoint_seconds=60.0").stderr

    assert "checkpoint 3 is damaged" in stderr
    assert "going on from the checkpoint at 20 steps" in stderr
    assert state_of(run)["updates"] == 6


@pytest.mark.slow
def test_resume_leaves_a_damaged_or_newer_file_of_the_trainers_as_it_is(bench):
    run = bench.run(COUNTER, OFTEN, MISHAP="1 / 0", status=1)
    for name, text, words in [
        ("delivery.json", "{", "is damaged"),
        ("checkpoints/3/checkpoint.json", '{"format": 2}', "Upgrade it"),
    ]:
        sound = (path := run.task / "agent" / name).read_text()
        path.write_text(text)
        done = bench.cli("resume", run.path, status=1)

        assert words in done.stdout + done.stderr
        assert path.read_text() == text
        assert not (run.task / "final").exists()
        path.write_text(sound)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mishap", "updates"),
    [("job.record('leap', seconds_left=45)", 4), ("job.record('leap', seconds_left=17); time.sleep(300)", 1)],
    ids=["between updates", "an update overruns"],
)
def test_a_time_limit_ends_in_a_submitted_controller(bench, mishap, updates):
    run = bench.run(COUNTER, "limits.max_seconds_per_task=3000", MISHAP=mishap)

    assert run.task_record["stop_reason"] == "walltime_limit"
    assert run.events("final_choice")[0]["submission"] == 0
    assert state_of(run)["updates"] == updates
    assert run.summary()["solved"] == 4
    lost = "it was stopped at step 30, and was last saved at step 10"
    assert run.task_record["agent"].get("caveat") == (None if updates == 4 else lost)


def test_a_resumed_trainer_keeps_time_for_its_last_checkpoint(tmp_path):
    Checkpoints(tmp_path / "checkpoints").write(Counters(1, 1, 0), lambda folder: None)
    job = Mock(folder=tmp_path, run_settings=load_settings([]))
    learner = Mock(updates=1, steps_per_update=1, restore=lambda folder: time.sleep(0.1))
    learner.export = lambda folder: (folder / "solution.py").touch()

    channel = Mock(call=lambda name, **arguments: {"seconds": time.monotonic()})

    assert TrainingLoop(job, learner, channel, reserve := TimeReserve()).run() == "agent_done"
    assert reserve.seconds_to_save >= 0.1


@pytest.mark.slow
def test_a_trainer_that_never_had_a_controller_has_no_score(bench):
    run = bench.run(COUNTER, "limits.max_seconds_per_task=2", SECONDS_TO_START="300", status=1)

    assert "before it had a controller" in run.task_record["error"]
    assert not (run.task / "final").exists()


@pytest.mark.slow
def test_a_run_says_so_if_it_scores_an_earlier_submission(bench):
    stop = "(job.folder.parents[1] / 'STOP').touch()"
    run = bench.run(COUNTER, "agent.n_submissions=3", MISHAP=stop)

    assert state_of(run)["updates"] == 2
    assert run.task_record["agent"]["caveat"] == "the last submission is from step 20; the workspace has 40"


def test_the_limit_on_actions_is_never_passed(bench):
    run = bench.run(COUNTER, "limits.max_actions_per_task=45")

    assert (run.task_record["stop_reason"], run.task_record["spent"]["actions"]) == ("real_action_limit", 40)
    assert (state_of(run)["updates"], [*run.task_record["scores"]]) == (4, ["final"])


@pytest.mark.slow
@pytest.mark.parametrize("by", ["interrupt", "stop file"])
@pytest.mark.exhaustive_except("interrupt")
def test_a_trainer_that_is_stopped_keeps_all_its_updates(bench, by):
    with bench.start(COUNTER, "agent.updates=100000", "agent.seconds=0.05", MISHAP="job.record('here')") as harness:
        event_of(bench, "here")
        run = bench.latest()
        harness.send_signal(signal.SIGINT) if by == "interrupt" else (run.path / "STOP").touch()
        harness.communicate(timeout=60)

    done = losses(run)[-1][0] // 10
    assert done >= 4
    assert (run.task / f"agent/checkpoints/{done}").is_dir()
    assert run.record["state"] == ("interrupted" if by == "interrupt" else "finished")
    assert by == "interrupt" or state_of(run)["updates"] == done


@pytest.mark.parametrize(
    ("overrides", "gpus", "words"),
    [(["agent.device=gpu"], "0", "need a GPU, and none was found"), (["agent.devices=4"], "2", "only 2 GPUs")],
)
def test_missing_gpus_stop_a_run_before_anything_is_written(bench, overrides, gpus, words):
    bench.run(COUNTER, *overrides, GPUS=gpus, status=2)

    assert words in bench.stderr
    assert not (bench.lab.folder / "experiments").exists()


@pytest.mark.exhaustive
def test_weights_and_biases_gets_the_curves(bench):
    pytest.importorskip("wandb")
    home = str(bench.lab.folder / "home")
    run = bench.run(COUNTER, "agent.wandb=offline", MISHAP="values['only_once'] = 0.4375", HOME=home)

    (log,) = (run.task / "agent/wandb").glob("offline-run-*/*.wandb")
    assert run.task_record["agent"]["wandb"]["id"] in log.name
    assert all(word in log.read_bytes() for word in (b"only_once", b"0.4375", b"valid_solve_rate", b"counter"))
    assert KEY.encode() not in log.read_bytes()
    assert "Weights & Biases failed" not in bench.stderr


@pytest.mark.exhaustive
def test_the_trainer_has_ended_whenever_a_controller_is_scored_on_its_gpu(bench):
    bench.lab.write("devices/nvidia0", "")
    gpu = ["controller.gpu=true", "sandbox=false"]  # Unconfined, the controller can see whether the trainer lives.

    run = bench.run(COUNTER, "agent.n_submissions=3", *gpu, DEVICES=str(bench.lab.folder / "devices"))
    shared = bench.run(COUNTER, "agent.n_submissions=3", "sandbox=false")

    def outputs(run):
        return [run.rows(f"submissions/{n}")[0]["output"].strip() for n in range(3)]

    assert (outputs(run), outputs(shared)) == (["ended"] * 3, ["alive", "alive", "ended"])
    assert (state_of(run), losses(run)) == (state_of(shared), losses(shared))


@pytest.mark.slow
def test_the_manuals_trainer_runs(lab):
    source = examples("reference/plugins.md", "A trainer")[0]
    files = {"search/__init__.py": f"{source}\nCONF = __path__[0]", "search/agent/search.yaml": "name: search"}
    points = "[playfield.agents]\nsearch = search:RandomSearch\n[playfield.configs]\nsearch = search:CONF"
    small = ["problem=maze", "controller.n_episodes=2", "controller.n_valid_episodes=1", "controller.n_videos=0"]

    run = Outcome(lab.json("run", "agent=search", *small, PYTHONPATH=lab.install("search", points, files))["run"])

    returns = [event["values"]["return"] for event in run.events("training")[:-1]]
    best = json.loads((run.task / "agent/checkpoints/100/best.json").read_text())
    assert best["return"] == pytest.approx(max(returns), abs=1e-4)
    assert run.rows()[0]["actions"] == (best["plan"] * 300)[: run.rows()[0]["steps"]]
