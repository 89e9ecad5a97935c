import numpy as np
import pytest

from harness import InputError, InvalidAction
from harness.store.verify import verify
from support import controller, writes

spaces = pytest.importorskip("gymnasium.spaces", reason="run `make install-gymnasium`")


def test_the_default_environment_is_balanced_and_its_source_is_hidden(lab):
    run = lab.run(None, "problem=gymnasium", "controller.n_videos=1")
    assert (run.name, run.summary()["solved"], run.summary()["mean_return"]) == ("CartPole-v1", 4, 500)
    assert run.summary()["held_out"]
    assert (run.task / "final/videos/episode_0.gif").exists()
    assert verify(run.path).failures == verify(run.path).not_checked == []
    assert (
        "cannot import name 'make'"
        in lab.run("python -c 'from gymnasium import make'", "problem=gymnasium").outputs()[0]
    )


def test_continuous_actions_and_a_return_that_counts_as_solved(lab):
    script = writes("solution.py", controller("return [5.0]"))
    run = lab.run(
        script, "problem=gymnasium", "problem.id=Pendulum-v1", "problem.max_steps=20", "problem.solved_return=-120"
    )
    assert [row["steps"] for row in run.rows()] == [20] * 4
    assert run.outcomes() == ["solved" if row["return"] >= -120 else "unsolved" for row in run.rows()]
    assert len(set(run.outcomes())) == 2
    assert verify(run.path).failures == []


def test_seeds_that_give_one_start_are_not_called_held_out(lab):
    script = writes("solution.py", controller("return {'plan': [1, 1, 2, 1, 2, 2]}"))
    run = lab.run(script, "problem=gymnasium", "problem.tasks=[FrozenLake-v1]", "+problem.kwargs.is_slippery=false")
    assert [run.summary()[name] for name in ("episodes", "solved", "held_out")] == [1, 1, False]


def test_an_episode_that_is_cut_short_does_not_reach_a_threshold_by_default(lab):
    run = lab.run("true", "problem=gymnasium", "problem.id=MountainCar-v0", "controller.max_moves=5")
    assert run.outcomes() == ["unsolved"] * 4


@pytest.mark.parametrize(
    "override",
    [
        "problem.id=CartPol-v1",
        "problem.id='nowhere:Game-v0'",
        "+problem.kwargs.colour=1",
        "+problem.kwargs.max_episode_steps=0",
    ],
)
def test_an_environment_that_cannot_be_made_is_named(lab, override):
    with pytest.raises(InputError, match="Gymnasium can't make"):
        lab.settings("problem=gymnasium", override)


def test_actions_of_nested_spaces_are_converted_and_checked():
    from problems.gymnasium.conversion import to_action

    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(-1, 1, (2,))]), b=spaces.MultiBinary(2))
    action = to_action(space, {"a": [3, [0.5, 7]], "b": [0, 1]})
    assert (action["a"][0], action["a"][1].tolist(), action["a"][1].dtype) == (3, [0.5, 1], np.float32)
    for a, b in [([0, [0, 0]], [0, 1]), ([True, [0, 0]], [0, 1]), ([1, [0]], [0, 1]), ([1, [0, 0]], [0, 257]), (1, 1)]:
        with pytest.raises(InvalidAction):
            to_action(space, {"a": a, "b": b})


@pytest.fixture
def odd_environment(monkeypatch):
    import gymnasium

    def register(look=lambda env: env.np_random.random(), reward=0.0, actions=None):
        class Odd(gymnasium.Env):
            observation_space, action_space = spaces.Box(0, 1, ()), actions or spaces.Discrete(2)

            def reset(self, seed=None, options=None):
                super().reset(seed=seed)
                return look(self), {}

            def step(self, action):
                return 0.0, reward, True, False, {}

        monkeypatch.setitem(gymnasium.registry, "Odd-v0", gymnasium.envs.registration.EnvSpec("Odd-v0", Odd))
        return "problem=gymnasium", "problem.id=Odd-v0"

    return register


@pytest.mark.parametrize(
    ("oddity", "said"),
    [
        ({"look": lambda env: np.random.random()}, "does not begin in the same way each time"),
        ({"look": lambda env: object()}, "can't be played: Object of type object is not JSON"),
        ({"look": lambda env: 1 / 0}, "can't be played: division by zero"),
        ({"actions": spaces.Sequence(spaces.Discrete(2))}, "can't be played: .* is not an action"),
    ],
)
def test_an_environment_that_could_give_no_score_is_refused_before_the_run(lab, odd_environment, oddity, said):
    assert lab.settings(*odd_environment()).problem.tasks == ["Odd-v0"]
    with pytest.raises(InputError, match=said):
        lab.settings(*odd_environment(**oddity))


def test_a_reward_that_is_no_number_gives_no_score(lab, odd_environment):
    run = lab.run("true", *odd_environment(reward=float("nan")), state="incomplete")
    assert "Odd-v0 gave the reward nan" in run.task_record["error"]
    assert run.task_record["scores"] == {}


def test_a_box_of_booleans_takes_its_own_examples():
    from problems.gymnasium.conversion import available_actions, to_action

    space = spaces.Box(0, 1, (2,), np.bool_)
    examples = available_actions(space)
    assert [to_action(space, action).tolist() for action in examples] == examples
