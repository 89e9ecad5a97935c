"""Gymnasium environments as people write them get the right score, or are refused first in one line."""

import itertools
import json
import os
import random
from contextlib import closing
from ctypes.util import find_library
from importlib.util import find_spec

import numpy as np
import pytest

from harness import InputError
from harness.checks.conformance import KEY
from harness.runner.run import score_controller
from harness.splits.splits import Splits
from harness.store.verify import verify
from playfield.problems.gymnasium import Gymnasium
from support import SUBMIT, Outcome, controller, writes

gymnasium = pytest.importorskip("gymnasium", reason="run `make install-gymnasium`")
spaces = gymnasium.spaces
RANDOM = "return random.choice(obs.available_actions)"
BATCH = "act_batch(self, batch)"
CODE = [2, 0, 1, 1, 2, 0, 0, 2, 1, 2, 2, 0, 1, 0, 2, 1]


class Walk(gymnasium.Env):
    """Five steps from a random start. Each test overrides a part of it."""

    observation_space, action_space, length = spaces.Box(0, 1, ()), spaces.Discrete(3), 5

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.played = []
        return self.first(), {}

    def step(self, action):
        self.played.append(action)
        return 0.0, self.reward(), len(self.played) == self.length, False, self.info()

    def first(self):
        return self.np_random.random()

    def reward(self):
        return 1.0

    def info(self):
        return {}


@pytest.fixture
def register(monkeypatch):
    from playfield.problems.gymnasium import survey

    monkeypatch.setattr(survey, "_CPU_SECONDS_TO_CHECK_REPLAY", 0)
    monkeypatch.setattr(survey, "_SEEDS_TO_FIND_A_SECOND_START", 64)
    monkeypatch.setattr(survey, "_STEPS_TO_FIND_A_LIMIT", 1500)
    monkeypatch.setattr(survey, "_STEPS_TO_FIND_NOISE", 300)
    monkeypatch.setattr("harness.splits.splits.PATIENCE", 200)

    def register(**parts):
        spec = gymnasium.envs.registration.EnvSpec("Odd-v0", type("Odd", (Walk,), parts))
        monkeypatch.setitem(gymnasium.registry, "Odd-v0", spec)
        return "Odd-v0"

    return register


def task(env_id, **settings):
    settings = Gymnasium.resolve(Gymnasium.settings_class(name="gymnasium", id=env_id, **settings))
    return Gymnasium(settings, settings.tasks[0])


def start_of(problem):
    return next(Splits(problem, KEY).listed("all")).start


def play(game, actions):
    """Give each step's frame, reward, end and success."""
    steps = []
    with closing(game):
        for action in actions:
            result = game.step(action)
            steps.append((game.observe()[0], *result))
            if result[1]:
                break
    return steps


def score(lab, env_id, body, *overrides, method="act(self, obs)"):
    """Score a controller on held-out starts, and verify the run whole."""
    overrides = ["problem.data=null", f"problem.id='{env_id}'", "controller.n_episodes=6", *overrides]
    run = lab.score(controller(body, method=method), "problem=gymnasium", "controller.split=test", *overrides)
    checked = verify(run.path, trust=True)
    assert checked.failures == checked.not_checked == []
    return run


@pytest.mark.slow
def test_the_best_walk_along_the_cliff_is_one_trial_with_its_return(lab, register):
    summary = score(lab, "CliffWalking-v1", "return {'plan': [0] + [1] * 11 + [2]}").summary()
    figures = ("objective", "score", "episodes", "solved", "solve_rate", "score_interval")
    assert [summary[name] for name in figures] == ["return", -13, 1, None, None, None]


@pytest.mark.slow
def test_a_slippery_lake_is_played_again_under_other_noise(lab, register):
    best = "[0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0][obs.frame]"  # It reaches the goal about 74% of the time.
    run = score(lab, "FrozenLake-v1", f"return [{best} for obs in batch]", "controller.n_episodes=60", method=BATCH)
    assert (run.summary()["episodes"], run.summary()["distinct_starts"]) == (60, 1)
    low, high = run.summary()["score_interval"]
    assert 0.4 < low < 0.74 < high < 1


@pytest.mark.parametrize(
    "env_id",
    [
        "CartPole-v1",
        "MountainCarContinuous-v0",
        pytest.param("Humanoid-v5", marks=pytest.mark.skipif(not find_spec("mujoco"), reason="needs MuJoCo")),
    ],
)
def test_neither_a_threshold_nor_a_last_reward_defines_success(register, env_id):
    problem = task(env_id, max_steps=50)
    assert (problem.defines_success, problem.objective) == (False, "return")
    game = problem.new_game(start_of(problem), 0)
    assert play(game, game.observe()[1][:1] * 50)[-1][2:] == (True, False)


