"""vanilla and cwm from start to receipt: with the scripted agent, with real programs, and as regact's users type them."""

import json
import shlex
import shutil
from importlib.util import find_spec

import pytest

from harness import Film, Pictures, Results, Table
from harness.store.verify import verify
from live_game import PLAN, RUN, UPDATE, corridor, play, plays, replies
from models import KEYS, Model, backend, do, needs, run
from playfield.protocols.cwm.panels import WORLD_MODEL
from playfield.protocols.vanilla.panels import LIVE_GAME
from playfield.viewer.panels import TaskData
from support import EXIT, ROOT, SUBMIT, Outcome

pytestmark = pytest.mark.slow
BOTH = pytest.mark.parametrize("protocol", ["vanilla", "cwm"])
LIFECYCLES = pytest.mark.parametrize("lifecycle", ["multi_instance", "single_instance"])
with_arc = pytest.mark.skipif(not find_spec("arcengine"), reason="needs `make install-arc`, on Python 3.12")
with_minigrid = pytest.mark.skipif(not find_spec("minigrid"), reason="needs `make install-minigrid`")


def scripted(lab, protocol, lifecycle, *overrides):
    # Each way of planning gets a lifecycle.
    planner = ["protocol.planner.enabled=true"] if (protocol, lifecycle) == ("cwm", "single_instance") else []
    outcome = lab.run(
        None, f"protocol={protocol}", f"problem.lifecycle={lifecycle}", "controller.n_episodes=10", *planner, *overrides
    )
    checked = verify(outcome.path)
    assert (checked.failures, checked.not_checked) == ([], [])
    assert [event["output"] for event in outcome.events("tool_result") if event["status"]] == []
    assert outcome.summary()["example_given"]
    if protocol == "cwm":
        assert [reply["status"] for reply in replies(outcome, UPDATE)] == ["Accepted", "Refused", "Accepted"]
        assert replies(outcome, RUN)[0]["stop_reason"] == "prediction_mismatch"
        assert replies(outcome, RUN)[1]["real_actions"] > 0
        assert len(replies(outcome, PLAN)) == len(planner)
        assert (
            outcome.summary()["protocol"]["prediction_accuracy"]
            == outcome.summary()["protocol"].get("prediction_accuracy_on_own_play", 1)
            == 1
        )
    return outcome


def commands_of(outcome):
    return [do(call["input"]["command"]) for call in outcome.events("tool_call")]


@BOTH
@LIFECYCLES
@pytest.mark.parametrize("problem", ["boxoban", pytest.param("minigrid", marks=with_minigrid)])
@pytest.mark.exhaustive_except("boxoban-multi*", "minigrid-single*")
def test_the_scripted_agent_solves_held_out_starts(lab, problem, protocol, lifecycle):
    summary = scripted(lab, protocol, lifecycle, f"problem={problem}").summary()

    assert (summary["solved"], summary["held_out"], summary["split"]) == (10, True, "test")


@with_arc
@BOTH
@LIFECYCLES
@pytest.mark.parametrize(("game", "shortest"), [("pf01", 33), ("pf02", 16)])
def test_the_scripted_agent_wins_arc_agi_and_the_live_game_is_the_score(lab, protocol, lifecycle, game, shortest):
    outcome = scripted(lab, protocol, lifecycle, "problem=arc_agi", f"problem.tasks=[{game}]")

    summary = outcome.summary()
    assert (summary["solved"], summary["live"], summary["held_out"], outcome.task_record["stop_reason"]) == (
        1,
        True,
        False,
        "solved",
    )
    assert "ResetEnvironment" not in (outcome.task / "prompt.md").read_text()
    assert replies(outcome)[-1]["new_milestones"][-1] == "game won"
    spent = sum(
        count
        for name, count in (*summary["metrics"].items(), *summary["explored"].items())
        if name.startswith("steps_on_level")
    )
    assert spent == summary["protocol"]["real_actions"] >= shortest, "every real action is charged, once"
    assert 0 < summary["metrics"]["rhae_charged_as_official"] <= summary["metrics"]["rhae_uncharged"]


@needs("codex")
@pytest.mark.exhaustive
def test_codex_plays_cwm(lab, canary_keys):
    steps = commands_of(scripted(lab, "cwm", "multi_instance"))
    outcome, _ = run(lab, "codex", steps, "protocol=cwm")

    assert (
        outcome.summary()["solved"],
        outcome.summary()["protocol"]["prediction_accuracy"],
        outcome.summary()["example_given"],
    ) == (3, 1, False)


@pytest.mark.parametrize("name", [backend("claude"), backend("codex")])
@pytest.mark.exhaustive
def test_a_program_may_repeat_a_command_in_its_next_call_and_not_in_the_same(lab, canary_keys, name):
    steps = [do(RUN), do(RUN), do(RUN, RUN), do(f"{RUN}; {RUN}; {RUN}")]
    outcome, _ = run(lab, name, steps, "protocol=vanilla", "limits.max_turns_per_task=1")

    refused = ["refused" in reply for reply in replies(outcome)]
    assert (refused[:5], refused[-1]) == ([False] * 5, True)


