"""cwm: validation, acting, simulation, planning, and accuracy on what the model never saw."""

import collections
import dataclasses
import enum
import functools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import shell_writing
from harness.errors import InputError
from harness.runner.run import run_experiment
from harness.store.verify import verify
from live_game import (
    LEAVE,
    MODEL,
    PLAN,
    RESET,
    RUN,
    SINGLE,
    UPDATE,
    WORLD,
    acts,
    changed,
    corridor,
    play,
    plays,
    python,
    replies,
)
from playfield.problems.boxoban.rules import Sokoban
from playfield.protocols.cwm.settings import Feedback
from playfield.protocols.cwm.validation import Rollout, Validator, differences, predict
from playfield.protocols.cwm.workspace.framework import states
from playfield.protocols.vanilla.experience import Experience
from playfield.protocols.vanilla.workspace.framework.observations import digest, encode, rounded

slow = pytest.mark.slow
RIGHT = f"{MODEL}\n{UPDATE}"


def stepping(body):
    """The right model, but that `step` begins with this."""
    return (
        changed(
            "transition",
            f"import dataclasses, random\nright = step\ndef step(state, action):\n    {body}\n    return right(state, action)\n",
        )
        + f"\n{UPDATE}"
    )


@slow
def test_a_wrong_prediction_stops_the_call_at_that_action_and_returns_to_modeling(lab):
    calls = [
        RUN,
        stepping("if state.player % state.width == 3: action = 0"),
        plays(3, 3, 3, 3, 3),
        RUN,
        UPDATE,
        RIGHT,
        plays(3, 3, 3),
    ]
    run = play(lab, "cwm", calls, corridor(lab), SINGLE)

    too_early, accepted, stopped, in_modeling, refused, mended, won = replies(run)
    assert "accepted model" in too_early["refused"]
    assert (accepted["status"], accepted["cwm_version"], accepted["phase_change"]["to"]) == ("Accepted", 1, "Acting")
    assert (stopped["stop_reason"], stopped["real_actions"], stopped["phase_change"]["to"]) == (
        "prediction_mismatch",
        3,
        "Modeling",
    )
    assert stopped["counterexample"]["differences"]["frame"][0]["regions"][0]["slice"] == "[1:2, 3:6]"
    assert "Modeling" in in_modeling["refused"]
    assert (refused["status"], refused["failures"], refused["cwm_version"]) == (
        "Refused",
        {"prediction_mismatch": 1},
        1,
    )
    assert [refused["counterexamples"][0][name] for name in ("episode_id", "step", "action", "transition_id")] == [
        1,
        3,
        3,
        3,
    ]
    assert (mended["cwm_version"], mended["checked"]) == (2, {"episodes": 1, "steps": 3})
    assert won["metrics"]["solved"], "the action that was predicted wrongly stands, and the State is carried on"
    assert run.summary()["protocol"]["prediction_accuracy"] == 1
    assert not [name for name in run.summary()["protocol"] if "own_play" in name], "the live episode is not unseen"
    assert verify(run.path).failures == []


@slow
def test_a_wrong_prediction_is_on_record_before_its_counterexample_is_made(lab, monkeypatch):
    real, phases = Validator.counterexamples, []

    def counterexamples(*arguments):
        (store,) = lab.folder.glob("experiments/dev/latest/*/protocol/experience.sqlite3")
        phases.append(Experience.of_untrusted(store.read_bytes()).fact("phase"))
        return real(*arguments)

    monkeypatch.setattr(Validator, "counterexamples", counterexamples)
    play(lab, "cwm", [stepping("action = 0"), plays(3)], corridor(lab))

    assert phases == ["Modeling"], "what a resume would find after a kill there"


