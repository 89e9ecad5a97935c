"""An agent that is another's program: run headless in the sandbox, with its events made our transcript."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from harness.backends import link
from harness.backends.login import Login
from harness.backends.model_agent import ModelAgent
from harness.backends.settings import ProgramSettings
from harness.backends.transcript import Transcript
from harness.errors import InputError, ProviderError
from harness.running.session import Session, workplace_of
from harness.sandbox.command import Completed, Program
from harness.settings import RunSettings
from harness.store.files import MALFORMED
from harness.store.state_file import StateFile
from harness.terminal import note

S = TypeVar("S", bound=ProgramSettings)

_SECONDS_TO_START = 600
_LONGEST_LINE = 32 << 20
_CAVEAT = (
    "It held a subscription's login and could reach the vendor's hosts: its requests were not screened for "
    "web search, and its token counts are its own and may be too low."
)
_OVER_A_CAP = {
    "memory": "Your processes went over the limit of {0.agent_memory_mb} MB of memory, and all were ended. Use less.",
    "processes": "You ran over {0.agent_max_processes} processes and threads, and all were ended. Start fewer.",
}


class ProgramAgent(ModelAgent[S], ABC):
    """A subclass gives the command line and reads the program's events, one JSON object a line."""

    settings_class: ClassVar[type[ProgramSettings]] = ProgramSettings
    stays_running: ClassVar[bool] = False
    """If so it gets each message as a line of JSON. If not, it is started for each, and reads it as its input."""
    lost_conversation: ClassVar[re.Pattern[str] | None] = None
    """What it says when the conversation to go on with is gone."""

    def __init__(self, settings: S, session: Session) -> None:
        super().__init__(settings, session)
        self.transcript = Transcript(session)
        self.executable = str(self.installation(settings).executable)
        self._program: Program | None = None
        self._pending, self._preface = bytearray(), ""
        self._has_started = False
        self._workplace = workplace = workplace_of(session)
        self._state = StateFile(session.state_folder / "conversation.json")
        self.conversation: str | None = self._state.read().get("id")
        """The program's name for it, once there is one to go on with."""
        link.give_a_home(workplace)
        if login := self.login(settings):
            self.link = link.open_tunnel(workplace, login)
            workplace.task.budget.cost_usd = None  # Also if the program never gets to tell its usage.
            session.describe(login="subscription", hosts=[*login.hosts], caveat=_CAVEAT)
        else:
            provider = self.provider(settings)
            self.link = link.open_gateway(workplace, provider, for_the_sandbox=True)
            session.describe(login="key", provider=provider.base_url)

    @classmethod
    def login(cls, settings: S) -> Login | None:
        """The subscription that the settings ask for, if any. Raise `InputError` if there is no such login."""
        return None

    @abstractmethod
    def command(self) -> tuple[Sequence[str], Mapping[str, str]]:
        """The command line and the environment, to go on with `self.conversation` if there is one."""

    @abstractmethod
    def read(self, event: dict[str, Any]) -> bool:
        """Tell `self.transcript` what an event says. Return False for one of an unknown type, which is kept."""

    @classmethod
    def check(cls, settings: S, run: RunSettings) -> None:
        if run.dry_run:
            return super().check(settings, run)
        version = cls.installation(settings).version
        if cls.tested_versions and version not in cls.tested_versions:
            note(f"{settings.name} {version} is untested. `playfield agentcheck` tries it at no cost.")
        if (login := cls.login(settings)) is None:
            return super().check(settings, run)
        if run.limits.max_tokens or run.limits.max_cost_usd or run.limits.max_sweep_cost_usd:
            raise InputError("a subscription's tokens can't be metered. Limit tool calls or seconds, or use a key.")
        if login.file and run.parallel_workers > 1:
            raise InputError("this login serves one task at a time. Set parallel_workers=1.")
        return None

    @classmethod
    def program_paths(cls, settings: S) -> Sequence[Path]:
        return [*cls.installation(settings).paths, *([link.certificates()] if cls.login(settings) else [])]

    def remember(self, conversation: str | None) -> None:
        """Keep the program's name for the conversation, for later turns and for `playfield resume`."""
        if conversation != self.conversation:
            self.conversation = conversation
            self._state.write({"id": conversation})

    def turn(self, message: str) -> bool:
        session, transcript, budget = self.session, self.transcript, self._workplace.task.budget
        if self.conversation is None and message != session.prompt:
            message = f"{session.prompt}\n{message}"
        message, self._preface = self._preface + message, ""
        transcript.begin_turn()
        calls_before, seconds_before = budget.tool_calls, budget.clock.seconds
        if completed := self._deliver(message):
            self._take(b"\n")
            self.close()
        self.link.settle()
        if session.stop_reason() == "walltime_limit" and not budget.tool_calls and not transcript.has_spoken:
            transcript.give_up("agent_api", "the agent's time ran out before its model had answered.")
            budget.clock.refund(max(0.0, budget.clock.seconds - seconds_before))  # Or a resume would score it at once.
        if session.stop_reason():
            return True
        if completed and completed.ended_by in _OVER_A_CAP and budget.tool_calls > calls_before:
            self._preface = _OVER_A_CAP[completed.ended_by].format(session.run_settings.limits) + "\n\n"
            transcript.notice(self._preface.strip())
        elif transcript.error or not transcript.has_ended:
            raise self._failure(completed)
        return True

    def _deliver(self, message: str) -> Completed | None:
        """Return at the end of the turn; with how the program ended, if it has."""
        budget, is_new = self._workplace.task.budget, self._program is None
        if self._program is None:
            argv, environment = self.command()
            stdin = None if self.stays_running else message.encode(errors="replace")
            self._program = self._workplace.start(argv, stdin, {**self.link.environment, **environment}, self._take)
        if self.stays_running:
            self._program.send(json.dumps(message).encode() + b"\n")
        if is_new:
            self._has_started, deadline = False, time.monotonic() + _SECONDS_TO_START
            with budget.clock.paused():  # Loading takes one program a second and another half a minute.
                ended = self._program.follow(budget.must_kill, lambda: self._has_started or time.monotonic() > deadline)
            if ended:
                return ended
            if not self._has_started:
                self.close()
                raise ProviderError(f"{self.settings.name} said nothing in {_SECONDS_TO_START} s. Try `agentcheck`.")
        return self._program.follow(budget.must_kill, lambda: self.stays_running and self.transcript.has_ended)

    def _failure(self, completed: Completed | None) -> ProviderError:
        said = " ".join(completed.output.split())[-400:] if completed else ""
        error = self.transcript.error or f"it ended with status {completed and completed.status} in mid-turn: {said}"
        if completed and completed.ended_by == "memory":
            error = "it was over limits.agent_memory_mb before it had done anything"
        if completed and completed.ended_by == "processes":
            error = "it was over limits.agent_max_processes before it had done anything"
        if self.conversation and self.lost_conversation and self.lost_conversation.search(f"{error} {said}"):
            self.transcript.notice("The program has lost the conversation, so a new one begins with the prompt.")
            self.remember(None)
        return ProviderError(self._workplace.task.concealer.in_text(f"{self.settings.name}: {error}"))

    def _take(self, data: bytes) -> None:
        self._pending += data
        self._has_started = True
        if b"\n" not in data:
            if len(self._pending) > _LONGEST_LINE:
                self._pending.clear()
            return
        *lines, rest = self._pending.split(b"\n")
        self._pending = rest
        for line in filter(None, map(bytearray.strip, lines)):
            event = None
            with suppress(ValueError, RecursionError):
                event = json.loads(line)
            if not isinstance(event, dict):
                self.transcript.notice(line.decode(errors="replace"))
                continue
            with suppress(*MALFORMED):  # A known type of event, whose fields have changed.
                if self.read(event):
                    continue
            self.transcript.keep(event)

    def close(self) -> None:
        if self._program:
            program, self._program = self._program, None
            program.close()
            self._pending.clear()
        for folder in (self.session.workspace, self.session.state_folder):
            self._workplace.task.concealer.in_folder(folder)