def as_typed(lab, line, steps, **variables):
    with Model(steps) as model:
        addresses = {"ANTHROPIC_BASE_URL": model.url.removesuffix("/v1"), "OPENAI_BASE_URL": model.url}
        outcome = Outcome(lab.json("run", *shlex.split(line), **KEYS, **addresses, **variables)["run"])
    assert lab.json("verify", "--strict", outcome.path, **variables)["ok"]
    return outcome.summary()


LIMITS = "features=none problem.lifecycle=single_instance limits.max_tool_calls=100 limits.max_seconds_per_task=3600"


@with_minigrid
@needs("claude")
@pytest.mark.exhaustive
def test_regacts_line_for_vanilla(lab):
    steps = commands_of(scripted(lab, "vanilla", "single_instance", "problem=minigrid"))

    assert as_typed(lab, f"agent=claude problem=minigrid protocol=vanilla {LIMITS}", steps)["solved"] == 200


@with_minigrid
@needs("claude")
@pytest.mark.exhaustive
def test_regacts_line_for_policy_search(lab):
    steps = [
        do(f"cat > solution.py <<'END'\n{(ROOT / 'src/problems/minigrid/example.py').read_text()}END\n{SUBMIT}"),
        do(EXIT),
    ]

    assert (
        as_typed(lab, "agent=claude problem=minigrid protocol=policy_search controller.n_episodes=3", steps)["solved"]
        == 3
    )


@with_arc
@needs("codex")
def test_regacts_line_for_cwm_on_arc_agi(lab, monkeypatch):
    from playfield.problems.arc_agi.catalogue import DATA_SET, EMBEDDED, list_games

    steps = commands_of(scripted(lab, "cwm", "multi_instance", "problem=arc_agi", "problem.tasks=[pf01]"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder / "cache"))
    game = shutil.copytree(list_games(EMBEDDED)["pf01"], DATA_SET.folder / "ls20/standin")
    (game / "ls20.py").write_text((game / "pf01.py").read_text().replace("Pf01", "Ls20").replace('"pf01"', '"ls20"'))
    (game / "metadata.json").write_text(json.dumps({"game_id": "ls20-standin", "baseline_actions": [6, 11, 16]}))

    summary = as_typed(lab, f"agent=codex problem=arc_agi 'problem.tasks=[ls20]' protocol=cwm {LIMITS}", steps)
    assert (summary["task"], summary["solved"], summary["live"]) == ("ls20", 1, True)


@pytest.mark.exhaustive
def test_the_panels_show_playback_and_predicted_beside_observed(lab):
    outcome = scripted(lab, "cwm", "single_instance")

    def blocks(panel, choice=None):
        return list(panel.page(TaskData(Results(outcome.path).runs()[0].task(outcome.name), choice)))

    last = replies(outcome, RUN)[-1]
    (film,) = blocks(LIVE_GAME, LIVE_GAME.command("RunController", last).choice)
    assert isinstance(film, Film)
    assert len(film.pictures) == last["real_actions"] + 1
    assert film.pictures[0][1].tobytes() != film.pictures[-1][1].tobytes()
    tables = {
        block.title: block.rows
        for panel in (LIVE_GAME, WORLD_MODEL)
        for block in blocks(panel)
        if isinstance(block, Table)
    }
    assert [
        len(tables[title]) for title in ("Controller calls", "Validations", "Phases", "Counterexamples", "Plans")
    ] == [3, 3, 3, 2, 1]
    (compared,) = (block for block in blocks(WORLD_MODEL, "diagnostic:1") if isinstance(block, Pictures))
    assert [caption for caption, _ in compared.pictures][1:] == ["Predicted", "Observed"]


def test_the_manuals_own_protocol_works(lab):
    source = (ROOT / "docs/reference/plugins.md").read_text().partition("```python\n")[2].partition("```")[0]
    files = {"blind/__init__.py": f"{source}\nCONF = __path__[0]", "blind/protocol/blind.yaml": "name: blind"}
    path = lab.install(
        "blind", "[playfield.protocols]\nblind = blind:Blind\n[playfield.configs]\nblind = blind:CONF", files
    )
    script = lab.write("script.sh", "touch solution.py; for n in 1 2 3 4 5 6; do python submit.py; done")
    result = lab.json(
        "run",
        "protocol=blind",
        f"agent.script={script}",
        "controller.n_episodes=1",
        "controller.n_valid_episodes=1",
        PYTHONPATH=path,
    )

    (output,) = Outcome(result["run"]).outputs()
    assert (output.count("{'solved': 0}"), "all five" in output) == (5, True)


def test_the_report_ranks_fewer_real_actions_first(lab):
    for name, actions in (("slow", [0, 0, 3]), ("quick", [3])):
        play(lab, "vanilla", [plays(*actions)], corridor(lab, 1), f"experiment_name={name}")
    report = lab.json("report", "experiments", "--metric", "real_actions", "--by", "experiment")

    assert report["higher_is_better"] is False
    assert json.dumps(report).index("quick") < json.dumps(report).index("slow")
