"""Plays a few random steps of one training episode: `python code_library/interactive_script_example.py`."""

import random

from framework.make_env import make_env

if __name__ == "__main__":
    with make_env(seed=0) as env:
        obs = env.current()
        print("frame:", obs.frame)
        choose = random.Random(0).choice
        while not obs.is_done and env.action_count < 5:
            action = choose(obs.available_actions)
            obs = env.step(action)
            print(f"action {action}: reward {obs.reward}, done {obs.is_done}, info {obs.info}")
