"""The errors that a user or a plugin author can meet. Each message is one line: cause, then fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class PlayfieldError(Exception):
    """The framework could not do its part. Never scored against an agent; exit status 1."""

    exit_status = 1


class InputError(PlayfieldError):
    """A setting, an argument or a user's file is wrong; exit status 2."""

    exit_status = 2


class Unreadable(InputError):
    """Something in a run folder is missing, damaged or refused."""


class NewerFormat(Unreadable):
    """A later Playfield wrote it, so it is neither used, nor changed, nor taken for damaged."""

    def __init__(self, what: object, found: int, newest: int) -> None:
        super().__init__(what, found, newest)

    def __str__(self) -> str:
        return "{} has format {}, and this Playfield reads up to {}. Upgrade it.".format(*self.args)


class SandboxError(PlayfieldError):
    """A sandbox could not be started, or broke down."""


class ProviderError(PlayfieldError):
    """An agent's turn failed for a reason outside the agent, such as its model's API.

    With a `stop_reason`, trying again is of no use, and the task stays incomplete at once.
    """

    def __init__(self, message: str, stop_reason: str | None = None) -> None:
        super().__init__(message)
        self.stop_reason = stop_reason


class Refusal(PlayfieldError):
    """A request of the agent's is turned down. The message tells it what to do next."""


class InvalidAction(Exception):
    """Raised by `Game.step`, before anything changes, for an action that the rules do not know."""


class Cancelled(Exception):
    """The user interrupted the run; unwinds work that is going on in other threads."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Word the rejection of a name, with the nearest valid one."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices) or 'none'}."
