"""Writes a controller that needs nothing of Playfield's."""

import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from agents.looped_actor.building import model_files
from agents.looped_actor.gciql.actor import Actor
from agents.looped_actor.gciql.controller import FORMAT, SETTINGS, WEIGHTS
from agents.training.jax_learner import save_arrays

_SOLUTION = '''"""A looped actor, trained with GCIQL."""

from pathlib import Path

from policy.gciql.controller import Controller


def get_controller():
    return Controller(Path(__file__).parent)
'''


def write_controller(folder: Path, actor: Actor, weights: Any, *, greedy: bool) -> None:
    own = {f"gciql/{name}": (files(__package__) / name).read_text() for name in ("actor.py", "controller.py")}
    for name, source in {"__init__.py": "", "gciql/__init__.py": "", **own, **model_files()}.items():
        path = folder / "policy" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    (folder / "solution.py").write_text(_SOLUTION)
    (folder / SETTINGS).write_text(json.dumps({"format": FORMAT, "actor": asdict(actor), "greedy": greedy}, indent=2))
    save_arrays(folder / WEIGHTS, weights)