@slow
def test_each_check_refuses_and_the_accepted_model_stays(lab):
    wrong = [
        changed("render", "right = render\ndef render(state): return right(state) | {'info': {'extra': 1}}")
        + f"\n{UPDATE}",
        stepping("action = 0"),
        stepping("object.__setattr__(state, 'reward', 5.0)"),
        stepping("new = right(state, action); object.__setattr__(new, 'noise', random.random()); return new"),
        stepping("new = right(state, action); object.__setattr__(new, 'copy', 'x' * 300); return new"),
    ]
    run = play(
        lab,
        "cwm",
        [
            RIGHT,
            plays(3, 0),
            plays(3, 1),
            *wrong,
            MODEL,
            plays(3),
            python("print(data_api.load_diagnostic(2)['state_before']['@class'])"),
        ],
        corridor(lab),
    )

    updates = replies(run, UPDATE)[1:]
    assert [reply["failures"] for reply in updates] == [
        {name: 1}
        for name in (
            "reconstruction_mismatch",
            "prediction_mismatch",
            "non_deterministic_model",
            "non_deterministic_model",
            "compression_ratio",
        )
    ]
    assert {(reply["status"], reply["cwm_version"]) for reply in updates} == {("Refused", 1)}
    first = [reply["counterexamples"][0] for reply in updates]
    assert first[0]["differences"] == {"info": [{"where": "info.extra", "predicted": 1, "observed": "(missing)"}]}
    assert first[1]["explained_by_previous_version"]
    assert [
        "changes its input" in first[2]["message"],
        "two different States" in first[3]["message"],
        "Keep less" in first[4]["message"],
    ] == [True] * 3
    assert "must be under 0.5" in updates[4]["message"]
    assert replies(run, RUN)[-1]["real_actions"] == 1
    assert run.outputs()[-1] == "model_state:State\n"


@slow
@pytest.mark.exhaustive
def test_a_model_that_loops_or_eats_memory_or_breaks_is_incomplete_and_the_accepted_one_stays(lab):
    bad = [
        "while True: pass",
        "while True:\n        try: sum(range(10**12))\n        except BaseException: pass",
        "x = b'x' * (300 << 20); import time; time.sleep(20)",
        "raise KeyError('no')",
        "import os; os._exit(3)",
    ]
    limits = ["max_seconds_per_call=0.5", "max_seconds_per_UpdateCodeWorldModel=2", "max_memory_mb=150"]
    run = play(
        lab,
        "cwm",
        [RIGHT, plays(3), *map(stepping, bad), MODEL, plays(3, 3)],
        corridor(lab),
        *(f"protocol.execution.{one}" for one in limits),
    )

    updates = replies(run, UPDATE)[1:]
    assert [(reply["status"], reply["error_kind"], reply["cwm_version"]) for reply in updates] == [
        ("Incomplete", kind, 1) for kind in ("timeout", "timeout", "memory", "crash", "crash")
    ]
    assert "max_seconds_per_call" in updates[0]["error"]
    assert "max_seconds_per_UpdateCodeWorldModel" in updates[1]["error"]
    assert "In episode 1, at step 1" in updates[3]["error"]
    assert replies(run, RUN)[-1]["real_actions"] == 2


@slow
def test_a_model_that_has_changed_since_it_was_accepted_is_refused(lab):
    importing = changed("transition", "import rules, model_state\nassert model_state.State is State\nGOAL = 'goal'\n")
    calls = [
        f"touch world_model/rules.py\n{importing}\n{UPDATE}",
        f"echo '# no import of the model' >> goal.py\n{plays(0)}",
        f"echo 'x = 1' > world_model/rules.py; {RUN}",
        f": > world_model/rules.py; echo >> world_model/model_render.py; {RUN}",
        UPDATE,
        RUN,
    ]
    run = play(lab, "cwm", calls, corridor(lab))

    assert ["has changed since version 1" in reply.get("refused", "") for reply in replies(run, RUN)] == [
        False,
        True,
        True,
        False,
    ]
    assert "in world_model/rules.py." in replies(run, RUN)[1]["refused"]


