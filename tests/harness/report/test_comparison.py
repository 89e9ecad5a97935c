import csv
import io
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from harness import InputError, Results, compare
from harness.runner.origins import hash_inputs
from harness.runner.run import run_experiment
from harness.stats import mean_interval
from support import EXIT, ROOT, SUBMIT, Outcome, controller, level_text, writes

LAZY = """
import random, types
keen = get_controller
def get_controller():
    return keen() if random.random() < 0.3 else types.SimpleNamespace(act=lambda obs: 0)
"""


def first(solved, of=20):
    return [1] * solved + [0] * (of - solved)


def report(studio, **options):
    return compare(studio.runs(), **options).as_dict()


def standing(comparison):
    return [(entry["rank"], entry["name"], round(entry["value"], 4)) for entry in comparison["entries"]]


@pytest.mark.exhaustive
def test_two_agents_on_two_games_with_three_attempts_each(lab):
    """Real runs. One agent always plays the game's example; the other gives up on a share of the episodes."""
    scores = {}
    for problem in ("boxoban", "maze"):
        example = (ROOT / f"src/problems/{problem}/example.py").read_text()
        for agent, source in (("keen", example), ("lazy", example + LAZY)):
            script = lab.write(f"{agent}.sh", "\n".join([writes("solution.py", source), SUBMIT, EXIT]))
            for seed in range(3):
                chosen = [f"problem={problem}", f"agent.script='{script}'", f"seed={seed}", "experiment_name=study"]
                run = Outcome(
                    run_experiment(lab.settings(*chosen, "controller.n_episodes=10", "controller.n_valid_episodes=1"))[
                        "run"
                    ]
                )
                scores.setdefault(agent, []).append([outcome == "solved" for outcome in run.outcomes()])
    keen, lazy = (np.array(scores[agent], float).reshape(2, 3, 10) for agent in ("keen", "lazy"))
    assert len(set(lazy.mean(2).flat)) > 1, "the attempts do not differ, so nothing is tested"

    comparison = lab.json("report", "experiments")
    assert [(entry["rank"], entry["name"], entry["runs"], entry["tasks"]) for entry in comparison["entries"]] == [
        (1, "scripted script=keen.sh", 6, 2),
        (2, "scripted script=lazy.sh", 6, 2),
    ]
    for entry, solved in zip(comparison["entries"], (keen, lazy), strict=True):
        assert entry["mean"] == pytest.approx(solved.mean())
        assert entry["iqm"] == pytest.approx(stats.trim_mean(solved.mean(2), 0.25, axis=None))
        assert entry["mean_interval"][0] < entry["mean"] <= entry["mean_interval"][1]
    (pair,) = comparison["pairs"]
    gaps = keen.mean(1) - lazy.mean(1)
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    assert (pair["paired"], pair["shared_episodes"], pair["wins"], pair["losses"]) == (True, 20, wins, losses)
    assert pair["difference"] == pytest.approx(gaps.mean())
    assert pair["p_value"] == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert (pair["probability_of_improvement"], pair["p_runs"]) == (1, pytest.approx(2 / 20**2))
    assert pair["verdict"].startswith("scripted script=keen.sh is higher")
    assert [played["plays"] for played in comparison["test_lists"]] == [6, 6]

    printed = lab.cli("report", "experiments").stdout
    assert f"{100 * lazy.mean():.1f}% [" in printed
    assert "boxoban/generated: 6 times" in printed
    rows = list(csv.DictReader(io.StringIO(lab.cli("report", "experiments", "--csv", "--metric", "steps").stdout)))
    assert [row["entry"] for row in rows if row["row"] == "overall"] == [
        entry["name"] for entry in comparison["entries"]
    ]
    assert sum(row["row"] == "run" for row in rows) == 12


