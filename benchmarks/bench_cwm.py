"""Validating a world model in its sandbox, beside a bare loop over the same model and the same steps."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Figure, in_child, playfield
from harness import python_files, shell_writing
from harness.store.events import read_events
from problems import boxoban
from protocols.vanilla.experience import Experience

WORLD = Path(boxoban.__file__).parent / "world"
SIZES, ROUNDS, STEPS_AN_EPISODE = (25_000, 50_000, 100_000), 3, 120
COMMAND = "python framework/commands.py"
AT_RANDOM = '''"""Plays at random."""
import random
class get_controller:
    def act(self, state): return random.randrange(4)
'''
# One connection, and no new Python for each of the 800 calls that play the steps.
PLAY = """python - <<'END'
from framework import data_api
from framework.connection import request
while data_api.summary()["n_total_transitions"] < %d:
    request("POST", "/v1/commands/RunController")
END"""


def bare_loop(store: Path, wanted: int) -> tuple[float, int]:
    """Step, render and compare, with the observations in memory already. Its seconds, and its steps."""
    sys.path.insert(0, str(WORLD))
    sys.dont_write_bytecode = True
    from world_model.model_initial_state import get_initial_state
    from world_model.model_render import render
    from world_model.model_transition import step

    experience, episodes, steps = Experience.open(store), [], 0
    for episode in experience.episodes():
        if steps < wanted:
            later = [experience.observation(one[4]) for one in experience.steps(episode.id)]
            episodes.append((experience.observation(episode.first), experience.actions(episode.id), later))
            steps += episode.n_steps
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for first, actions, later in episodes:
            state = get_initial_state(first)
            assert render(state) == first
            for action, observed in zip(actions, later, strict=True):
                state = step(state, action)
                assert render(state) == observed
        times.append(time.perf_counter() - began)
    return median(times), steps


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    update = f"{COMMAND} UpdateCodeWorldModel"
    calls = [shell_writing({**python_files(WORLD), "controller.py": AT_RANDOM}), update]
    for size in SIZES:
        calls += [PLAY % size, *[update] * ROUNDS]
    (folder / "script.sh").write_text("\n# %%\n".join(calls))
    settings = ["protocol=cwm", "protocol.one_command_per_tool_call=false", "controller.n_episodes=1"]
    result, _ = playfield(folder, "run", f"agent.script={os.fspath(folder / 'script.sh')}", *settings)
    task = Path(result["run"], "generated")
    events = [one for one in read_events(task / "events.jsonl") if one.get("name") == "UpdateCodeWorldModel"][2:]
    assert all(one["reply"]["status"] == "Accepted" for one in events[1::2])
    seconds = [ended["time"] - began["time"] for began, ended in zip(events[::2], events[1::2], strict=True)]
    costs = []
    for number, size in enumerate(SIZES):
        ours = median(seconds[number * ROUNDS : (number + 1) * ROUNDS])
        bare, steps = in_child(bare_loop, task / "protocol/experience.sqlite3", size)
        costs.append(ours / steps)
        target = ("at most 3 times", ours <= 3 * bare) if size == SIZES[-1] else ()
        yield Figure(
            f"validating {steps:,} transitions", f"{ours:.2f} s; bare {bare:.2f} s; {ours / bare:.2f} times", *target
        )
    growth = costs[-1] / costs[0]
    yield Figure("time a transition, most against fewest", f"{growth:.2f} times", "at most 1.25", growth <= 1.25)
