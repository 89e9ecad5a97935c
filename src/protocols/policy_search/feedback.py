"""What an agent is told about a submission."""

import json
from contextlib import closing
from itertools import islice
from typing import Any

from harness import Json, Score, Task

_AGGREGATE = ("episodes", "solved", "solve_rate", "interval", "mean_return", "steps", "decisions", "outcomes")
_MOST_FILES_NAMED = 30
_LONGEST_FIELD = 4000


def feedback(task: Task, score: Score) -> dict[str, Json]:
    # Labels of difficulty, the names of metrics and the text view all hint at the rules.
    informative = task.settings.problem.info_mode == "informative"
    names = (*_AGGREGATE, "cpu_seconds", *(("optimality", "by_difficulty", "metrics") if informative else ()))
    reply = {
        "aggregate": {name: score.summary[name] for name in names},
        "errors": [_failure(task, row, informative) for row in score.failures],
        "files": score.files[:_MOST_FILES_NAMED],
        "left_out": dict(islice(score.left_out.items(), _MOST_FILES_NAMED)),
        "output": score.output,
        "left": task.budget.left(),
    }
    return {name: value for name, value in reply.items() if value or name == "errors"}


def _failure(task: Task, row: dict[str, Any], as_text: bool) -> dict[str, Json]:
    with closing(task.problem.new_game(row["start"], row["noise_seed"])) as game:
        start = game.text().split("\n") if as_text else game.observe()[0]
    shown: dict[str, Json] = {
        name: row[name] for name in ("outcome", "steps", "return", "error", "output") if name in row
    }
    return {"episode": row["index"], **shown, "start": _fitted(start), "actions": _fitted(row["actions"])}


def _fitted(value: Json) -> Json:
    text = json.dumps(value)
    return value if len(text) <= _LONGEST_FIELD else f"{text[:_LONGEST_FIELD]} [cut off]"
