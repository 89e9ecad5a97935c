import hashlib
import json
import math
import os
import re
import subprocess
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from importlib.util import find_spec
from itertools import islice
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from harness import InputError, InvalidAction
from harness.splits.key import Key
from harness.splits.splits import Splits
from playfield.problems.ogbench import OGBench, example
from playfield.problems.ogbench.problem import OGBenchSettings
from playfield.problems.ogbench.tasks import TASKS, read_state
from support import KEY, Outcome

needs_extra = pytest.mark.skipif(not find_spec("ogbench"), reason="needs the extra: pip install '.[ogbench]'")
every_task = pytest.mark.parametrize(
    "task", [pytest.param(name, marks=() if name == "cube_double" else pytest.mark.slow) for name in TASKS]
)


def make(task="cube_double", **settings):
    return OGBench(OGBenchSettings(name="ogbench", **settings), task)


def splits():
    return Splits(make(), Key(KEY))


def example_steps(game, limit):
    """Yield each action of the example controller, with its result."""
    controller = example.get_controller()
    for _ in range(limit):
        frame, _, info = game.observe()
        action = controller.act(SimpleNamespace(frame=frame, info=info))
        result = game.step(action)
        yield action, result
        if result[1]:
            return


def package_environment(task):
    """A new environment of the package's own, untouched but for an action space that can be seeded."""
    import gymnasium

    import playfield.problems.ogbench.game  # noqa: F401  (Registers the package's names.)

    with warnings.catch_warnings(action="ignore"):
        environment = gymnasium.make(f"{task.replace('_', '-')}-v0")
        space = environment.unwrapped.action_space
    environment.unwrapped.__class__ = type("Seedable", (type(environment.unwrapped),), {"action_space": space})
    return environment, space


