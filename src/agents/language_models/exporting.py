"""The files that go beside a `model` folder to make a controller."""

import json
from pathlib import Path

from agents.language_models.core.settings import Generation

FORMAT = 1
OPTIONS = ("temperature", "max_new_tokens", "batch")
_HERE = Path(__file__).parent


def controller_files(generation: Generation) -> dict[str, str]:
    options = generation.model_dump(include=set(OPTIONS))
    shared = {f"player/{name}": _HERE / "core" / name for name in ("chat.py", "memory.py", "sampling.py")}
    sources = {name: path.read_text(encoding="utf-8") for name, path in shared.items()}
    return sources | {
        "solution.py": (_HERE / "controller.py").read_text(encoding="utf-8"),
        "player/__init__.py": "",
        "player.json": json.dumps({"format": FORMAT, **options}),
    }
