"""Scripts: turns, each a list of shell commands."""

import posixpath
import re
import shlex
from pathlib import Path
from typing import TypeAlias

from harness import Files, InputError, read_text

Script: TypeAlias = list[list[str]]

_NEW_TURN = re.compile(r"^# *%% *turn[ \t]*$", re.MULTILINE | re.IGNORECASE)
_NEW_CALL = re.compile(r"^# *%%.*$", re.MULTILINE)


def read_script(path: Path) -> Script:
    """A line `# %%` begins another tool call, and `# %% turn` another turn. A .py file's calls are Python."""
    text = read_text(path, max_mb=4)
    if not text.strip():
        raise InputError(f"agent.script: {path} is empty. Write the commands that the agent should run.")
    turns = [[call.strip("\n") for call in _NEW_CALL.split(turn) if call.strip()] for turn in _NEW_TURN.split(text)]
    if not turns[0] and len(turns) > 1:
        del turns[0]  # The file begins with a mark.
    if path.suffix == ".py" or re.match(r"#!.*python", text):
        file = '"$TMPDIR/script.py"'
        return [[f"{_write(file, call)}\npython {file}" for call in calls] for calls in turns]
    return turns


def default_script(example: Files) -> Script:
    """Look at the game, write the example controller, submit it and leave."""
    writes = [
        f"mkdir -p {shlex.quote(posixpath.dirname(name) or '.')} && {_write(shlex.quote(name), source)}"
        for name, source in example.items()
    ]
    control = "python framework/control.py"
    return [
        [
            "python code_library/interactive_script_example.py",
            *writes,
            f"{control} SubmitSolution",
            f"{control} ExitTask",
        ]
    ]


def _write(quoted_path: str, text: str) -> str:
    mark = "END_OF_FILE"
    while mark in text:
        mark += "_"
    return f"cat > {quoted_path} <<'{mark}'\n" + text.removesuffix("\n") + f"\n{mark}"