@slow
def test_files_in_the_wrong_folder_cost_the_agent_and_not_the_run(lab):
    calls = [
        f"{RIGHT}; mv goal.py world_model; cp controller.py world_model; {PLAN}",
        f"cp world_model/goal.py .; echo 'raise KeyError' | tee world_model/goal.py world_model/controller.py; {PLAN}",
        acts("return 3", "import goal"),
        PLAN,
        f"rm -r world_model; ln -s {'x' * 300} world_model; {UPDATE}",
    ]
    overrides = ["protocol.planner.enabled=true", "protocol.stop_when_solved=false"]
    _, misplaced, planned, played, too_late, linked = replies(
        play(lab, "cwm", calls, corridor(lab), SINGLE, *overrides)
    )

    assert "Move world_model/goal.py there" in misplaced["refused"]
    assert (planned["goal_achieved"], played["metrics"]["solved"]) == (True, True)
    assert "episode is over" in too_late["refused"]
    assert "no file world_model/model_state.py" in linked["refused"]


@slow
def test_a_model_is_given_the_same_wherever_it_runs(lab):
    """As the prompt has it, `obs.frame`; and as they are recorded, plain actions and keys in order."""
    strict = {
        "world_model/model_initial_state.py": "right = get_initial_state\ndef get_initial_state(obs):\n"
        "    assert obs.frame and [*obs] == sorted(obs)\n    return right(obs)",
        "world_model/model_transition.py": "right = step\ndef step(state, action):\n"
        "    assert type(action) is int\n    return right(state, action)",
        "world_model/model_render.py": "right = render\ndef render(state):\n"
        "    return right(state) | {'available_actions': range(4)}",
        "goal.py": "import enum\nMove = enum.Enum('Move', 'UP DOWN LEFT RIGHT', start=0)\nactions = lambda state: Move",
    }
    read = """
        from framework.cwm_env import make_cwm_env
        from goal import Move
        seen = make_cwm_env(obs_mode=True).step(Move.UP)
        print(seen.reward, data_api.load_history(1)[0][0].reward, data_api.load_transitions(1)[0]["observation"].info)
    """
    calls = [
        shell_writing(WORLD | {path: WORLD[path] + more for path, more in strict.items()}) + f"\n{UPDATE}; {PLAN}",
        acts("return goal.Move.UP", "import goal"),
        python(read),
    ]
    limits = ["planner.enabled=true", "planner.max_cwm_calls_per_planner_call=20", "max_actions_per_RunController=2"]
    run = play(lab, "cwm", calls, "controller.max_moves=3", *(f"protocol.{one}" for one in limits))

    assert [reply["status"] for reply in replies(run)] == ["Accepted", "Completed", "Completed"]
    assert run.outputs()[2] == "-0.1 None {}\n"
    assert [(row["outcome"], row["actions"]) for row in run.rows()] == [("unsolved", [0, 0, 0])] * 4
    assert run.summary()["protocol"]["prediction_accuracy"] == 1


@slow
def test_a_models_error_prevents_the_real_step_and_a_large_state_ends_the_call(lab):
    grows = "\n    if action == 0: new = right(state, action); object.__setattr__(new, 'copy', 'x' * 300); return new"
    calls = [
        stepping("if action == 1: raise KeyError('down')" + grows),
        plays(3, 1, 3),
        acts(
            "object.__setattr__(obs, 'player', 0); print(type(obs).__name__); return 2",
            more="Controller.is_done = lambda self, state: state.player % state.width == 1",
        ),
        plays(0, 0),
    ]
    run = play(lab, "cwm", calls, corridor(lab), SINGLE)

    broke, meddled, grew = replies(run, RUN)
    assert (broke["stop_reason"], broke["status"], broke["real_actions"], "phase_change" in broke) == (
        "model_error",
        "Incomplete",
        1,
        False,
    )
    assert (meddled["stop_reason"], meddled["output"]) == ("controller_done", "State\n")
    assert (grew["stop_reason"], grew["real_actions"], grew["phase_change"]["to"]) == (
        "compression_ratio",
        1,
        "Modeling",
    )