def test_one_run_has_the_interval_of_its_summary_when_starts_share_families(lab):
    middles = ["#" + " " * (width - gap) + "@$" + " " * gap + ".#" for width in (3, 4, 5) for gap in range(3)]
    levels = [["#" * len(middle), middle, "#" * len(middle)] for middle in middles]
    data = f"problem.data='{lab.write('rooms.txt', level_text(levels))}'"
    run = lab.score(controller("return 3 if len(obs.frame[0]) < 10 else 0"), data)
    summary = run.summary()
    assert (summary["episodes"], summary["distinct_families"], summary["solved"]) == (9, 3, 6)
    (entry,) = compare(Results(run.path).runs()).as_dict()["entries"]
    assert entry["interval"] == pytest.approx(summary["interval"])
    assert (entry["kind"], entry["marks"]) == ("controller", ["not_held_out", "one_run"])


def test_one_run_against_one_is_mcnemars_test(studio):
    studio.add("a", [1] * 10 + [1] * 12 + [0] * 2 + [0] * 6)
    studio.add("b", [1] * 10 + [0] * 12 + [1] * 2 + [0] * 6)
    (pair,) = report(studio)["pairs"]
    assert (pair["wins"], pair["losses"], pair["ties"], pair["p_runs"]) == (12, 2, 16, None)
    assert pair["p_value"] == pytest.approx(2 * (1 + 14 + 91) / 2**14)
    assert "One run does not show" in pair["verdict"]


def test_a_lucky_run_is_not_a_better_agent(studio):
    for agent, counts in (("a", (190, 60, 110)), ("b", (50, 150, 100))):
        for count in counts:
            studio.add(agent, first(count, 200))
    (pair,) = report(studio)["pairs"]
    assert pair["p_value"] < 1e-6
    assert pair["verdict"].startswith("No difference")


def test_as_many_runs_of_each_side_go_into_the_test_on_episodes(studio):
    studio.add("a", first(10))
    for count in (10, 8, 6):
        studio.add("b", first(count))
    (pair,) = report(studio)["pairs"]
    assert (pair["difference"], pair["ties"]) == (pytest.approx(0.1), 20)


@pytest.mark.parametrize(
    ("facts", "named"),
    [
        ({"key_fingerprint": "0123"}, "key (0123"),
        ({"rules_version": 7}, "rules version (7"),
        ({"data_fingerprint": "abcd"}, "data set (abcd"),
        ({"step_limit": 50}, "step limit (50, not 120)"),
        ({"split": "valid"}, "split (valid, not test)"),
        ({"engine": {"mujoco": "4"}}, "engine.mujoco (4"),
        ({"config": {"problem.sticky_prob": 0.5}}, "problem.sticky_prob (0.5"),
    ],
)
def test_scores_under_other_conditions_are_kept_apart_with_the_reason(studio, facts, named):
    studio.add("a", first(5))
    studio.add("b", first(10))
    studio.add("c", first(20), **facts)
    comparison = report(studio)
    assert standing(comparison) == [(1, "b", 0.5), (2, "a", 0.25), (None, "c", 1)]
    assert [(pair["a"], pair["b"]) for pair in comparison["pairs"]] == [("b", "a")]
    assert f"#2 cannot be paired or compared with boxoban/generated: it has another {named}" in comparison["notes"][0]


def test_scores_on_valid_are_never_averaged_with_those_on_test(studio):
    for agent, tuned, tested in (("a", 20, 8), ("b", 12, 10)):
        studio.add(agent, first(tuned), split="valid")
        studio.add(agent, first(tested))
    studio.add("c", first(15), split="valid")
    studio.add("d", first(20), split="valid", task="small")
    studio.add("d", first(4), task="small")
    comparison = report(studio)
    assert standing(comparison) == [(1, "b", 0.5), (2, "a", 0.4), (None, "c", 0.75), (None, "d", 0.2)]
    assert [(pair["a"], pair["b"], pair["tasks"], round(pair["difference"], 2)) for pair in comparison["pairs"]] == [
        ("b", "a", ["boxoban/generated"], 0.1),
        ("b", "c", ["boxoban/generated #2"], -0.15),
        ("a", "c", ["boxoban/generated #2"], 0.25),
    ]
    rows = csv.DictReader(io.StringIO(compare(studio.runs()).as_csv()))
    assert [row["note"] for row in rows if (row["row"], row["entry"]) == ("task", "d")] == ["on test", "on valid"]


