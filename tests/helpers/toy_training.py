"""Runs trainers on the problem and the agent of `toy_plugins.py`, which are installed as a third party's would be."""

from pathlib import Path

from support import Outcome

ENTRY_POINTS = """
[playfield.configs]
toy_plugins = toy_plugins:CONF
[playfield.problems]
plane = toy_plugins:Plane
lamps = toy_plugins:Lamps
[playfield.agents]
counter = toy_plugins:Counter
"""
COUNTER = """
name: counter
updates: 6
seconds: 0.0
device: auto
devices: null
checkpoint_seconds: 300.0
n_submissions: 1
wandb: null
"""
SMALL = ["controller.n_episodes=4", "controller.n_valid_episodes=2", "controller.n_videos=0", "controller.workers=1"]


class Bench:
    """Runs the command with the toy plugins installed."""

    def __init__(self, lab):
        files = {
            "toy_plugins/__init__.py": Path(__file__).with_name("toy_plugins.py").read_text(),
            "toy_plugins/conf/problem/plane.yaml": "name: plane",
            "toy_plugins/conf/problem/lamps.yaml": "name: lamps",
            "toy_plugins/conf/agent/counter.yaml": COUNTER,
        }
        self.lab, self.path = lab, lab.install("toy_plugins", ENTRY_POINTS, files)

    def start(self, *overrides, **variables):
        return self.lab.start("run", "problem=plane", *SMALL, *overrides, PYTHONPATH=self.path, **variables)

    def run(self, *overrides, **options):
        self.stderr = self.cli("run", "problem=plane", *SMALL, *overrides, **options).stderr
        return self.latest()

    def cli(self, *arguments, **options):
        return self.lab.cli(*arguments, PYTHONPATH=self.path, **options)

    def latest(self):
        latest = self.lab.folder / "experiments/dev/latest"
        return Outcome(latest.resolve()) if (latest / "run.json").exists() else None