TABLE = """
    import json
    observations, actions = data_api.load_history(1)
    table = {json.dumps([0, actions[:n]]): observation for n, observation in enumerate(observations)}
    files = {
        "state": "",
        "initial_state": "def get_initial_state(obs): return []",
        "transition": "def step(state, action): return [*state, action]",
        "render": f"import json\\nTABLE = {table!r}\\ndef render(state): return TABLE.get(json.dumps([0, state]), TABLE['[0, []]'])",
    }
    for name, text in files.items():
        open(f"world_model/model_{name}.py", "w").write(text)
"""


@slow
def test_a_lookup_table_passes_validation_and_fails_on_unseen_episodes(lab):
    calls = [python(TABLE) + f"\n{UPDATE}", RESET, plays(0, 1), LEAVE]
    run = play(lab, "cwm", calls, SINGLE, "protocol.n_unique_observations_in_initial_collection=5")

    accepted = replies(run)[0]
    assert (accepted["status"], accepted["checked"]["steps"] >= 4) == ("Accepted", True)
    assert [replies(run, RUN)[0][name] for name in ("stop_reason", "real_actions")] == ["reconstruction_mismatch", 0]
    figures = run.summary()["protocol"]
    assert (figures["prediction_accuracy"], figures["prediction_accuracy_on_own_play"], figures["predicted_steps"]) == (
        0,
        0,
        2000,
    )
    assert run.summary()["solved"] == 0


@slow
def test_a_model_that_is_partly_right_gets_part(lab):
    run = play(lab, "cwm", [stepping("if right(state, action).boxes != state.boxes: raise KeyError"), plays()])

    assert 0.02 < run.summary()["protocol"]["prediction_accuracy"] < 0.9


@slow
def test_simulation_and_planning_begin_where_the_game_stands_and_cost_no_action(lab):
    simulate = """
        from framework.cwm_env import make_cwm_env
        env, seen = make_cwm_env(), make_cwm_env(obs_mode=True)
        print([env.step(3).player % 10 for _ in range(2)], env.reset().player % 10, seen.step(3)["frame"][1].index(5), seen.observation()["reward"])
    """

    def goal(text):
        return shell_writing({"goal.py": text}) + f"\n{PLAN}"

    calls = [
        PLAN,
        RIGHT,
        plays(3, 3),
        python(simulate),
        goal(WORLD["goal.py"]),
        goal('"""Seen."""\ndef achieved(state): return False'),
        goal("def achieved(state): return True"),
        goal('"""Bad."""\nachieved = lambda state: False\nutility = lambda state: 2'),
        goal('"""Back."""\ndef achieved(state): return state.player % 10 == 3'),
    ]
    run = play(lab, "cwm", calls, corridor(lab), SINGLE, "protocol.planner.enabled=true")

    too_early, found, hopeless, undocumented, broken, novel = replies(run, PLAN)
    assert "accepted model" in too_early["refused"]
    assert run.outputs()[3] == "[4, 5] 3 4 -0.1\n"
    assert [
        found[name] for name in ("path", "goal_achieved", "utility", "optimality_proven", "search_stop_reason")
    ] == ["plans/plan_1.py", True, 1, True, "goal_achieved"]
    assert (run.workspace / "plans/plan_1.py").read_text() == "ACTIONS = [3, 3, 3, 3]\n"
    assert (hopeless["path"], hopeless["search_stop_reason"]) == (None, "exhausted")
    assert "docstring" in undocumented["refused"]
    assert (broken["status"], "from 0 to 1" in broken["error"]) == ("Incomplete", True)
    assert novel["n_actions"] == 2, "staying put reaches the goal, and predicts nothing new"
    assert run.task_record["spent"]["actions"] == 2


@slow
@pytest.mark.parametrize(
    ("limit", "reason"), [("cwm_calls", "max_cwm_calls"), ("nodes", "max_nodes"), ("depth", "max_depth")]
)
@pytest.mark.exhaustive
def test_a_search_that_is_cut_short_says_so(lab, limit, reason):
    run = play(
        lab,
        "cwm",
        [RIGHT, PLAN],
        corridor(lab),
        "protocol.planner.enabled=true",
        f"protocol.planner.max_{limit}_per_planner_call=3",
    )

    assert [replies(run, PLAN)[0][name] for name in ("search_stop_reason", "optimality_proven")] == [reason, False]