def report_of(played):
    return dict(is_success=True) if played == CODE else {}  # noqa: C408


@pytest.mark.parametrize(
    "info",
    [
        lambda env: {"is_success": env.played == CODE},
        lambda env: {"success": np.float32(env.played == CODE)} if len(env.played) == len(CODE) else {},
        lambda env: {"".join(["is_", "success"]): np.array([env.played == CODE])},
        lambda env: {"success": True} if env.played == CODE else {},
        lambda env: {"success": True} if env.played == CODE[:-1] else {},
        lambda env: report_of(env.played),
    ],
    ids=["always", "at the end", "computed key", "only on success", "only once", "in a helper"],
)
def test_success_is_what_info_says_whenever_it_says_it(register, info):
    problem = task(register(info=info, length=len(CODE)))
    assert problem.objective == "solve_rate"
    assert [play(problem.new_game(start_of(problem), 0), plan)[-1][3] for plan in (CODE, CODE[::-1])] == [True, False]


def test_a_key_that_only_reset_gives_defines_no_success(register):
    env_id = register(reset=lambda env, seed, options: (Walk.reset(env, seed)[0], {"is_success": False}))
    assert not task(env_id).defines_success
    assert task(env_id, solved_return=5.0).defines_success


@pytest.mark.parametrize("mode", ["plain", "goal"])
def test_a_key_in_a_branch_that_an_option_turns_off_defines_no_success(register, mode):
    def init(self, mode):
        self.mode = mode

    def step(self, action):
        *rest, info = Walk.step(self, action)
        if self.mode == "goal" and self.played == CODE:
            info = report_of(self.played)
        return *rest, info

    problem = task(register(__init__=init, step=step), kwargs={"mode": mode})
    assert problem.objective == {"plain": "return", "goal": "solve_rate"}[mode]


def made_with(**makers):
    return {"__init__": lambda env: vars(env).update({name: make() for name, make in makers.items()})}


def one_start(env):
    return 0.5


def hidden_prize(env):
    env.prize = env.np_random.random()
    return 0.5


def own_generator(env):
    env.rng = random.Random(env.np_random_seed)
    return float(env.np_random.integers(2))


CHANCE = {
    "np_random": {"reward": lambda env: env.np_random.random()},
    "random": {"reward": lambda env: random.random(), "first": lambda env: random.random()},
    "numpy.random": {"reward": lambda env: np.random.normal(), "first": lambda env: np.random.random()},
    "a new generator": {"reward": lambda env: np.random.default_rng().random()},
    "its action space": {
        **made_with(action_space=lambda: spaces.Discrete(1000)),
        "reward": lambda env: env.action_space.sample(),
    },
    "an unseeded generator": {**made_with(rng=random.Random), "reward": lambda env: env.rng.random()},
    "a start drawn when made": {
        **made_with(x=np.random.random),
        "first": lambda env: env.x,
        "reward": lambda env: random.random(),
    },
    "hidden when made": {**made_with(x=np.random.random), "first": one_start, "reward": lambda env: env.x},
    "hidden at reset": {"first": hidden_prize, "reward": lambda env: env.prize},
    "a generator of its own": {"first": own_generator, "reward": lambda env: env.rng.random()},
}


@pytest.mark.parametrize("source", CHANCE)
def test_all_chance_follows_the_noise_seed_with_several_games_open(register, source):
    env_id = register(**CHANCE[source])
    problem, outside = task(env_id), (random.getstate(), np.random.get_state()[1].tolist())
    assert problem.is_noisy
    start = start_of(problem)
    alone = [play(task(env_id).new_game(start, noise), [0] * 5) for noise in (1, 2)]
    games = [problem.new_game(start, noise) for noise in (1, 2)]
    together = zip(*[[game.step(0)[0] for game in games] for _ in range(5)], strict=True)

    assert [list(rewards) for rewards in together] == [[step[1] for step in steps] for steps in alone]
    assert alone[0] != alone[1]
    assert (random.getstate(), np.random.get_state()[1].tolist()) == outside


@pytest.mark.parametrize(
    ("env_id", "kwargs", "is_noisy"),
    [
        ("Taxi-v4", {"is_rainy": True}, True),
        ("Blackjack-v1", {}, True),
        ("FrozenLake-v1", {"is_slippery": False}, False),
    ],
)
def test_a_task_is_noisy_only_if_play_is(register, env_id, kwargs, is_noisy):
    assert task(env_id, kwargs=kwargs).is_noisy == is_noisy