def test_a_trainer_that_repeats_itself_from_one_seed_is_one_run(studio):
    for solved, seed, weights in ((first(5, 10), 0, "a"), (first(5), 0, "a"), (first(9), 1, "b")):
        studio.add("net", solved, seed=seed, controller_sha256=weights, described={"kind": "trainer"})
    comparison = report(studio)
    assert (standing(comparison), comparison["test_lists"][0]["plays"]) == ([(1, "net", 0.35)], 3)
    assert [one["reason"] for one in comparison["hidden"]] == ["it made the same controller as net/001"]


def test_a_controller_that_was_shown_the_rules_is_another_entry(studio):
    for count, mode in ((15, "informative"), (5, "minimal")):
        studio.add("any", first(count), command="score", config={"problem.info_mode": mode})
    assert [entry["value"] for entry in report(studio)["entries"]] == [0.75, 0.25]


def test_a_shorter_list_pairs_on_its_episodes_and_another_list_not_at_all(studio):
    studio.add("long", first(10, 40))
    studio.add("short", first(8, 10), config={"controller.n_episodes": 10, "limits.max_turns_per_task": 5})
    studio.add("other", first(5), starts=range(100, 120), config={"problem.seed": 1})
    comparison = report(studio, baseline="long")
    other, short = comparison["pairs"]
    assert (short["shared_episodes"], short["difference"]) == (10, pytest.approx(-0.2))
    assert "limits.max_turns_per_task (5 against 350)" in short["notes"][0]
    assert "10 of 40" in short["notes"][1]
    assert (other["paired"], other["p_value"], other["difference"]) == (False, None, 0)
    assert "cannot be paired" in other["notes"][0]
    assert [played["plays"] for played in comparison["test_lists"]] == [2, 1]


def test_a_picked_run_is_shown_with_every_play_of_its_test_list(studio):
    for solved in (4, 6, 18):
        studio.add("a", first(solved))
    studio.add("a", first(20), task="easy")
    best = [run for run in studio.runs() if any(task.final["solve_rate"] == 0.9 for task in run.tasks.values())]
    picked = compare(best, among=studio.runs())
    assert standing(picked.as_dict()) == [(1, "a", 0.9)]
    assert [played["plays"] for played in picked.as_dict()["test_lists"]] == [3]
    assert [row["runs"] for row in csv.DictReader(io.StringIO(picked.as_csv())) if row["row"] == "test_list"] == ["3"]


def test_an_easy_extra_task_does_not_lift_a_rank(studio):
    studio.add("a", first(10))
    studio.add("a", first(20), task="easy")
    studio.add("b", first(12))
    studio.add("c", first(12))
    assert standing(report(studio)) == [(1, "b", 0.6), (1, "c", 0.6), (3, "a", 0.5)]


def test_settings_part_entries_unless_they_were_chosen_for_each_task(studio):
    studio.add("net", first(2), config={"agent.width": 64, "agent.seed": 1})
    studio.add("net", first(4), config={"agent.width": 64, "agent.seed": 2})
    studio.add("net", first(9), config={"agent.width": 128}, task="large")
    comparison = report(studio)
    assert standing(comparison) == [(1, "net", 0.3)]
    assert comparison["notes"] == ["The runs of net differ in agent.width."]
    studio.add("net", first(10), config={"agent.width": 128})
    assert standing(report(studio)) == [(1, "net width=128", 0.5), (2, "net width=64", 0.15)]
    assert [entry["runs"] for entry in report(studio, by="agent")["entries"]] == [4]


def test_a_run_from_before_a_setting_existed_is_a_replicate_of_one_with_its_default(studio):
    studio.add("scripted", first(4), config={"agent.script": None})
    studio.add("scripted", first(6), without=["problem.max_steps", "controller.batch_size"])
    comparison = report(studio)
    assert (standing(comparison), comparison["notes"]) == ([(1, "scripted", 0.25)], [])


@pytest.mark.parametrize(("aggregate", "value"), [("mean", 0.4), ("iqm", 0.3), ("median", 0.3), ("min", 0), ("max", 1)])
def test_aggregates(studio, aggregate, value):
    for count in (0, 4, 8, 20):
        studio.add("a", first(count))
    assert standing(report(studio, aggregate=aggregate)) == [(1, "a", value)]