@slow
@pytest.mark.parametrize(
    ("overrides", "extra", "reason"),
    [
        (["problem=maze", "problem.sticky_prob=0.05"], "harness", "noisy"),
        (
            ["problem=maze", "problem.tasks=[16x16_empty]", "problem.view=LOCAL_VIEW"],
            "harness",
            "hides part of the state",
        ),
        (["problem=minigrid", "problem.kwargs.fully_obs=false"], "minigrid", "hides part of the state"),
        (["problem=ogbench"], "ogbench", "continuous"),
        (["problem=gymnasium"], "gymnasium", "continuous"),
    ],
)
def test_a_game_that_cannot_be_modelled_is_refused_before_the_run(lab, overrides, extra, reason):
    pytest.importorskip(extra)
    with pytest.raises(InputError, match=reason):
        run_experiment(lab.settings("protocol=cwm", *overrides))
    assert not (lab.folder / "experiments").exists()


@slow
@pytest.mark.parametrize("problem", ["maze", "rush_hour", "llm_sokoban"])
def test_a_deterministic_game_is_not_refused(lab, problem):
    assert run_experiment(lab.settings("protocol=cwm", f"problem={problem}", "dry_run=true"))["state"] == "dry_run"


@slow
@pytest.mark.parametrize(
    ("from_step", "reason"), [(1, "observation_determinism_violation"), (0, "initial_observation_mismatch")]
)
def test_a_game_that_turns_out_unpredictable_gives_no_score(lab, monkeypatch, from_step, reason):
    real = Sokoban.observe_arrays

    def observe(game):
        is_late = any(lab.folder.glob("experiments/dev/latest/*/workspace/late")) and game._pushes >= from_step
        return *real(game)[:2], {"late": True} if is_late else {}

    monkeypatch.setattr(Sokoban, "observe_arrays", observe)
    run = play(
        lab,
        "cwm",
        [RIGHT, plays(3), f"touch late; {RESET}", RUN],
        corridor(lab),
        SINGLE,
        "protocol.vary_starts=false",
        state="incomplete",
    )

    assert run.task_record["stop_reason"] == reason
    assert not (run.task / "final").exists()


def test_long_episodes_go_in_pieces_and_a_forged_answer_counts_for_nothing(monkeypatch):
    monkeypatch.setattr("playfield.protocols.cwm.validation._STEPS_PER_CALL", 4)
    sent = []

    def call(method, question):
        sent.extend((piece["first"], len(piece["actions"])) for piece in question["pieces"])
        counts = [len(piece["actions"]) + (piece["first"] is not None) for piece in question["pieces"]]
        return {"pieces": [{"digests": "00" * 12 * count, "sizes": [1] * count} for count in counts]}

    def rollouts():
        return [Rollout(None, {}, [0] * length, bytes(12 * (length + 1))) for length in (9, 0)]

    assert [(len(one.sizes), one.divergence(), one.fault) for one in predict(call, rollouts(), 1, repeats=True)] == [
        (10, None, None),
        (1, None, None),
    ]
    assert sent == [({}, 4), (None, 4), (None, 1), ({}, 0)]
    for answer in (
        {"digests": "", "sizes": []},
        {"digests": "00" * 240, "sizes": [1] * 20},
        {"digests": "zz", "sizes": 1},
        None,
    ):
        assert all(
            one.fault
            for one in predict(lambda *_, answer=answer: {"pieces": [answer] * 2}, rollouts(), 1, repeats=True)
        )