def test_only_moving_obstacles_make_minigrid_noisy():
    pytest.importorskip("minigrid")
    from playfield.problems.minigrid import MiniGrid

    tasks = "MiniGrid-Dynamic-Obstacles-5x5-v0", "MiniGrid-Empty-5x5-v0"
    assert [MiniGrid(MiniGrid.settings_class(name="minigrid"), name).is_noisy for name in tasks] == [True, False]


@pytest.mark.slow
def test_a_lake_whose_map_is_drawn_when_it_is_made_verifies(lab, register):
    run = score(lab, "FrozenLake-v1", "return 1", "+problem.kwargs.map_name=null", "+problem.kwargs.is_slippery=false")
    assert len({row["steps"] for row in run.rows()}) > 1


SHARED = itertools.count()


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"first": lambda env: os.urandom(4).hex()}, "does not begin in the same way"),
        ({"first": lambda env: next(env.levels), **made_with(levels=itertools.count)}, "after an earlier episode"),
        ({"reward": lambda env: next(SHARED) * (len(env.played) == 5)}, "does not go on in the same way"),
        ({"reward": lambda env: random.SystemRandom().random()}, "does not go on in the same way"),
        ({"first": lambda env: object()}, "its observation is not plain data"),
        ({"first": lambda env: 1 / 0}, r"can't be reset .*: division by zero \(ZeroDivisionError at test_scores"),
        ({"reward": lambda env: np.ones(2)}, r"its reward has the shape \(2,\)"),
        ({"reward": lambda env: np.nan}, "it gave the reward nan"),
        ({"action_space": spaces.Space()}, "samples of its action space"),
        ({"__init__": lambda env: exec("assert 0")}, r"can't make Odd-v0: .*AssertionError at <string>:1"),
    ],
)
def test_an_environment_that_could_give_no_sound_score_is_refused_first(register, parts, said):
    with pytest.raises(InputError, match=said) as raised:
        task(register(**parts))
    assert "\n" not in str(raised.value)


@pytest.mark.slow
def test_an_environment_that_goes_by_the_order_of_a_set_is_refused(lab, register, monkeypatch):
    source = """
        import gymnasium
        class Words(gymnasium.Env):
            observation_space, action_space = gymnasium.spaces.Text(1), gymnasium.spaces.Discrete(2)
            def reset(self, seed=None, options=None):
                return "a", {}
            def step(self, action):
                return "".join(set("abcdefghijklm")), 1.0, True, False, {}
        gymnasium.register("Words-v0", Words)
    """
    monkeypatch.syspath_prepend(lab.write("words/unsorted_words.py", source).parent)
    with pytest.raises(InputError, match="goes differently in another process"):
        task("unsorted_words:Words-v0")


