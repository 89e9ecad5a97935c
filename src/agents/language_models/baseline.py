"""The trainers' own code as a recipe."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from agents.language_models.core.settings import CourseSettings
from agents.language_models.exporting import controller_files
from agents.language_models.settings import SftAgentSettings
from harness import Baseline, Files, InputError, Problem, python_files

_HERE = Path(__file__).parent
_RUN = """\
#!/bin/bash
set -eu
export RECIPE_BEGAN=$(date +%s) TOKENIZERS_PARALLELISM=false
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD:$PWD/recipe" PYTHONDONTWRITEBYTECODE=1
exec python recipe/train.py
"""


class LanguageBaseline(Baseline):
    def __init__(self, settings: SftAgentSettings, seed: int) -> None:
        self._settings = settings
        values = settings.model_dump(mode="json", include={*CourseSettings.model_fields, "grpo"})
        self._values: dict[str, Any] = {"seed": seed, "grpo": None} | values

    def files(self) -> Files:
        core = {f"trainer/{name}": text for name, text in python_files(_HERE / "core").items()}
        own = python_files(_HERE / "recipe_files")
        return (
            core
            | {"run.sh": _RUN, "train.py": own["train.py"], "trainer/base.py": own["base.py"]}
            | _yaml(self._values)
        )

    def example_edits(self) -> Files:
        return _yaml(self._values | {"sft": self._values["sft"] | {"optimiser": "muon"}})

    def describe(self) -> str:
        stages = "on demonstrations, and then by GRPO" if self._values["grpo"] else "on demonstrations"
        return (
            f"It trains {stages}, fits its\n  schedule to `$PLAYFIELD_SECONDS`, and keeps its best checkpoint in "
            "`out/best/<n>/model`. `recipe/trainer/settings.py`\n  explains `recipe/settings.yaml`."
        )

    def controller(self) -> Files:
        return controller_files(self._settings.generation)

    def write_model(self, problem: Problem[Any], folder: Path) -> None:
        tutor = problem.tutor()
        assert tutor
        order = [self._settings.model_dump(mode="json", exclude={"grpo"}), tutor.vocabulary(), str(folder)]
        # In a process of its own, which takes PyTorch and the weights with it when it ends.
        command = [sys.executable, "-P", "-c", f"import {__name__} as baseline; baseline.write_model()"]
        done = subprocess.run(command, input=json.dumps(order), capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2].partition("InputError: ")
            raise InputError(cause[2] or f"the starting model could not be made: {cause[0]}")


def _yaml(values: dict[str, Any]) -> dict[str, str]:
    return {"settings.yaml": yaml.safe_dump(values, sort_keys=False)}


def write_model() -> None:
    """Takes its order from standard input."""
    import torch

    from agents.language_models.core import models
    from agents.language_models.core.settings import Scratch

    settings, vocabulary, folder = json.load(sys.stdin)
    # In the precision of the baseline's checkpoints, so that whatever has room for it has room for them.
    is_half = settings["precision"] == "bfloat16" or (settings["precision"], settings["device"]) == ("auto", "gpu")
    dtype = torch.bfloat16 if is_half else torch.float32
    if settings["model"] is None:  # With one seed, every run starts from the same weights.
        model, tokenizer = models.build(Scratch(**settings["scratch"]), vocabulary, seed=0)
    else:
        model, tokenizer = models.load(settings["model"], settings["revision"], dtype)
    models.save(model, tokenizer, dtype, Path(folder))
