"""A suite becomes its runs, each of which records how it departs from the suite, and what could not be played."""

import subprocess

import pytest

from harness import InputError, Results, compare
from harness.config import composed
from harness.engine.episode import Episode
from harness.store.verify import verify
from harness.sweeps.plan import plan
from playfield.problems.boxoban import Boxoban
from support import ROOT

MINE = """
experiment_name: mine
suite:
  name: mine
  version: 3
  tasks:
    maze/8x8_empty: {}
    maze/16x16_empty: {floor: 0.5, ceiling: 0.75}
    maze/not_installed: {}
    rush_hour/generated: {overrides: [problem.max_moves=3]}
problem: {objective: spl}
limits: {max_seconds_per_task: 900}
controller: {n_episodes: 20, n_valid_episodes: 1, n_videos: 0, workers: 1}
"""


@pytest.fixture
def planned(lab):
    lab.write("conf/experiment/mine.yaml", MINE)
    return lambda *overrides: [one for _, one in plan(overrides, lab.folder / "conf", multirun=False).jobs]


@pytest.mark.slow
def test_tasks_share_a_run_where_they_can_and_one_that_cannot_be_played_is_named(planned):
    mazes, cars = planned("experiment=mine")
    assert (mazes.problem.tasks, cars.problem.max_moves) == (["8x8_empty", "16x16_empty"], 3)
    assert (cars.suite.changed, len(cars.suite.tasks)) == ([], 4)
    assert "not_installed" in cars.suite.missing["maze/not_installed"]


@pytest.mark.exhaustive
def test_a_part_can_be_chosen_and_a_wrong_choice_is_refused(planned):
    assert [one.seed for one in planned("experiment=mine", "problem=rush_hour", "n_attempts_per_task=2")] == [0, 1]
    for choice in ("problem=boxoban", "problem.tasks=[other]", "problem.tasks=[8x8_empty,not_installed]"):
        with pytest.raises(InputError):
            planned("experiment=mine", choice)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "changed"),
    [
        ("agent=random seed=4 protocol=vanilla limits.max_tokens=9 controller.workers=2 controller.n_videos=0", None),
        ("problem.tasks=[hard-3]", None),
        ("limits.max_actions_per_task=null", "limits.max_actions_per_task is null, not"),
        ("problem.info_mode=informative +suite.changed=[] suite.version=9", "problem.info_mode"),
        ("controller.batch_size=64", "controller.batch_size"),
        ("problem.tasks=[easy-7]", "easy-7"),
        ("features=example_controller", "example_controller"),
        ("sandbox=false", "no sandbox"),
    ],
)
def test_a_run_records_the_terms_that_it_changes(planned, overrides, changed):
    (settings,) = planned("experiment=discovery", *overrides.split())
    assert [changed in one for one in settings.suite.changed] == [True] * bool(changed)
    assert (settings.suite.title, len(settings.suite.tasks)) == ("discovery v1", 12)


@pytest.mark.slow
def test_a_file_of_the_users_cannot_redefine_a_suite(lab, planned):
    ours = (ROOT / "conf/experiment/discovery.yaml").read_text()
    lab.write("conf/experiment/discovery.yaml", ours.replace("batch_size: 1", "batch_size: 8"))
    assert planned("experiment=discovery")[0].suite.changed == ["controller.batch_size is 8, not 1"]


@pytest.mark.slow
def test_stated_figures_do_not_hold_for_another_game(planned):
    for override, ceiling in (("controller.n_episodes=2", 0.75), ("controller.max_moves=9", None)):
        (settings,) = planned("experiment=mine", "problem=maze", override)
        assert settings.suite.tasks["maze/16x16_empty"].ceiling == ceiling


@pytest.mark.slow
def test_core16_is_played_only_by_submitting(planned):
    pytest.importorskip("minigrid")
    (settings,) = planned("experiment=core16", "problem=minigrid", "protocol.explore=true")
    assert (len(settings.suite.tasks), len(settings.problem.tasks)) == (16, 4)
    assert settings.suite.changed == ["protocol.explore is true, not false"]
    assert (settings.limits.max_episodes_per_task, settings.problem.kwargs.fully_obs) == (128, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step"), [("puzzles", "[minigrid]"), ("core16", "[core16]"), ("arc", "data fetch arc_agi")]
)
def test_make_installs_what_a_suite_needs(name, step):
    assert composed([f"experiment={name}"], resolve=True)["suite"]["name"] == name
    # Even a dry run carries out the lines that call Make, and one of those would set up ARC's environment.
    command = ["make", "--dry-run", "--always-make", "--assume-old=install-arc", "run", f"experiment={name}"]
    assert step in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


@pytest.mark.exhaustive
def test_the_example_and_random_play_land_on_the_ceiling_and_the_floor(lab, planned):
    chosen = ["--config-dir", "conf", "experiment=mine", "problem=maze"]
    printed = lab.cli("run", *chosen).stdout
    assert "Normalised score, the mean over maze/16x16_empty and maze/8x8_empty of mine v3 (test): 1.500 [" in printed
    assert "IN PART (2 of 4) and unchanged" in printed
    lab.cli("run", *chosen, "agent=random")
    runs = Results(lab.folder / "experiments").runs()
    found = compare(runs).as_dict()
    assert [one["cells"]["maze/8x8_empty"]["normalised_score"] for one in found["entries"]] == [1, 0]
    assert 0 < found["tasks"][1]["floor"]["value"] < 0.5
    assert "part_of_suite" in found["entries"][0]["marks"]
    assert [verify(run.path).failures for run in runs] == [[], []]


@pytest.mark.parametrize(("actions", "spl"), [([3, 3], 1), ([0, 0, 0, 3, 3], 0.4), ([3], 0), ([0] * 6, 0)])
def test_spl_is_the_optimum_over_the_steps_and_nothing_for_an_unsolved_episode(lab, actions, spl):
    problem = Boxoban(lab.settings("problem.tasks=[generated]", "problem.objective=spl").problem, "generated")
    episode = Episode(problem, ["######", "#@$ .#", "######"], 0, 6, 0)
    for action in actions:
        episode.step(action)
    assert episode.record(None)["metrics"]["spl"] == spl


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["discovery", "puzzles"])
def test_a_whole_suite_is_completed(lab, name):
    pytest.importorskip("minigrid")
    lab.cli("run", "-m", f"experiment={name}", "agent=scripted,random")
    found = lab.json("report", "experiments")
    assert [(one["is_whole"], one["is_unchanged"]) for one in found["suites"]] == [(True, True)] * 2
    assert [one["value"] for one in found["entries"]] == [pytest.approx(1, abs=0.05), 0]
