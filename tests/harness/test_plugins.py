"""A third party's problem, protocol, feature and agent, which use nothing but the public names."""

import subprocess
import sys

import pytest

from support import Outcome

ENTRY_POINTS = """
[playfield.configs]
guests = guests:CONF
[playfield.problems]
dial = guests:Dial
heavy = guests_missing:Heavy [heavy]
[playfield.agents]
flaky = guests:Flaky
[playfield.features]
hints = guests:Hints
"""
SOURCE = '''
from pathlib import Path
from random import Random
import harness

CONF = Path(__file__).parent / "conf"

class Game(harness.Game):
    """Continuous actions, and noise."""
    def __init__(self, start, noise_seed): self.angle, self.noise = start, Random(noise_seed)
    def observe(self): return self.angle, {"low": -1, "high": 1}, {}
    def step(self, action):
        if action == "break": raise RuntimeError("a bug in the rules")
        if type(action) is not list: raise harness.InvalidAction("Give a list.")
        self.angle += action[0] + self.noise.uniform(-0.2, 0.2)
        return -abs(self.angle), abs(self.angle) < 0.1, abs(self.angle) < 0.1
    def text(self): return str(self.angle)
    def picture(self): raise OSError("no screen")

class Dial(harness.Problem):
    max_steps = 50
    hidden_packages = ["dial_engine"]
    @classmethod
    def resolve(cls, settings): return settings.model_copy(update={"tasks": ["turn"]})
    def source(self): return harness.Generated(lambda rng, wanted: round(1 + rng.random(), 3))
    def new_game(self, start, noise_seed): return Game(start, noise_seed)
    def identity(self, start): return repr(start).encode()
    def describe_interface(self): return "A number."
    def describe_rules(self): return "Reach zero."

class FlakySettings(harness.PluginSettings):
    failures: int = 0

class Flaky(harness.Agent):
    settings_class = FlakySettings
    attempts = 0
    def turn(self, message):
        self.attempts += 1
        if self.attempts <= self.settings.failures: raise harness.ProviderError("overloaded")
        streamed = []
        self.session.launch(["cat"], stdin=message.encode(), on_stdout=streamed.append)
        self.session.record("echo", text=b"".join(streamed).decode())
        self.session.shell("cat hint.txt; python framework/control.py Hint")
        return False

class Hints(harness.Feature):
    def files(self): return {"hint.txt": "Turn left."}
    def commands(self): return {"Hint": lambda arguments: {"hint": "Further."}}
'''
FILES = {
    "guests/__init__.py": SOURCE,
    "guests/conf/problem/dial.yaml": "name: dial",
    "guests/conf/problem/heavy.yaml": "name: heavy",
    "guests/conf/agent/flaky.yaml": "name: flaky\nfailures: 0",
    "guests/conf/features/hints.yaml": "hints: {}",
    "dial_engine.py": "SECRET = 1",
    "harmless.py": "VALUE = 1",
}


@pytest.fixture
def site(lab):
    return {"PYTHONPATH": lab.install("guests", ENTRY_POINTS, FILES)}


def solution(lab, answer):
    return lab.write(
        "solution.py", f"import numpy as np\nclass C:\n    def act(self, obs): return {answer}\nget_controller = C"
    )


@pytest.mark.exhaustive
def test_continuous_actions_and_noise_are_scored_and_replay(lab, site):
    result = lab.cli("score", solution(lab, "np.float32([-obs.frame])"), "problem=dial", "experiment=dev", **site)
    run = Outcome(lab.folder / "experiments/dev/latest")
    assert run.summary()["solved"] == 20
    assert len({row["steps"] for row in run.rows()}) > 1
    assert "no video of episode 0: no screen" in result.stderr
    assert lab.json("verify", run.path, "--strict", **site)["episodes"] == 20
    assert "unknown problem 'dial'" in lab.json("verify", run.path)["not_checked"][0]


def test_a_bug_in_the_rules_is_never_the_controllers_failure(lab, site):
    run = Outcome(lab.json("score", solution(lab, "'break'"), "problem=dial", status=1, **site)["run"])
    assert "a bug in the rules" in run.task_record["error"]
    assert (run.record["state"], run.task_record["scores"]) == ("incomplete", {})


def test_a_bug_met_while_exploring_leaves_the_run_incomplete(lab, site):
    lab.write("script.py", "from framework.make_env import make_env\nmake_env().step('break')")
    run = Outcome(lab.json("run", "problem=dial", "agent.script=script.py", status=1, **site)["run"])
    assert (run.task_record["state"], run.task_record["stop_reason"]) == ("incomplete", "loop_crash")


def test_plugins_and_their_engines_are_hidden_and_other_libraries_are_not(lab, site):
    lab.write(
        "script.sh",
        'for what in harmless.VALUE guests.Dial dial_engine.SECRET; do python -c "import ${what%.*}; $what" 2>/dev/null && echo $what; done',
    )
    run = Outcome(lab.json("run", "problem=dial", "agent.script=script.sh", "experiment=dev", **site)["run"])
    assert run.outputs() == ["harmless.VALUE\n"]


def test_a_failed_turn_is_sent_again_and_features_add_up(lab, site):
    overrides = ["agent=flaky", "agent.failures=2", "features=[hints,example_controller]", "experiment=dev"]
    run = Outcome(lab.json("run", *overrides, **site)["run"])
    assert run.task_record["spent"]["turns"] == 1
    assert run.events("echo")[0]["text"] == (run.task / "prompt.md").read_text()
    assert run.outputs() == ['Turn left.{"hint": "Further."}\n']
    assert (run.workspace / "example/solution.py").exists()


def test_a_providers_outage_is_not_a_score(lab, site):
    run = Outcome(lab.json("run", "agent=flaky", "agent.failures=3", status=1, **site)["run"])
    assert (run.record["state"], run.task_record["stop_reason"]) == ("incomplete", "agent_api")
    assert not (run.task / "final").exists()


def test_a_missing_extra_is_reported_with_its_install_command(lab, site):
    assert "pip install '.[heavy]'" in lab.cli("run", "problem=heavy", status=2, **site).stderr
    assert lab.json("list", **site)["problems"]["heavy"]["available"] is False


@pytest.mark.slow
def test_importing_the_public_names_loads_no_large_library():
    large = {"jax", "torch", "mujoco", "scipy", "plotly", "fastapi", "numba", "httpx"}
    look = "import sys, harness; print(*sys.modules)"
    assert not large & set(
        subprocess.run([sys.executable, "-c", look], capture_output=True, text=True, check=True).stdout.split()
    )