def test_any_metric_and_its_direction(studio):
    studio.add("dear", first(20), spent={"cost_usd": 9.0})
    studio.add("cheap", first(10), spent={"cost_usd": 1.0})
    studio.add("unpriced", first(0), spent={"cost_usd": None})
    assert standing(report(studio, metric="steps")) == [(1, "dear", 20), (2, "cheap", 70), (3, "unpriced", 120)]
    assert report(studio, metric="steps")["pairs"][0]["wins"] == 10
    assert standing(report(studio, metric="mean_return"))[0] == (1, "dear", 2)
    assert standing(report(studio, metric="pushes"))[0][2] == 9.5
    by_cost = report(studio, metric="cost_usd")
    assert standing(by_cost) == [(1, "cheap", 1), (2, "dear", 9)]
    assert [one["reason"] for one in by_cost["hidden"]] == ["it has no cost_usd"]
    with pytest.raises(InputError, match="Did you mean 'solve_rate'"):
        report(studio, metric="solverate")


def test_unfinished_runs_are_counted_as_hidden_or_as_zero_and_their_look_at_the_test_list_counts(studio):
    studio.add("a", first(18))
    studio.add("b", first(10))
    (studio.add("a", None, state="running") / "generated/final/episodes.jsonl").touch()
    studio.add("a", None, state="interrupted")
    studio.add("a", None, state="dry_run")
    comparison = report(studio)
    assert standing(comparison) == [(1, "a", 0.9), (2, "b", 0.5)]
    assert [one["state"] for one in comparison["hidden"]] == ["crashed", "interrupted", "dry_run"]
    assert comparison["test_lists"][0]["plays"] == 3
    counted = report(studio, include_unfinished=True)
    assert standing(counted) == [(1, "b", 0.5), (2, "a", 0.3)]
    assert (counted["entries"][1]["marks"], len(counted["hidden"])) == (["unfinished_as_zero"], 1)
    assert counted["pairs"][0]["difference"] == pytest.approx(0.2)


def test_scores_that_need_a_warning_carry_it(studio):
    studio.add("a", first(5), sandbox=False)
    studio.add("a", first(5), sandbox=False, held_out=False, example_given=True)
    assert report(studio)["entries"][0]["marks"] == ["unsandboxed", "not_held_out", "example_given"]


def test_an_edited_score_and_a_copied_run_count_for_nothing(studio):
    run = studio.add("a", first(5))
    shutil.copytree(run, run.with_name("backup"))
    forged = studio.add("a", first(5)) / "generated/final/episodes.jsonl"
    forged.write_text(forged.read_text().replace("unsolved", "solved"))
    comparison = compare(studio.runs() * 2).as_dict()
    assert (standing(comparison), comparison["entries"][0]["runs"]) == ([(1, "a", 0.25)], 1)
    assert [one["reason"] for one in comparison["hidden"]] == [
        "it is a copy of a/000",
        "final: episodes.jsonl was changed after scoring",
    ]


def test_an_agents_own_caveat_is_passed_on_once(studio):
    for _ in range(2):
        studio.add("net", first(5), described={"kind": "trainer", "caveat": "It learned from its own play."})
    comparison = report(studio)
    assert (comparison["entries"][0]["kind"], comparison["notes"]) == (
        "trainer",
        ["net: It learned from its own play."],
    )


def test_signatures_that_cannot_be_checked_are_counted(studio, monkeypatch):
    studio.add("a", first(5))
    assert report(studio)["notes"] == []
    monkeypatch.setenv("PLAYFIELD_KEY", "another")
    assert report(studio)["notes"][0].startswith("The signatures of 1 of 1 scores are unchecked.")


@pytest.mark.parametrize(("name", "poor", "rich"), [("play_episodes", 10, 99), ("data", "noisy.npz", "play.npz")])
def test_a_setting_that_only_training_reads_parts_entries_and_not_tasks(studio, name, poor, rich):
    studio.add("coder", first(5), config={"problem.name": "ogbench"})
    studio.add("net", first(6), config={"problem.name": "ogbench", f"problem.{name}": poor})
    studio.add("net", first(9), config={"problem.name": "ogbench", f"problem.{name}": rich})
    assert [row[:2] for row in standing(report(studio))] == [
        (1, f"net problem.{name}={rich}"),
        (2, f"net problem.{name}={poor}"),
        (3, "coder"),
    ]


