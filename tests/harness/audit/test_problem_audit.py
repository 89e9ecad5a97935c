"""The audit of a problem or a data set, against counts that the tests make themselves."""

import json
from collections import Counter
from random import Random

import pytest

from boards import as_dialogue, family, identity, mirrored, solved
from harness import Results, compare
from harness.audit.run import audit_run
from harness.audit.splits import audit_problem, chao1
from harness.splits.key import Key
from harness.splits.splits import Splits
from harness.store.verify import verify
from playfield.problems.boxoban.problem import Boxoban
from playfield.problems.llm_sokoban.generator import BOARDS
from playfield.problems.llm_sokoban.problem import LlmSokoban
from support import CORRIDORS, KEY, generated_levels, level_text


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr("harness.audit.splits.SAMPLE", 800)


def board_of_seed(seed):
    rng = Random(seed)
    while not (board := BOARDS["6x6"].draw(rng, lambda _: True, most_moves=10)):
        pass
    return board


def own_overlap(splits, form):
    pairs = [("valid", "train"), ("test", "train"), ("test", "valid")]
    forms = {name: [*map(form, levels)] for name, levels in splits.items()}
    return {f"{inner}_in_{outer}": sum(map(set(forms[outer]).__contains__, forms[inner])) for inner, outer in pairs}


def assert_counts(audit, splits):
    (figures,) = audit["tasks"].values()
    for name, levels in splits.items():
        counts = [figures["splits"][name][key] for key in ("distinct_as_written", "distinct_starts", "families")]
        assert counts == [len(set(map(form, levels))) for form in (tuple, identity, family)]
        assert figures["splits"][name]["rows"] == len(levels)
    ways = {"exact": own_overlap(splits, tuple), "family": own_overlap(splits, family)}
    assert audit["overlap"] == own_overlap(splits, identity) | ways


@pytest.mark.exhaustive
def test_splits_by_seed_reproduce_the_published_failure(lab):
    audit = lab.json("audit", "experiment=seed_splits", status=1)
    boards = [*map(board_of_seed, range(10_768))]
    assert_counts(audit, {"valid": boards[:256], "test": boards[256:768], "train": boards[768:]})
    assert audit["overlap"]["test_in_train"] > 400
    assert audit["tasks"]["6x6"]["splits"]["valid"]["distinct_starts"] < 256
    serious = {(one["check"], one["kind"]) for one in audit["findings"] if one["undermines"]}
    assert serious == {("splits", "defect"), ("duplicates", "defect"), ("overlap", "defect")}


@pytest.mark.slow
def test_a_run_on_splits_by_seed_is_stamped_and_its_served_test_boards_are_counted(lab):
    explore = "from framework.make_env import make_env\nenv = make_env()\nfor seed in range(150): env.reset(seed=seed)"
    small = ["problem.seeds_per_split=[300,10,60]", "controller.n_episodes=60", "controller.max_moves=1"]
    run = lab.run(explore, "experiment=seed_splits", *small, suffix=".py")
    starts = [row["start"] for row in run.rows()]
    assert starts == [*map(board_of_seed, range(10, 70))]
    assert (run.summary()["held_out"], run.summary()["distinct_starts"]) == (False, len(set(map(identity, starts))))
    assert run.summary()["distinct_starts"] < 60
    assert verify(run.path).failures == []
    assert "not_held_out" in json.dumps(compare(Results(run.path).runs()).as_dict())

    audit = audit_run(run.path)
    served = [event["start"] for event in run.events("served")]
    seen, kin = (own_overlap({"train": served, "valid": [], "test": starts}, form) for form in (identity, family))
    exposure = audit["tasks"]["6x6"]["exposure"]
    assert exposure["seen"]["episodes"] == seen["test_in_train"] > 0
    assert exposure["unseen"]["episodes"] == 60 - kin["test_in_train"]
    kinds = {(one["check"], one["kind"]) for one in audit["findings"]}
    assert kinds == {("splits", "defect"), ("duplicates", "defect"), ("overlap", "defect"), ("served", "exposure")}

    # A trainer's starts are on record by number only.
    with (run.task / "events.jsonl").open("a") as events:
        events.write('{"format":1,"time":1.0,"type":"served_starts","draw":3,"count":200}\n')
    splits = Splits(LlmSokoban(lab.settings("experiment=seed_splits", *small).problem, "6x6"), Key(KEY))
    served += [splits.training_start("many", 0, 3, number).start for number in range(200)]
    more = own_overlap({"train": served, "valid": [], "test": starts}, identity)["test_in_train"]
    assert audit_run(run.path)["tasks"]["6x6"]["exposure"]["seen"]["episodes"] == more > seen["test_in_train"]