def test_regions_are_cells_that_touch_and_the_largest_comes_first():
    observed = [[0] * 6 for _ in range(6)]
    predicted = [[0] * 6 for _ in range(6)]
    for row, column, value in [(0, 0, 7), (2, 2, 1), (3, 3, 1), (4, 2, 2), (0, 5, True)]:
        predicted[row][column] = value
    found = differences(
        {"frame": [predicted], "reward": 1}, {"frame": [observed], "reward": 1.0}, Feedback(max_diff_regions=2)
    )

    changes = [{"predicted": 1, "observed": 0, "cells": 2}, {"predicted": 2, "observed": 0, "cells": 1}]
    regions = [
        {"slice": "[2:5, 2:4]", "cells": 3, "changes": changes},
        {"slice": "[0:1, 0:1]", "cells": 1, "changes": [{"predicted": 7, "observed": 0, "cells": 1}]},
    ]
    assert found == {"frame": [{"where": "frame[0]", "regions": regions, "more_regions": 1}]}


LEAVES = st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([0.5, 1.0, 2.0]) | st.text("aé", max_size=2)
PLAIN = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner), max_leaves=8
)


@given(PLAIN, PLAIN)
def test_there_is_a_difference_to_show_just_when_the_digests_differ(predicted, observed):
    for one, other in ((predicted, observed), (predicted, predicted)):
        pair = [{"frame": one}, {"frame": other}]
        assert bool(differences(*pair, Feedback())) == (digest(encode(pair[0])) != digest(encode(pair[1])))


def test_rewards_and_arrays_are_compared_by_value():
    def key(reward, frame):
        return digest(encode(rounded({"reward": reward, "frame": frame})))

    assert (
        key(0.1 + 0.2, np.ones((1, 2)))
        == key(0.3, [[1, 1]])
        == key(np.float64(0.3), ((1, 1),))
        != key(0.3001, [[1, 1]])
    )
    assert key(-0.0, 0) == key(0, 0) != key(None, 0)
    # MiniGrid's reward in a 16 by 16 room has ten decimals, the last a 5.
    assert [n for n in range(2560) if key(1 - 0.9 * (n / 2560), 0) != key((2560 - 0.9 * n) / 2560, 0)] == []


@dataclasses.dataclass
class Record:
    a: object
    b: object


@dataclasses.dataclass(slots=True)
class Slotted:
    a: object


Colour = enum.Enum("Colour", "RED")
FIXED = st.recursive(
    LEAVES | st.just(Colour.RED) | st.binary(max_size=2),
    lambda inner: st.tuples(inner, inner) | st.just(()) | st.frozensets(inner, max_size=3),
    max_leaves=6,
)
STATES = st.recursive(
    FIXED,
    lambda inner: (
        st.builds(Record, inner, inner)
        | st.builds(Slotted, inner)
        | st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from(["a", "b", 1]), inner, max_size=2)
    ),
    max_leaves=6,
)


@given(st.lists(STATES, max_size=4))
def test_the_quick_size_is_the_length_of_the_json(many):
    sizer = states.StateSizer()
    for state in [*many, *many]:
        assert sizer.size(state) == len(states.text(state).encode())


def test_a_states_json_is_tagged_and_a_part_that_grows_is_measured_again():
    state, sizer = Record((1, []), None), states.StateSizer()
    assert json.loads(states.text(state))["fields"] == {"a": {"@tuple": [1, []]}, "b": None}
    before = sizer.size(state)
    state.a[1].append(100)
    assert sizer.size(state) == before + 3
    for unfit in ({"@tuple": 1}, [len], iter(())):
        with pytest.raises(TypeError):
            sizer.size(unfit)


def test_a_cached_property_is_no_part_of_a_state_and_a_deque_or_a_subclass_is():
    class Cached(Record):
        twice = functools.cached_property(lambda self: self.a * 2)

    state, sizer = Cached("x" * 100, None), states.StateSizer()
    before = states.text(state), sizer.size(state)
    assert len(state.twice) == 200
    assert (states.text(state), sizer.size(state)) == before
    assert states.text([collections.deque([1]), type("Word", (str,), {})("abc")]) == '[[1],"abc"]'
