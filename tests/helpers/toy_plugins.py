"""Installed by the tests as a third party's package: a trainer without JAX, and a problem with a known optimum."""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import harness
from harness.sandbox import mounts

CONF = Path(__file__).parent / "conf"
STRIDE, NEAR = 0.25, 0.15
LAMPS = np.array([-0.7, 0, 0.7])

if "DEVICES" in os.environ:
    mounts.DEVICE_FOLDER = Path(os.environ["DEVICES"])


class Walk(harness.Game):
    def __init__(self, start):
        self.place, self.goal = start

    def observe(self):
        return self.place, [[0.0, 0.0]], {"goal": self.goal}

    def step(self, action):
        self.place = np.clip(self.place + STRIDE * np.clip(action, -1, 1), -1, 1).tolist()
        arrived = bool(np.abs(np.subtract(self.place, self.goal)).max() <= NEAR)
        return float(arrived), arrived, arrived

    def text(self):
        return str(self.place)

    def picture(self):
        raise NotImplementedError


class Plane(harness.Problem):
    """A point must reach a goal. The recorded play is a random walk, so copying it gets nowhere."""

    max_steps = 12

    @classmethod
    def resolve(cls, settings):
        return settings.model_copy(update={"tasks": ["walk"]})

    def source(self):
        def draw(rng, wanted):
            start = [[round(1.8 * rng.random() - 0.9, 3) for _ in "xy"] for _ in "ab"]
            return start if self.optimal_steps(start) >= 3 else None

        return harness.Generated(draw)

    def optimal_steps(self, start):
        return math.ceil((np.abs(np.subtract(*start)).max() - NEAR) / STRIDE - 1e-9)

    def new_game(self, start, noise_seed):
        return Walk(start)

    def identity(self, start):
        return repr(start).encode()

    def action_space(self):
        return harness.Box([-1.0, -1.0], [1.0, 1.0])

    def play_data(self):
        rng = np.random.default_rng(int(os.environ.get("PLAY_SEED", 0)))
        actions, places = rng.uniform(-1, 1, (100, 200, 2)), [rng.uniform(-1, 1, (100, 2))]
        for step in range(199):
            places.append(np.clip(places[-1] + STRIDE * actions[:, step], -1, 1))
        return {
            "observations": np.stack(places, 1).reshape(-1, 2),
            "actions": actions.reshape(-1, 2),
            "terminals": np.arange(100 * 200) % 200 == 199,
        }

    def describe_interface(self):
        return "A point."

    def describe_rules(self):
        return "Reach the goal."


class Switching(Walk):
    """A hand that reaches the top flips the lamp above it, and falls back."""

    def step(self, action):
        x, y = self.place[:2] + STRIDE * np.clip(action, -1, 1)
        lamps = np.array(self.place[2:])
        if y > 0.8:
            lamps[np.abs(LAMPS - x).argmin()] *= -1
        self.place = [float(x), float(y * (y <= 0.8)), *lamps.tolist()]
        solved = self.place[2:] == self.goal[2:]
        return float(solved), solved, solved


class Lamps(Plane):
    """Two or three lamps must be flipped. The recorded play flips them at random."""

    max_steps = 36

    def source(self):
        def draw(rng, wanted):
            start = [[round(rng.random() - 0.5, 3), 0.0, *rng.choices((-1.0, 1.0), k=3)] for _ in "ab"]
            return start if np.not_equal(*start)[2:].sum() >= 2 else None

        return harness.Generated(draw)

    def optimal_steps(self, start):
        return None

    def new_game(self, start, noise_seed):
        return Switching(start)

    def goal_features(self):
        return [2, 3, 4]

    def play_data(self):
        rng, game, rows, lamp = np.random.default_rng(0), Switching([[0.0, 0.0, 1.0, 1.0, 1.0]] * 2), [], 0
        for _ in range(4000):
            before = game.place
            action = np.clip([(LAMPS[lamp] - before[0]) / STRIDE, 0.4] + rng.normal(0, 0.1, 2), -1, 1)
            game.step(action)
            rows.append((before, action))
            lamp = lamp if game.place[2:] == before[2:] else rng.integers(3)
        observations, actions = map(np.array, zip(*rows, strict=True))
        return {"observations": observations, "actions": actions, "terminals": np.arange(4000) % 500 == 499}


class CounterSettings(harness.TrainerSettings):
    updates: int = 6
    seconds: float = 0.0


SOLUTION = """
import os
print("alive" if os.path.exists("/proc/{pid}") else "ended")
class Controller:
    def act(self, obs):
        return {{"action": [4 * (goal - place) for place, goal in zip(obs.frame, obs.info["goal"])], "notes": {state}}}
get_controller = Controller
"""


class Counting(harness.Learner):
    """Its state depends on every start that it was given, in order. $MISHAP is code to run in update 3."""

    steps_per_update, actions_per_update = 10, 10

    def __init__(self, job):
        self.job, self.updates, self.state = job, job.settings.updates, {"updates": 0, "sum": 0.0}
        job.record("born", pid=os.getpid(), environment=dict(os.environ))

    def update(self, number):
        values = {}
        if number == 3:
            names = {"os": os, "time": time, "subprocess": subprocess, "sys": sys, "job": self.job, "values": values}
            exec(os.environ.get("MISHAP", ""), names)
        time.sleep(max(self.job.settings.seconds, 0.002))  # The agent's clock counts milliseconds.
        (start,) = self.job.training_starts(1, draw=number)
        self.state = {"updates": self.state["updates"] + 1, "sum": self.state["sum"] / 2 + start[0][0]}
        return {"loss": 1 / (number + 1), "rare": math.nan, **values}

    def save(self, folder):
        (folder / "state.json").write_text(json.dumps(self.state))

    def restore(self, folder):
        self.state = json.loads((folder / "state.json").read_text())

    def export(self, folder):
        (folder / "solution.py").write_text(SOLUTION.format(state=self.state, pid=os.getpid()))


class Counter(harness.Trainer):
    settings_class = CounterSettings
    gpu_counter = "import os; print(os.environ.get('GPUS', 0))"

    def __init__(self, settings, session):
        super().__init__(settings, session)
        record = session.record

        def record_and_leap(kind, /, **fields):
            """Lets a test bring the time limit near without waiting for it."""
            if kind == "leap":
                session._task.budget.clock.refund(fields["seconds_left"] - session.left()["seconds"])
            record(kind, **fields)

        session.record = record_and_leap

    @classmethod
    def learner(cls, job):
        time.sleep(float(os.environ.get("SECONDS_TO_START", 0)))
        return Counting(job)
