"""An agent with panels, installed as a third party's is. It fills its run with `MARKUP`."""

import time

import numpy as np
from PIL import Image

from harness import Agent, Facts, Film, Link, Panel, Pictures, Plot, PluginSettings, Series, Table, Text

MARKUP = (
    "</script></pre></textarea>'\"><script>window.ran=1</script><img src=/leak onerror='window.ran=1'>"
    "<a href='/leak'>click</a><svg onload='window.ran=1'><style>body{display:none}</style>"
    " ![x](/leak) [y](javascript:window.ran=1) {{7*7}} &lt;"
)
SUBMIT = "python framework/control.py SubmitSolution"
CONTROLLER = f"""
class Controller:
    def act(self, obs):
        print({MARKUP!r})
        if obs.episode == 1:
            raise ValueError({MARKUP!r})
        return {{"action": ACTION, "notes": {{"depth": obs.info["steps_left"] % 7, {MARKUP!r}: {MARKUP!r}}}}}
get_controller = Controller
"""


def playback(name, reply):
    return Link("Load playback", choice=f"{name} {reply['aggregate']['episodes']}")


def page(data):
    if data.choice == "SubmitSolution 2":
        yield Film("Playback", [(f"frame {size}", Image.new("RGB", (size, size))) for size in (10, 20, 30)])
        return
    yield Facts("Counts", {"steps trained": len(list(data.events("training"))), "chosen": data.choice, MARKUP: MARKUP})
    yield Text(MARKUP, MARKUP, style="markdown")
    yield Text("Its prompt", data.read("prompt.md").decode()[:40], style="code")
    rows = [
        [Link(f"watch {row['index']}", episode=row["index"], step=1), row["steps"]] for row in data.episodes("final")
    ]
    yield Table("Rows", ["episode", MARKUP], [*rows, [Link("choose", choice="this one"), None]])
    xs = np.arange(3)
    yield Plot(MARKUP, [Series(MARKUP, xs, np.array([1, np.nan, 3])), Series("b", xs, xs)], x_label=MARKUP)
    yield Plot("Bars", [Series("a", [MARKUP, "b"], [0.5, 1], style="bars", low=[0.4, 0.9], high=[0.6, 1])])
    row = next(data.episodes("final"))
    game = data.problem().new_game(row["start"], row["noise_seed"])
    yield Pictures("Boards", [("start", game.picture()), (MARKUP, Image.new("RGB", (8, 8)))])


def broken(data):
    yield Text("Before", f"there are {len(data.scores())} scores")
    yield "<b>not a block</b>"


def along(data, row):
    yield Plot("Depth", [Series("depth", [0, 1, 2], [3, 1, 2], style="steps")], follows_player=True)


def beside(data, row, step):
    yield Text("Dialogue", f"step {step} of episode {row['index']}")


class TalkerSettings(PluginSettings):
    gate: str | None = None


class Talker(Agent):
    settings_class = TalkerSettings
    panels = (
        Panel("Thinking", page=page, episode=along, step=beside, command=playback),
        Panel("Broken", page=broken, command=lambda name, reply: reply["absent"]),
    )

    def turn(self, message):
        session, record = self.session, self.session.record
        session.describe(kind="trainer", note=MARKUP, caveat=f"Take care. {MARKUP}")
        if self.settings.gate:
            return self.wait_at_gates()
        record("reasoning", text=MARKUP)
        record("message", role="assistant", text=f"A **bold** plan. {MARKUP}\n\n```{MARKUP}\n{MARKUP}\n```")
        record("tool_call", id="a", name=MARKUP, input={"file_path": "x.html", "content": MARKUP})
        record("tool_call", id="b", name="never answered", input=MARKUP)
        record("tool_call", id="c", name="answered first", input={})
        record("tool_result", id="c", output="x" * 30_000 + "the far end", status=2, ended_by=None)
        record("tool_result", id="a", output=MARKUP, status=None, ended_by=None)
        record("retry", status=529, reason=MARKUP, wait_seconds=1)
        for kind, field in (("refusal", "message"), ("notice", "text"), (MARKUP, "data")):
            record(kind, **{field: MARKUP})
        for step in range(40):
            record("training", step=step, seconds=step / 10, values={"loss/a": 1 / (step + 1), f"loss/{MARKUP}": 0.5})
        for name in ("page.html", "picture.svg", "fake.png", "<img src=x>.log"):
            (session.workspace / name).write_text(MARKUP)
        for action in (0, 3):
            (session.workspace / f"solution_{action}.py").write_text(f"ACTION = {action}\n{CONTROLLER}")
        session.shell(f"cp solution_0.py solution.py; {SUBMIT}; cp solution_3.py solution.py; {SUBMIT}")
        return False

    def wait_at_gates(self):
        """Says one more thing each time that the test makes a file."""
        for number in range(2):
            self.session.record("reasoning", text=f"thought {number}")
            deadline = time.monotonic() + 600
            while not (self.session.workspace / f"{self.settings.gate}{number}").exists():
                assert time.monotonic() < deadline
                time.sleep(0.05)
        return False