def test_a_failed_assertion_is_quoted(register, tmp_path, monkeypatch):
    (tmp_path / "strict.py").write_text("def check(env, size=0):\n    assert size > 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"`assert size > 3` failed \(AssertionError at strict.py:2\)"):
        task(register(__init__=__import__("strict").check))


def test_an_environment_that_raises_for_some_moves_is_not_refused(register):
    problem = task(register(reward=lambda env: 1 / (env.played[-1] != 2)))
    assert sum(step[1] for step in play(problem.new_game(start_of(problem), 0), [0] * 5)) == 5


def test_an_environment_that_truncates_itself_late_is_played_to_its_end(register):
    def step(env, action):
        return 0.0, 1.0, False, Walk.step(env, action)[2], {}

    assert task(register(length=1200, step=step)).max_steps == 1200


@pytest.mark.slow
def test_seeds_whose_reset_raises_are_left_out_and_a_reward_may_be_an_array(lab, register, capsys):
    def first(env):
        if (look := env.np_random.random()) < 0.7:
            raise RuntimeError("no room for the agent")
        return look

    summary = score(lab, register(first=first, reward=lambda env: np.array([0.5])), "return 0").summary()
    assert (summary["episodes"], summary["score"]) == (6, 2.5)
    assert "Such seeds are left out" in capsys.readouterr().err


@pytest.mark.slow
def test_an_environment_of_jax_arrays_is_played(register):
    pytest.importorskip("jax")
    problem = task("phys2d/Pendulum-v0", max_steps=3)
    steps = play(problem.new_game(start_of(problem), 0), [[0.5]] * 3)
    assert json.loads(json.dumps(steps)) == [[*step] for step in steps]
    assert [len(frame) for frame, *_ in steps] == [3] * 3


@pytest.mark.slow
def test_what_an_environment_prints_does_not_spoil_json(lab):
    source = """
        import ctypes, os, gymnasium
        print("imported")
        class Loud(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(2)
            def reset(self, seed=None, options=None):
                return 0, {}
            def step(self, action):
                print("stepped"), os.write(1, b"written"), ctypes.CDLL(None).puts(b"from C")
                return 0, 1.0, True, False, {}
        gymnasium.register("Loud-v0", Loud)
    """
    path = lab.install("loud", "", {"loud.py": source})
    solution = lab.write("solution.py", controller("return 0"))
    result = lab.json("score", solution, "problem=gymnasium", "problem.id='loud:Loud-v0'", PYTHONPATH=path)
    assert result["tasks"]["Loud-v0"]["final"]["score"] == 1


@pytest.mark.slow
def test_an_agent_has_the_library_without_its_environments_and_sees_starts_as_frames(lab):
    library = os.path.dirname(gymnasium.__file__)
    script = f"""
        python -c 'import gymnasium as g; print(g.spaces.Discrete(2), g.wrappers.TimeLimit.__name__)'
        find {library}/envs -mindepth 2 -type f -not -path '{library}/envs/__pycache__/*' | wc -l
    """
    run = lab.run(f"{script}\n{writes('solution.py', controller('return 0'))}{SUBMIT}", "problem=gymnasium")
    assert run.outputs()[0].startswith("Discrete(2) TimeLimit\n0\n")
    start = run.events("command_result")[0]["reply"]["errors"][0]["start"]
    assert [type(number) for number in start] == [float] * 4


@pytest.mark.exhaustive
def test_a_stable_baselines3_policy_plays_as_it_does_outside(lab):
    sb3 = pytest.importorskip("stable_baselines3", reason="needs the dev-torch extra")
    model = sb3.PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    (lab.folder / "policy").mkdir()
    model.save(lab.folder / "policy/model.zip")
    top = "from stable_baselines3 import PPO\nMODEL = PPO.load(os.path.join(os.path.dirname(__file__), 'model.zip'))"
    lab.write("policy/solution.py", controller("return MODEL.predict(obs.frame, deterministic=True)[0]", top))
    run = lab.score(lab.folder / "policy", "problem=gymnasium", "problem.data=null", "controller.n_episodes=2")

    for row in run.rows():
        env = gymnasium.make("CartPole-v1")
        obs, steps, done = env.reset(seed=row["start"]["seed"])[0], 0, False
        while not done:
            obs, _, terminated, truncated, _ = env.step(model.predict(obs, deterministic=True)[0])
            steps, done = steps + 1, terminated or truncated
        assert ("error" in row, row["return"]) == (False, steps)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.skipif(not (find_spec("mujoco") and find_library("EGL")), reason="needs MuJoCo and EGL")
def test_mujoco_is_drawn_without_a_display(lab):
    from PIL import Image

    overrides = ["problem=gymnasium", "problem.id=Reacher-v5", "problem.max_steps=2", "controller.n_episodes=2"]
    result = lab.json("score", lab.write("solution.py", controller(RANDOM)), *overrides, DISPLAY=None, MUJOCO_GL=None)
    for index in (0, 1):
        with Image.open(Outcome(lab.folder / result["run"]).task / f"final/videos/episode_{index}.gif") as video:
            assert video.size == (480, 480)
            assert len(video.getcolors()) > 20


def test_a_start_that_no_seed_can_change_takes_few_resets_to_score(register, lab, monkeypatch):
    monkeypatch.setattr("playfield.problems.gymnasium.survey._SEEDS_TO_FIND_A_SECOND_START", 1000)
    resets = []
    env_id = register(first=lambda env: resets.append(1) or 0.0, length=500)
    result = score_controller(
        lab.write("s.py", controller("return 0")), lab.settings("problem=gymnasium", f"problem.id={env_id}")
    )
    summary = Outcome(result["run"]).summary()
    assert (summary["episodes"], summary["held_out"]) == (1, False)
    assert len(resets) < 150


def reset_by_the_seed_itself(self, seed=None, options=None):
    gymnasium.Env.reset(self, seed=seed)
    self.played = []
    return float(seed % 500 == 499), {}


@pytest.mark.parametrize(
    "parts",
    [
        {"first": lambda env: float(env.np_random.random() < 0.004)},
        {"first": lambda env: float(random.random() < 0.004)},
        {"first": lambda env: float(np.random.random() < 0.004)},
        {"first": lambda env: float(np.random.default_rng().random() < 0.004)},
        {"reset": reset_by_the_seed_itself},
    ],
)
def test_a_rare_second_start_is_found_wherever_its_chance_comes_from(register, monkeypatch, parts):
    monkeypatch.setattr("playfield.problems.gymnasium.survey._SEEDS_TO_FIND_A_SECOND_START", 1000)
    survey = task(register(**parts))._survey
    assert not survey._ignores_seed(0)
    assert survey.only_start is None
