import json
import signal
from contextlib import closing, contextmanager
from itertools import takewhile

import pytest

import harness
from harness import plugins
from support import generated_levels, level_text

env_checker = pytest.importorskip("gymnasium.utils.env_checker", reason="run `make install-gymnasium`")


@contextmanager
def served(lab, *overrides):
    with lab.start("serve", "--port", "0", "--json", *overrides, wrapper=["env", "--default-signal"]) as server:
        try:
            yield json.loads("".join(takewhile("}\n".__ne__, server.stdout)) + "}")
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.mark.parametrize("name", plugins.names("problem"))
@pytest.mark.exhaustive
def test_the_client_passes_gymnasiums_own_check(lab, name):
    if lack := plugins.missing_extra(plugins.load("problem", name).extra):
        pytest.skip(f"{name} {lack}")
    task = lab.settings(f"problem={name}").problem.tasks[0]
    with (
        served(lab, f"problem={name}", f"problem.tasks=['{task}']") as at,
        closing(harness.connect(at["url"], at["token"])) as env,
    ):
        env_checker.check_env(env, skip_render_check=True)
        assert env.observation_space.contains(env.reset(seed=1)[0])
        with closing(harness.connect(at["url"], at["token"], num_envs=3)) as envs:
            frames, infos = envs.reset(seed=1)
            assert envs.observation_space.contains(frames)
            if envs.single_action_space.shape == ():  # A game need not offer every action of its space.
                actions = [available[0] for available in infos["available_actions"]]
            else:
                actions = envs.action_space.sample()
            frames, rewards, *_ = envs.step(actions)
            assert envs.observation_space.contains(frames)
            assert rewards.shape == (3,)


def test_only_training_starts_are_served_and_the_limit_truncates(lab):
    data = lab.write("levels.txt", level_text(generated_levels(60)))
    overrides = [f"problem.data='{data}'", "limits.max_actions_per_episode=2"]
    with served(lab, *overrides) as at, closing(harness.connect(at["url"], at["token"])) as env:
        assert (env.observation_space.shape, env.action_space.n) == ((10, 10), 4)
        seen = {env.reset(seed=seed)[0].tobytes() for seed in range(400)}
        assert [env.step(0)[2:4] for _ in range(2)] == [(False, False), (False, True)]
        with pytest.raises(harness.InputError, match="token"):
            harness.connect(at["url"], "wrong")
        assert "--port" in lab.cli("serve", "--port", at["url"].rpartition(":")[2], status=2).stderr
    assert (
        len(seen)
        == lab.json("score", lab.write("s.py", ""), *overrides, "controller.split=train")["tasks"]["file"]["final"][
            "episodes"
        ]
        < 60
    )


@pytest.mark.slow
def test_the_client_has_the_bounds_of_the_frames(lab):
    with served(lab, "problem=maze") as at, closing(harness.connect(at["url"], at["token"])) as env:
        assert (env.observation_space.low.max(), env.observation_space.high.max()) == (0, 11)
        assert env.observation_space.contains(env.reset(seed=1)[0])
