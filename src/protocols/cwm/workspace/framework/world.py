"""Loads the four files of world_model/."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from framework.observation import Obs
from framework.observations import rounded

_FOLDER = Path(__file__).parents[1] / "world_model"


class _BareNames(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """`import model_state` gives the very module that `import world_model.model_state` does.

    A file of that name in the workspace itself comes first.
    """

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        is_own = path is None and (_FOLDER / f"{name}.py").is_file() and not (_FOLDER.parent / f"{name}.py").is_file()
        return importlib.machinery.ModuleSpec(name, self) if is_own else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"world_model.{module.__name__}")


sys.meta_path.insert(0, _BareNames())


class World:
    def __init__(self) -> None:
        if (_FOLDER / "model_initial_state.py").is_file():
            self._parse = importlib.import_module("world_model.model_initial_state").get_initial_state
        else:
            self._parse = importlib.import_module("world_model.model_parser").parse
        self.step = importlib.import_module("world_model.model_transition").step
        self.draw = importlib.import_module("world_model.model_render").render

    def initial(self, first: dict[str, Any]) -> Any:
        return self._parse(first if isinstance(first, Obs) else Obs(first))

    def render(self, state: Any) -> dict[str, Any]:
        if not isinstance(observation := self.draw(state), dict):
            raise TypeError(f"render must return the whole observation as a dict, not a {type(observation).__name__}")
        return dict(rounded(observation))

    def after(self, first: dict[str, Any], actions: list[Any]) -> Any:
        state = self.initial(first)
        for action in actions:
            state = self.step(state, action)
        return state
