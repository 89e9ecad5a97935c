"""`harness.run` and `harness.score`, and the tables that go into pandas."""

import asyncio
import signal
import subprocess
import sys

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra

import harness
from manual import examples
from support import EXAMPLE, Outcome, controller, wait_until

pytestmark = pytest.mark.slow
QUICK = ("controller.n_videos=0", "controller.workers=1")


@pytest.fixture(autouse=True)
def in_the_lab(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)


@pytest.mark.exhaustive
def test_the_manuals_sweep_and_score_work_under_a_running_event_loop(capsys):
    async def cell():
        exec(*examples("experiments.md", "From Python"), names := {})
        return names

    names = asyncio.run(cell())
    assert [(run.seed, run.state) for run in names["runs"]] == [(0, "finished"), (1, "finished")]
    assert capsys.readouterr().out == f"{names['task'].final['score']}\n"
    assert names["again"].verify()["failures"] == []
    assert {row["run"] for row in names["scores"]} == {run.id for run in (*names["runs"], names["again"])}

    episodes = names["episodes"]
    assert len({tuple(row) for row in episodes}) == 1
    assert not any(isinstance(value, list | dict) for row in episodes for value in row.values())
    assert len({(row["episode"], row["start_id"]) for row in episodes}) == 5
    for score in names["scores"]:
        own = [row for row in episodes if row["run"] == score["run"]]
        assert (len(own), sum(row["solved"] for row in own) / 5) == (score["episodes"], score["score"])
        assert sum(row["return"] for row in own) / 5 == pytest.approx(score["mean_return"])


def test_a_callers_own_hydra_is_left_as_it_was(lab):
    lab.write("theirs/config.yaml", "rate: 3")
    with hydra.initialize_config_dir(str(lab.folder / "theirs"), version_base="1.3"):
        theirs, handler = GlobalHydra.instance().hydra, signal.getsignal(signal.SIGINT)
        run = harness.score(str(EXAMPLE), *lab.corridors(), *QUICK)
        assert (GlobalHydra.instance().hydra, signal.getsignal(signal.SIGINT)) == (theirs, handler)
        assert hydra.compose("config") == {"rate": 3}
    assert "file: 1.0" in repr(run)

    results, stored = harness.Results(run.path), Outcome(run.path)
    assert [row["steps"] for row in results.episode_table()] == [1, 2, 3, 4, 5, 6]
    log = stored.task / "final/episodes.jsonl"
    log.write_text(log.read_text().replace('"steps": 6', '"steps": 5').replace('"steps":6', '"steps":5'))
    assert results.episode_table() == []


@pytest.mark.parametrize(
    ("words", "said"),
    [(["problem=mase"], "Did you mean 'maze'"), (["--json"], "not a setting"), ([["seed=1"]], "a text of its own")],
)
def test_bad_input_is_raised_and_leaves_nothing(lab, words, said):
    with pytest.raises(harness.InputError, match=said):
        harness.run(*words)
    assert not (lab.folder / "experiments").exists()


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]], ids=["one", "sweep"])
@pytest.mark.exhaustive_except("one")
def test_a_run_that_does_not_finish_is_raised_with_the_way_to_go_on(lab, monkeypatch, sweep):
    def fail(*_):
        raise harness.ProviderError("the provider is away")

    monkeypatch.setattr("harness.runner.submissions.Submissions.score_as_final", fail)
    with pytest.raises(harness.PlayfieldError, match=r"the provider is away\. To go on: playfield resume") as raised:
        harness.score(EXAMPLE, *lab.corridors(), *QUICK, *sweep)
    assert (".sweeps" in str(raised.value)) == bool(sweep)
    assert [row["state"] for row in harness.Results("experiments").table()] == ["incomplete"] * (2 if sweep else 1)


SURVIVOR = """
import asyncio, sys, harness
async def cell():
    try:
        harness.score(*sys.argv[1:])
    except KeyboardInterrupt as interrupt:
        print("alive", interrupt)
asyncio.run(cell())
"""


@pytest.mark.exhaustive
def test_interrupts_stop_the_run_and_spare_the_process(lab):
    path = lab.write("slow/solution.py", controller("time.sleep(0.2); return 2"))
    command = [sys.executable, "-c", SURVIVOR, path, *lab.corridors(), *QUICK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: [*lab.folder.glob("experiments/dev/latest/file/final/episodes.jsonl")])
        process.send_signal(signal.SIGINT)
        assert any("Interrupted: stopping." in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        said = process.stdout.read()
    assert (said.startswith("alive"), "playfield resume" in said) == (True, True)
    assert Outcome(lab.folder / "experiments/dev/latest").record["state"] == "interrupted"
