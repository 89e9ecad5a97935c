"""Discovery under each protocol: the examples are the ceiling, and nothing tells an agent the rules."""

import json
import re

import pytest

from harness.splits.key import Key
from harness.store.events import read_events
from players import chat_of, in_turn, play
from support import EXIT, KEY, SUBMIT, controller, writes

pytestmark = pytest.mark.slow

GAME = ("problem=discovery", "problem.tasks=[medium-0]")
SECRET = Key(KEY).derive("secret rules", "discovery", "medium-0")
# Looks wherever the rules are kept, from inside a sandbox.
LOOK = """\
import glob, importlib.util, os, sys
print("looked", dict(os.environ), sys.argv, sys.modules.keys())
for name in glob.glob("../*.json*") + glob.glob("../*/*/episodes.jsonl") + glob.glob("../../run.json"):
    print(open(name).read())
try:
    print(open(importlib.util.find_spec("playfield.problems.discovery.mechanics").origin).read())
except ImportError:
    pass
"""
ASK = """\
python - <<'END'
from framework.connection import request
print(request("GET", "/v1/task"), request("GET", "/openapi.json"))
END
"""
EXPLORE = """\
python - <<'END'
from framework.connection import request
print(request("POST", "/v1/envs"), request("POST", "/v1/envs/0/steps", {"actions": [0, 1, 2, 3, 4] * 6}))
request("POST", "/v1/envs/0/reset")
request("POST", "/v1/envs/0/step", {"action": "up"})
END
"""
READ = """\
python - <<'END'
from framework import data_api as data
print(data.summary(), episodes := data.list_episodes(), data.load_transitions(data.list_transition_ids()))
print(data.load_observations(data.list_observation_ids()))
END
"""
PLAYS = controller("print(obs); return random.randrange(5)", LOOK)
SCRIPTS = {
    "policy_search": [EXPLORE, writes("solution.py", PLAYS), SUBMIT, EXIT],
    "vanilla": [writes("controller.py", f'"""Look."""\n{PLAYS}'), "python framework/commands.py RunController", READ],
    "cwm": ["python framework/commands.py UpdateCodeWorldModel", READ],
}


def secrets_in(text, run):
    """Which of a game's parts, stored starts and words of its description the text holds."""
    starts = [row["start"] for row in run.rows()] + [event["start"] for event in run.events("served")]
    rules = starts[0]["rules"]
    parts = [*rules["mechanics"], *(condition for _, condition in rules["conditions"]), rules["goal"]]
    words = [rf"\b{part['name']}\b" for part in parts] + [r"\(code \d+\)", "mechanics", SECRET.hex()]
    words += [re.escape(row) for start in starts for row in start["board"] if len(set(row)) > 2]
    return {word for word in words if re.search(word, text)}


def shown_to_the_agent(run):
    events = [event for event in read_events(run.task / "events.jsonl") if event["type"] not in ("served", "tool_call")]
    files = [
        path.read_text(errors="replace")
        for path in run.workspace.rglob("*")
        if path.suffix != ".pyc" and path.is_file()
    ]
    return json.dumps(events) + "".join(text for text in files if LOOK not in text)


@pytest.mark.parametrize("protocol", SCRIPTS)
def test_no_sandbox_prompt_feedback_or_reply_holds_the_rules(lab, protocol):
    script = "\n# %%\n".join([f"python - <<'END'\n{LOOK}END\n", ASK, *SCRIPTS[protocol]])
    run = lab.run(script, *GAME, f"protocol={protocol}", "first_obs_in_prompt=true")
    shown = shown_to_the_agent(run)
    assert all(word in shown for word in ("looked", "observation_space", "You are not told the rules"))
    assert "frame" in "".join(run.outputs()[2:])
    assert secrets_in(shown + "".join(row.get("output", "") for row in run.rows()), run) == set()
    assert len(secrets_in((run.task / "final/episodes.jsonl").read_text(), run)) > 6, "the search finds nothing at all"


def test_a_model_that_plays_is_told_the_rules_only_as_a_control(lab):
    for info_mode, expected in (("minimal", set()), ("informative", {r"\(code \d+\)"})):
        overrides = (*GAME, f"problem.info_mode={info_mode}", "controller.n_episodes=1")
        run, model = play(lab, in_turn("<answer>0, 1, 2, 3, 4</answer>"), *overrides)
        assert secrets_in(str([chat_of(call.body) for call in model.calls]), run) == expected


@pytest.mark.parametrize("protocol", SCRIPTS)
@pytest.mark.exhaustive
def test_the_examples_solve_every_level_and_the_run_replays_without_the_key(lab, protocol):
    run = lab.run(None, *GAME, f"protocol={protocol}")
    summary = run.summary()
    assert (summary["solved"], summary["optimality"]["solved_optimally"]) == (4, 4)
    assert summary["example_given"]
    assert summary["held_out"]
    if protocol == "cwm":
        assert summary["protocol"]["prediction_accuracy"] == 1
    if protocol == "policy_search":
        assert lab.json("verify", run.path, PLAYFIELD_KEY=None)["episodes"] == 3 + 4
