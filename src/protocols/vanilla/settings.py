"""The settings that vanilla and cwm share."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from harness import PluginSettings, Settings

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Execution(Settings):
    max_seconds_per_call: Seconds = 5.0
    """CPU time for one callback or import."""
    max_memory_mb: Annotated[int, Field(ge=64, le=1 << 24)] = 2048
    """Memory of submitted code."""
    max_seconds_per_RunController: Seconds = 90.0
    """CPU time for all of one call's submitted code."""


class Feedback(Settings):
    max_error_chars: Annotated[int, Field(ge=100)] = 1000
    """How much of a traceback, or of what was printed, a reply holds."""


class VanillaSettings(PluginSettings):
    vary_starts: bool = True
    """Whether each episode has a new training start."""
    stop_when_solved: bool | None = None
    """End the task when the live game is solved; null for only where there is one start, and so no test."""
    n_unique_observations_in_initial_collection: PositiveInt = 1
    """Random actions are played before the agent begins, until this many observations are known."""
    max_actions_per_initial_collection: NonNegativeInt = 1000
    """At most this many of them."""
    max_seconds_per_initial_collection: Seconds = 30.0
    """For at most this long."""
    max_actions_per_RunController: PositiveInt | None = 2500
    """Real actions of one call."""
    one_command_per_tool_call: bool = True
    """Refuse a command that is repeated within one tool call, so that `limits.max_tool_calls` means something."""
    execution: Execution = Execution()
    feedback: Feedback = Feedback()