@pytest.mark.slow
def test_importing_the_problem_and_drawing_starts_load_no_simulator():
    code = (
        "import random, sys; from playfield.problems.ogbench import OGBench\n"
        "problem = OGBench(OGBench.resolve(OGBench.settings_class(name='ogbench')), 'scene')\n"
        "problem.identity(problem.source().draw(random.Random(0), lambda _: True)); problem.describe_rules()\n"
        "print({'mujoco', 'ogbench', 'gymnasium'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_default_task_and_an_unknown_one():
    assert OGBench.resolve(OGBenchSettings(name="ogbench")).tasks == ["cube_double"]
    with pytest.raises(InputError, match="Did you mean 'cube_triple'"):
        OGBench.resolve(OGBenchSettings(name="ogbench", tasks=["cube-triple"]))
    assert make(max_steps=7).max_steps == 7


def test_the_generator_is_pinned():
    rng, source = Random(1), make().source()
    assert [source.draw(rng, lambda _: True) for _ in range(3)] == [
        {"goal": 1, "seed": 37820172482283},
        {"goal": 2, "seed": 214983443088632},
        {"goal": 3, "seed": 71795548079613},
    ]


def test_any_five_neighbours_in_a_list_have_one_goal_each():
    made = splits()
    side_by_side = list(islice(zip(made.listed("test"), made.listed("valid"), strict=True), 200))
    for draws in zip(*side_by_side, strict=True):
        goals = [draw.start["goal"] for draw in draws]
        assert all(sorted(goals[first : first + 5]) == [1, 2, 3, 4, 5] for first in range(196))
    assert list(islice(made.listed("test"), 7)) == [test for test, _ in side_by_side[:7]]


def test_training_draws_share_no_seed_with_the_test_list_and_have_every_goal():
    made = splits()
    training = [made.training_start(number).start for number in range(10_000)]
    held_out = {draw.start["seed"] for draw in islice(made.listed("test"), 2000)}
    assert len(held_out) == 2000
    assert not held_out & {start["seed"] for start in training}
    assert all(1850 < count < 2150 for count in Counter(start["goal"] for start in training).values())
    assert json.loads(json.dumps(training)) == training
    assert make().family({"goal": 1, "seed": 5}) == make().family({"goal": 2, "seed": 5})


@needs_extra
@pytest.mark.slow
@pytest.mark.parametrize(("task", "goal"), [("cube_double", 5), ("cube_triple", 3), ("puzzle_3x3", 3), ("scene", 4)])
@pytest.mark.exhaustive_except("cube_double-*", "puzzle_3x3-*")
def test_a_shared_simulator_plays_bit_for_bit_as_a_new_one_of_the_packages(task, goal):
    problem = make(task)
    environment, space = package_environment(task)
    assert problem.max_steps == environment.spec.max_episode_steps
    # Another game, with other locks, buttons and targets, uses the same simulator before the reset and between steps.
    other = example_steps(problem.new_game({"goal": 1 if task == "scene" else 4, "seed": 9}, 0), 1000)
    list(islice(other, 30))
    game = problem.new_game({"goal": goal, "seed": 2**47 + 1}, 0)
    space.seed(2**47 + 1)
    observation, info = environment.reset(seed=2**47 + 1, options={"task_id": goal})
    assert game.observe()[::2] == (observation.tolist(), {"goal": info["goal"].tolist()})
    assert game.metrics()["share_in_place"] < 1
    for action, result in example_steps(game, problem.max_steps):
        observation, reward, over, _, info = environment.step(action)
        assert game.observe()[0] == observation.tolist()
        assert result == (reward, over, info["success"])
        next(other, None)
        assert game.metrics() == {"share_in_place": np.hstack(environment.unwrapped._compute_successes()).mean()}
        next(other, None)
    assert result == (1.0, True, True)
    assert game.metrics() == {"share_in_place": 1.0}

    # What the description and the views say of the numbers is what the simulator knows.
    state = read_state(TASKS[task], observation)
    assert [*state.gripper.position, state.gripper.yaw, state.grip] == pytest.approx(
        np.concatenate([info[f"proprio/{name}"] for name in ("effector_pos", "effector_yaw", "gripper_opening")])
    )
    for number, cube in enumerate(state.cubes):
        assert cube.position == pytest.approx(info[f"privileged/block_{number}_pos"])
        assert cube.yaw == pytest.approx(info[f"privileged/block_{number}_yaw"][0])
    assert state.buttons == list(info.get("button_states", []))
    assert state.slides == pytest.approx({name: info[f"privileged/{name}_pos"][0] for name in state.slides})
    package = environment.unwrapped
    for number, top in enumerate(TASKS[task].buttons):
        assert top == pytest.approx(package.data.site(f"btntop_{number}").xpos, abs=0.005)
    rules = problem.describe_rules()
    assert int(re.findall(r"`\d+:(\d+)`", rules)[-1]) == len(observation)
    assert "a move of {:g}, a turn of {:g}".format(*package.action_high[2:4]) in rules
    assert "x {:g} to {:g}, y {:g} to {:g}, z {:g} to {:g}".format(*package._workspace_bounds.T.ravel()) in rules
    assert f"lasts {package.control_timestep():g} s" in rules


@needs_extra
@pytest.mark.slow
def test_starts_goals_and_steps_repeat_in_another_process():
    code = (
        "import hashlib, json; from playfield.problems.ogbench import OGBench\n"
        "problem = OGBench(OGBench.settings_class(name='ogbench'), 'scene')\n"
        "game = problem.new_game({'goal': 3, 'seed': 77}, 0)\n"
        "for _ in range(20): game.step([0.1, -0.3, -1, 0.2, 1])\n"
        "print(hashlib.sha256(json.dumps([game.observe(), problem.engine_versions()]).encode()).hexdigest())"
    )
    environment = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    elsewhere = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    game = make("scene").new_game({"goal": 3, "seed": 77}, noise_seed=1)
    for _ in range(20):
        game.step([0.1, -0.3, -1, 0.2, 1])
    here = hashlib.sha256(json.dumps([game.observe(), make("scene").engine_versions()]).encode()).hexdigest()
    assert (elsewhere.stdout, elsewhere.stderr) == (here + "\n", "")


@needs_extra
def test_many_games_on_two_threads_agree_and_need_at_most_two_simulators():
    from playfield.problems.ogbench.game import _idle

    def play(game):
        for _ in range(3):
            game.step([1, -1, -1, 0.5, 1])
        return game.observe()

    games = [make().new_game({"goal": 2, "seed": number % 2}, 0) for number in range(32)]
    with ThreadPoolExecutor(2) as threads:
        ends = list(threads.map(play, games))
    assert ends == ends[:2] * 16
    assert ends[0] != ends[1]
    assert len(_idle["cube_double"]) <= 2


@needs_extra
@pytest.mark.parametrize(
    "action",
    [
        None,
        0,
        "00000",
        [],
        [0] * 4,
        [0] * 6,
        {"x": 0},
        [[0]] * 5,
        *([0, 0, bad, 0, 0] for bad in (True, "1", None, math.nan, math.inf)),
    ],
)
def test_a_bad_action_changes_nothing(action):
    game = make().new_game({"goal": 1, "seed": 0}, 0)
    before = game.observe()
    with pytest.raises(InvalidAction, match="list of 5"):
        game.step(action)
    assert game.observe() == before


@needs_extra
def test_large_numbers_move_the_arm_no_faster():
    games = [make().new_game({"goal": 1, "seed": 0}, 0) for _ in range(3)]
    for game, action in zip(
        games, [[10**400, -1e300, 2, -1.5, 7], [1, -1, 1, -1, 1], [1, -1, 1, -0.9, 1]], strict=True
    ):
        game.step(action)
    assert games[0].observe() == games[1].observe() != games[2].observe()


@needs_extra
@every_task
def test_observations_are_plain_and_the_views_follow_them(task):
    game = make(task).new_game({"goal": 5, "seed": 3}, 0)
    frame, actions, info = game.observe()
    assert list(info) == ["goal"]
    assert {type(value) for value in frame + info["goal"]} == {float}
    text, picture = game.text(), game.picture()
    assert {game.step(action) for action in actions} == {(0.0, False, False)}
    assert game.observe()[2] == info
    game.step([0, 1, 0, 0, 0])
    assert game.text() != text
    assert game.picture().tobytes() != picture.tobytes()
    assert (game.picture().size, picture.size, picture.mode) == ((400, 437), (400, 437), "RGB")
    assert not re.search("cube|button|drawer|arm|gripper", make(task).describe_interface())


@needs_extra
def test_the_text_names_the_goal():
    assert make().new_game({"goal": 5, "seed": 3}, 0).text().splitlines() == [
        "gripper: x 0.402 y -0.015 z 0.224, yaw 1.47, 0% shut",
        "cube 0: x 0.417 y 0.198 z 0.020, yaw -3.04 (goal: x 0.425 y 0.000 z 0.060)",
        "cube 1: x 0.424 y -0.198 z 0.020, yaw -1.65 (goal: x 0.425 y 0.000 z 0.020)",
    ]


@needs_extra
def test_the_engine_is_recorded():
    versions = make().engine_versions()
    assert re.fullmatch("[0-9a-f]{16}", versions.pop("arithmetic"))
    assert versions == {name: metadata.version(name) for name in ("mujoco", "ogbench")}


@needs_extra
@pytest.mark.exhaustive
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("goal", range(1, 6))
def test_the_example_reaches_every_goal(task, goal):
    problem = make(task)
    *_, (_, result) = example_steps(problem.new_game({"goal": goal, "seed": goal}, 0), problem.max_steps)
    assert result == (1.0, True, True)


@needs_extra
@pytest.mark.slow
def test_a_sandboxed_run_of_the_example_verifies_and_collects_nothing(lab):
    cache = {"XDG_CACHE_HOME": str(lab.folder / "cache")}
    sizes = [
        "controller.n_episodes=5",
        "controller.n_valid_episodes=1",
        "controller.n_videos=0",
        "controller.workers=1",
    ]
    run = Outcome(lab.json("run", "problem=ogbench", *sizes, **cache)["run"])
    assert (run.name, run.outcomes(), run.summary()["held_out"]) == ("cube_double", ["solved"] * 5, True)
    assert sorted(row["difficulty"] for row in run.rows()) == [f"goal {goal}" for goal in range(1, 6)]
    lab.cli("verify", run.path, "--strict", **cache)
    assert not list(lab.folder.rglob("*.npz"))


@needs_extra
@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.exhaustive_except("scene")
def test_the_goal_features_are_the_packages_oracle_representation(task):
    environment, _ = package_environment(task)
    observation, _ = environment.reset(seed=0)

    assert observation[make(task).goal_features()] == pytest.approx(environment.unwrapped.compute_oracle_observation())