def test_many_entries_are_compared_with_the_best_and_adjusted_for_their_number(studio):
    for count in range(10):
        studio.add(f"agent{count}", first(2 * count))
    studio.add("apart", first(1), task="other")
    studio.add("apart", first(2), task="other", config={"limits.max_turns_per_task": None})
    *pairs, apart = report(studio)["pairs"]
    assert [pair["a"] for pair in pairs] == ["agent9"] * 9
    assert pairs[-1]["p_holm"] == pytest.approx(10 * 2 / 2**18)
    assert (apart["a"], apart["b"]) == ("apart limits.max_turns_per_task=null", "apart")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " \t=1", "a;=1", 'a,"\n=1', "\x1b[2J"])
def test_names_stay_text_in_a_spreadsheet(studio, name):
    studio.add("a", first(5), config={"agent.name": name})
    studio.add("b", first(9))
    content = compare(studio.runs(), baseline="b").as_csv()
    rows = list(csv.DictReader(io.StringIO(content)))
    assert [float(row["value"]) for row in rows if row["row"] == "pair"] == [pytest.approx(-0.2)]
    cells = [row[column] for row in rows for column in ("entry", "agent", "note")]
    cells += [cell for row in csv.reader(io.StringIO(content), delimiter=";") for cell in row]
    assert not [cell for cell in cells if cell.lstrip()[:1] in tuple("=+-@") or not cell.isprintable()]


@pytest.mark.slow
def test_the_command_reads_several_folders_and_says_what_is_wrong(lab, studio):
    studio.add("a", first(5), config={"agent.model": "\x1b[2J\nforged line"})
    studio.add("b", first(9))
    studio.add("c", None, state="interrupted")
    printed = lab.cli("report", studio.folder / "a", studio.folder / "b", studio.folder).stdout
    assert "+20.0% [" in printed
    assert "Left out: 1 interrupted" in printed
    assert "\x1b" not in printed
    assert "\nforged" not in printed
    assert json.loads(lab.cli("report", studio.folder / "c", "--json", status=1).stdout)["entries"] == []
    (lab.folder / "empty").mkdir()
    assert "holds no run" in lab.cli("report", "empty", status=2).stderr


@pytest.mark.slow
def test_a_controller_whose_shared_weights_were_replaced_is_another_entry(lab):
    weights = lab.write("shared/action", "3")
    source = controller(f"return int(open({str(weights)!r}).read())")
    for action, litter in (("3", "a"), ("3", "b"), ("0", "c")):
        weights.write_text(action)
        lab.write("shared/__pycache__/helper.pyc", litter)
        lab.score(source, f"sandbox_read_only=[{weights.parent}]")
    entries = compare(Results(lab.folder).runs()).as_dict()["entries"]
    assert [entry["value"] for entry in entries] == [1, 0]


def test_a_folder_of_weights_that_a_setting_names_is_hashed_by_its_content(lab):
    weights, hashes = lab.write("model/weights.safetensors", ""), []
    settings = lab.settings()
    assert hash_inputs(settings) is None
    settings = settings.model_copy(update={"agent": settings.agent.model_copy(update={"script": str(weights.parent)})})
    for content in "aab":
        weights.write_text(content)
        hashes.append(hash_inputs(settings))
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("fact", ["input_sha256", "model_commit"])
def test_runs_that_found_other_content_under_one_name_are_no_replicates(studio, fact):
    for seed, (solved, content) in enumerate(((15, "a"), (13, "a"), (5, "b"))):
        studio.add("net", first(solved), seed=seed, described={"kind": "trainer", fact: 40 * content})
    assert [(entry["runs"], entry["value"]) for entry in report(studio)["entries"]] == [(2, 0.7), (1, 0.25)]


def test_equal_values_give_no_interval_and_not_one_of_no_width(studio):
    studio.add("any", first(20))
    (entry,) = report(studio, metric="steps")["entries"]
    assert entry["interval"] is None
    assert mean_interval(np.full(30, 500.0), np.arange(30, dtype=np.uint64)) is None
