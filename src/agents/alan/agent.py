"""Alan, through a small driver around its library."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from harness import InputError, Installation, ProgramAgent, ProgramSettings, Session, ask_version

_DRIVER = Path(__file__).with_name("driver.py")
# -I keeps the workspace off the driver's path, where a file of the agent's could stand in for a library.
_START = 'printf %s "$DRIVER" > "$TMPDIR/alan" && unset DRIVER && exec "$0" -I "$TMPDIR/alan"'
_TELL_VERSION = "from importlib.metadata import version; print(version('alancode'))"
_TELL_FOLDERS = "import sys; print(sys.prefix, sys.base_prefix, sep='\\n')"
_ENVIRONMENT = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # It would try to download one.


class AlanSettings(ProgramSettings):
    model: str = "claude-sonnet-4-6"
    """The model's name at its provider."""
    api: Literal["auto", "messages", "chat"] = "auto"
    """Anthropic's API or OpenAI's chat completions; `auto` takes the first for a model named claude-..."""
    context_window: PositiveInt | None = None
    """In tokens; null for what Alan knows of Anthropic's models, and 32,768 for others."""


class Alan(ProgramAgent[AlanSettings]):
    """Alan Code, an open agent for Anthropic's API or any chat endpoint."""

    settings_class = AlanSettings
    tested_versions = ("1.3.14",)
    stays_running = True
    lost_conversation = re.compile("The conversation is gone")

    def __init__(self, settings: AlanSettings, session: Session) -> None:
        super().__init__(settings, session)
        self._error: str | None = None

    @classmethod
    def api(cls, settings: AlanSettings) -> Literal["messages", "chat"]:
        if settings.api != "auto":
            return settings.api
        return "messages" if settings.model.startswith("claude-") else "chat"

    @classmethod
    def additions(cls, settings: AlanSettings) -> dict[str, Any]:
        """Alan has no setting for effort."""
        if settings.effort is None:
            return {}
        is_chat = cls.api(settings) == "chat"
        return {"reasoning_effort": settings.effort} if is_chat else {"output_config": {"effort": settings.effort}}

    @classmethod
    def installation(cls, settings: AlanSettings) -> Installation:
        if not settings.program and find_spec("alancode"):
            return Installation(Path(sys.executable), version("alancode"))
        if not (command := settings.program or shutil.which("alancode")):
            raise InputError(
                "Alan is not installed. In the checkout, run `make install-alan` or: pip install '.[alan]'"
            )
        python = _interpreter_of(Path(command))
        return Installation(python, ask_version(str(python), "-I", "-c", _TELL_VERSION), _folders_of(python))

    def command(self) -> tuple[Sequence[str], Mapping[str, str]]:
        settings, is_chat = self.settings, self.api(self.settings) == "chat"
        options = {
            "backend": "auto" if is_chat else "anthropic-native",
            "model": f"openai/{settings.model}" if is_chat else settings.model,
            "base_url": f"{self.link.url}/v1" if is_chat else self.link.url,
            "api_key": self.link.token,
            # Without one, Alan finds it out with requests of up to a million tokens.
            "context_window": settings.context_window or (32_768 if is_chat else None),
            "request_timeout": 24 * 3600,  # The gateway does the waiting.
            "session_id": self.conversation,
        }
        environment = {"DRIVER": _DRIVER.read_text(), "ALAN_OPTIONS": json.dumps(options), **_ENVIRONMENT}
        return ["bash", "-c", _START, self.executable], environment

    def read(self, event: dict[str, Any]) -> bool:
        data = event["data"]
        match event["type"]:
            case "conversation":
                self.remember(str(data))
            case "assistant_message" if data["is_api_error_message"]:  # It raises nothing.
                self._error = " ".join(block.get("text", "") for block in data["content"]) or "the API failed"
                self.transcript.notice(self._error)
            case "assistant_message":
                self._error = None
                self.transcript.blocks(data["content"], "assistant")
            case "user_message":
                self.transcript.blocks(data["content"], "user")
            case "turn_end":
                self.transcript.end_turn(self._error)
                self._error = None
            case kind:
                return bool(kind == "request_start")
        return True


def _interpreter_of(command: Path) -> Path:
    """The Python that an installed command's first lines name, as pip, pipx and uv write them."""
    try:
        with command.open("rb") as file:
            head = file.read(2000).decode(errors="replace").splitlines()
        words = shlex.split(head[1] if head[0] == "#!/bin/sh" else head[0].removeprefix("#!"))
        return next(Path(word) for word in words if word.startswith("/") and "python" in Path(word).name)
    except (OSError, ValueError, IndexError, StopIteration) as error:
        raise InputError(f"{command} is not Alan's `alancode` command. Run `make install-alan`.") from error


@cache
def _folders_of(python: Path) -> tuple[Path, ...]:
    printed = subprocess.run([python, "-I", "-c", _TELL_FOLDERS], capture_output=True, text=True, check=True).stdout
    prefixes = {path for line in printed.splitlines() for path in (Path(line), Path(line).resolve())}
    # Not a whole prefix: it can be a project's folder.
    parts = (prefix / part for prefix in sorted(prefixes) for part in ("bin", "lib", "lib64", "pyvenv.cfg"))
    return tuple(path for path in parts if path.exists())
