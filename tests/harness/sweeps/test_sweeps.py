"""Sweeps on this machine: attempts, failures, resuming, and the cost cap."""

import json
import logging
import os
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from harness import InputError
from harness.budget import Budget
from harness.cli.main import _dispatch
from harness.runner.run import check_run
from harness.settings import Limits
from harness.sweeps.plan import plan
from models import PRICE, Model, do, files_holding, overrides_for
from support import EXIT, Outcome, controller, wait_until

TINY = ["controller.n_episodes=2", "controller.n_videos=0", "controller.workers=1"]


@pytest.fixture
def playfield(lab, capsys, monkeypatch):
    monkeypatch.chdir(lab.folder)
    # Configuring logging closes every handler, and absl's would close pytest's capture with it.
    monkeypatch.setattr(logging, "_handlerList", [])

    def in_this_process(*arguments, status=0):
        assert _dispatch([*map(str, arguments), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return in_this_process


def states(result):
    return [run["state"] for run in result["runs"]]


@pytest.mark.slow
def test_every_attempt_of_every_seed_has_a_seed_of_its_own():
    jobs = plan(["seed=0,1", "n_attempts_per_task=2", "experiment_name=s${seed}_${now:%f}"], None, multirun=True).jobs
    assert [settings.seed for _, settings in jobs] == [0, 1, 2, 3]
    seeds, times = zip(*(settings.experiment_name.split("_") for _, settings in jobs), strict=True)
    assert (seeds, len(set(times))) == (("s0", "s1", "s2", "s3"), 1)


def test_a_preset_can_be_a_sweep(lab, monkeypatch):
    monkeypatch.setattr(HydraConfig.instance(), "cfg", None)  # As in a new process.
    sweeper = "{mode: MULTIRUN, sweeper: {params: {seed: '4,5'}}}"
    lab.write("mine/experiment/two.yaml", f"# @package _global_\nhydra: {sweeper}")
    planned = plan(
        ["experiment=two", "experiment_name=${hydra:runtime.choices.experiment}"], lab.folder / "mine", multirun=False
    )
    assert [(settings.seed, settings.experiment_name) for _, settings in planned.jobs] == [(4, "two"), (5, "two")]


@pytest.mark.parametrize("is_sweep", [False, True])
def test_hydras_callbacks_variables_and_folders_hold_for_each_job(lab, playfield, monkeypatch, is_sweep):
    calls = []

    class Recorder:
        def __getattr__(self, name):
            return lambda **_: calls.append((name.removeprefix("on_"), os.environ.get("JOB_SEED")))

    monkeypatch.setitem(sys.modules, "recording", SimpleNamespace(Recorder=Recorder))
    settings = [
        "dry_run=true",
        "+hydra.callbacks.mine._target_=recording.Recorder",
        "+hydra.job.env_set.JOB_SEED=${seed}",
    ]
    if is_sweep:
        settings[-1] += "_${hydra:job.num}"
        playfield("run", "-m", "seed=4,5", "parallel_workers=2", "hydra.sweep.subdir=${hydra.job.num}", *settings)
        jobs = [("job_start", "4_0"), ("job_end", None), ("job_start", "5_1"), ("job_end", None)]
        assert calls == [("multirun_start", None), *jobs, ("multirun_end", None)]
    else:
        folders = ["hydra.run.dir=out/${hydra:job.name}", "output_root=${hydra:runtime.output_dir}"]
        result = playfield("run", "seed=4", "hydra.output_subdir=saved", *folders, *settings)
        assert calls == [("run_start", None), ("job_start", "4"), ("job_end", None), ("run_end", None)]
        assert Path(result["run"]).is_relative_to(lab.folder / "out/playfield")
        assert (lab.folder / "out/playfield/saved/config.yaml").exists()


@pytest.mark.parametrize(
    ("settings", "folders"),
    [([], ["."] * 2), (["hydra.sweep.subdir=${hydra.job.num}"], ["0", "1"])],
    ids=["side by side", "in turn"],
)
def test_chdir_and_logging_hold_though_there_are_several_workers(lab, playfield, monkeypatch, settings, folders):
    seen, together = [], threading.Barrier(1 if settings else 2)

    def work(_):
        logging.getLogger("plugin").info("said by a job")
        together.wait(60)
        seen.append(Path.cwd())

    monkeypatch.setattr("harness.runner.agent_loop.AgentLoop.run", work)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    monkeypatch.setenv("A_SECRET", "never to be stored")
    logged = ["hydra/job_logging=default", "hydra.job_logging.root.handlers=[file]", "hydra.job.env_copy=[A_SECRET]"]
    both = ["-m", "seed=4,5", "parallel_workers=2", "dry_run=true", "hydra.job.chdir=true"]
    sweep = Path(playfield("run", *both, *logged, *settings)["sweep"])
    logging.root.handlers[0].close()

    assert seen == [sweep / folder for folder in folders]
    assert sum(log.read_text().count("said by a job") for log in sweep.rglob("playfield.log")) == 2
    assert "seed=4,5" in OmegaConf.load(sweep / "multirun.yaml").hydra.overrides.task
    assert files_holding(lab.folder, "never to be stored") == []


def test_a_sweeps_configuration_is_shown_by_its_first_job(playfield, capsys):
    assert playfield("run", "-m", "seed=4,5", "--cfg", "job")["seed"] == 4
    assert _dispatch(["run", "-m", "seed=4,5", "--cfg", "hydra"]) == 0
    assert "BasicLauncher" in capsys.readouterr().out


def test_a_controllers_path_is_read_from_where_the_command_was_given(lab, playfield):
    lab.write("solution.py", controller("return 3"))
    moved = ["hydra.job.chdir=true", "hydra.run.dir=elsewhere"]
    assert playfield("score", "solution.py", *lab.corridors(), *TINY, *moved)["state"] == "finished"


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("hydra.job.chdir=true,false", "cannot be swept"),
        ("hydra.sweeper.max_batch_size=0", "would start no job"),
        ("+hydra.launcher.tasks_per_node=2", "must be 1"),
        ("hydra.job.env_copy=[NOT_THERE]", "'NOT_THERE', which is not set"),
        ("seed=range(5,2)", "no value to sweep over"),
        ("features=null", "chosen by a name"),
        ("agent.name=3", "unknown agent '3'"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(setting, said):
    with pytest.raises(InputError, match=said):
        plan([setting], None, multirun=True)


@pytest.mark.exhaustive
def test_attempts_run_side_by_side_and_are_reported_as_one_entry(lab, playfield):
    script = lab.write("script.sh", "touch begun; until [ -e go ]; do sleep 0.05; done")
    with lab.start("run", f"agent.script={script}", "n_attempts_per_task=2", "parallel_workers=2", *TINY) as process:
        try:
            wait_until(lambda: len(list(lab.folder.glob("experiments/dev/2*/*/workspace/begun"))) == 2)
        finally:
            for workspace in lab.folder.glob("experiments/dev/2*/*/workspace"):
                (workspace / "go").touch()
        assert "Jobs: 2 finished." in process.communicate()[0]
    first, second = map(Outcome, lab.folder.glob("experiments/dev/2*"))
    assert [row["start"] for row in first.rows()] == [row["start"] for row in second.rows()]
    assert len(playfield("report", "experiments")["entries"]) == 1


@pytest.mark.exhaustive
def test_a_failed_job_says_why_and_resuming_the_sweep_redoes_it_alone(lab, playfield, monkeypatch):
    solution = lab.write("there/solution.py", controller("return 3"))
    result = playfield("score", solution, "-m", "sandbox_read_only=late,there", *TINY, status=1)
    failed, finished = (Outcome(run["run"]) for run in result["runs"])
    assert states(result) == ["incomplete", "finished"]
    assert "late does not exist" in failed.task_record["error"]
    assert "late does not exist" in json.dumps(playfield("report", "experiments"))
    before, sweep = finished.record, Path(result["sweep"])

    with pytest.raises(InputError, match="would change the experiment"):
        playfield("resume", sweep, "seed=5")
    with monkeypatch.context() as patch:
        patch.setenv("PLAYFIELD_KEY", "another key altogether")
        with pytest.raises(InputError, match="another key"):
            playfield("resume", sweep)
    listed = (sweep / "sweep.json").read_text()
    (sweep / "sweep.json").write_text(json.dumps(json.loads(listed) | {"hydra_overrides": ["hydra/launcher=slurm"]}))
    with pytest.raises(InputError, match="was changed"):
        playfield("resume", sweep)
    (sweep / "sweep.json").write_text(listed)

    (lab.folder / "late").mkdir()
    assert states(playfield("resume", "experiments/.sweeps/latest")) == ["finished"] * 2
    assert (finished.record, failed.rows(), failed.task_record.get("error")) == (before, finished.rows(), None)
    shutil.rmtree(failed.path)
    assert "gone" in playfield("resume", sweep, status=1)["runs"][0]["error"]


@pytest.mark.slow
def test_one_cost_cap_stops_a_sweep_without_scoring_whom_it_stopped(playfield):
    with Model([do(EXIT), do("true"), do(EXIT), do(EXIT)]) as model:
        # A reply costs $0.0006 or a little more, so the cap falls after the second job's first.
        arguments = [*overrides_for("chat", model), *PRICE, "n_attempts_per_task=3", "limits.max_sweep_cost_usd=0.001"]
        result = playfield("run", *arguments, status=1)
        runs = [Outcome(run["run"]) for run in result["runs"]]
        assert (states(result), len(model.calls)) == (["finished", "incomplete", "incomplete"], 2)
        for run in runs[1:]:
            assert (run.task_record["stop_reason"], (run.task / "final").exists()) == ("sweep_cost_limit", False)
            assert "Resume with a higher limits.max_sweep_cost_usd" in run.task_record["error"]

        playfield("resume", runs[2].path, status=1)
        assert len(model.calls) == 2
        assert states(playfield("resume", result["sweep"], "limits.max_sweep_cost_usd=1")) == ["finished"] * 3
    assert sum(run.task_record["spent"]["tokens"] for run in runs) == model.tokens


def test_a_cap_that_falls_between_two_turns_gives_no_extra_turn(playfield):
    with Model([]) as model:
        arguments = [*overrides_for("chat", model), *PRICE, "limits.max_turns_per_task=2", "controller.n_episodes=1"]
        run = playfield("run", *arguments, "limits.max_sweep_cost_usd=0.0001", status=1)["run"]
        playfield("resume", run, "limits.max_sweep_cost_usd=1")
    assert len(model.calls) == 2


@pytest.mark.parametrize("caps", [{}, {"max_cost_usd": 5}, {"max_sweep_cost_usd": 5}])
def test_a_cost_that_becomes_unknown_does_not_lift_a_cap(caps):
    budget = Budget(Limits(**caps), None, threading.Event())
    budget.spend_tokens(10, 1.0, estimated=False)
    assert budget.admit_request()
    budget.spend_tokens(10, None, estimated=False)
    assert budget.admit_request() == (not caps)
    assert ("all of agent.price set" in (budget.failure or "")) == bool(caps)


def test_a_cost_cap_needs_prices(lab):
    with Model([]) as model, pytest.raises(InputError, match="max_sweep_cost_usd needs prices"):
        check_run(lab.settings(*overrides_for("chat", model), "limits.max_sweep_cost_usd=1"))