def test_default_splits_have_no_finding_but_a_small_space_is_warned_of(lab):
    audit = audit_problem(lab.settings("problem=llm_sokoban"))
    assert (audit["findings"], audit["not_made"], audit["undermined"]) == ([], [], False)
    assert (audit["overlap"]["test_in_train"], audit["overlap"]["family"]["test_in_train"]) == (0, 0)
    assert audit["tasks"]["6x6"]["splits"]["test"]["rows"] == 200
    assert 1000 < audit["tasks"]["6x6"]["space"]["starts"] < 10_000
    assert "enumerate" in audit["warnings"][0]["message"]


def test_a_generator_that_leaks_is_caught(lab, monkeypatch):
    monkeypatch.setattr(Splits, "_member", lambda self, split: lambda family: True)
    audit = audit_problem(lab.settings("problem=llm_sokoban"))
    assert audit["undermined"]
    assert audit["overlap"]["test_in_train"] > 0


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_large_space_is_not_warned_of(lab):
    audit = audit_problem(lab.settings("controller.n_episodes=20", "controller.n_valid_episodes=5"))
    assert (audit["findings"], audit["warnings"], audit["not_made"]) == ([], [], [])


def test_the_estimate_is_near_a_known_size():
    rng = Random(0)
    assert chao1(Counter(rng.randrange(5000) for _ in range(2000))) == pytest.approx(5000, rel=0.15)


def test_twins_in_a_data_set_are_counted_before_they_are_dropped(lab):
    levels = generated_levels(30)
    later = "\n".join(levels[3]).replace(" ", "x", 1).replace("@", " ").replace("x", "@").split("\n")
    splits = {
        "train": [*levels[:20], levels[0], mirrored(levels[1])],
        "valid": [*levels[20:25], mirrored(levels[5]), levels[29]],
        "test": [*levels[25:], levels[2], levels[2], mirrored(levels[4]), later],
    }
    for name, own in splits.items():
        lab.write(f"data/unfiltered/{name}/000.txt", level_text(own))
    audit = audit_problem(lab.settings(f"problem.data={lab.folder / 'data'}"))
    assert_counts(audit, splits)
    assert (audit["overlap"]["test_in_train"], audit["overlap"]["family"]["test_in_train"]) == (3, 4)
    assert audit["findings"]
    assert not audit["undermined"]


def test_one_file_is_split_as_a_run_would_split_it(lab):
    levels = generated_levels(40)
    settings = lab.settings(f"problem.data={lab.write('levels.txt', level_text([*levels, *map(mirrored, levels)]))}")
    splits, figures = Splits(Boxoban(settings.problem, "file"), Key(KEY)), audit_problem(settings)["tasks"]["file"]
    for name, split in figures["splits"].items():
        assert split["rows"] == 2 * split["distinct_starts"] == 2 * len([*splits.listed(name)])
    assert figures["space"]["starts"] == 40


def test_too_few_families_are_reported_and_undermine_nothing(lab):
    audit = audit_problem(lab.settings(*lab.corridors()))
    assert [(one["message"], one["undermines"]) for one in audit["findings"]] == [
        ("The task holds nothing out.", False)
    ]
    assert audit["overlap"]["test_in_train"] == len(CORRIDORS)


@pytest.mark.slow
def test_the_one_test_twin_of_boxoban_is_found(lab, shared_data):
    audit = lab.json("audit", f"problem.data={shared_data('boxoban')}")
    assert (audit["overlap"]["test_in_train"], audit["overlap"]["exact"]["test_in_train"]) == (1, 0)
    evidence = [line for one in audit["findings"] for line in one["evidence"]]
    assert "test (000.txt: 441) is train (425.txt: 846)" in evidence


def test_a_corpus_is_checked_before_any_run(lab):
    settings = lab.settings("problem=llm_sokoban", "controller.n_episodes=1")
    start = next(Splits(LlmSokoban(settings.problem, "6x6"), Key(KEY)).listed("test")).start
    audit = audit_problem(settings, [lab.write("corpus.txt", as_dialogue(solved(start)))])
    assert [(one["check"], one["kind"]) for one in audit["findings"]] == [("corpus", "exposure")]
    assert audit["tasks"]["6x6"]["exposure"]["family_seen"]["episodes"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "not a run folder"),
        ([".", "seed=1"], "one or the other"),
        (["--corpus", "nowhere.jsonl"], "does not exist"),
        (["--trust"], "go with a run"),
    ],
)
def test_bad_usage_gets_one_line(lab, arguments, cause):
    (line,) = lab.cli("audit", *arguments, status=2).stderr.splitlines()
    assert cause in line
