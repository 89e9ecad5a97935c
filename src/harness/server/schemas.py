"""The API's requests and replies, as its OpenAPI description gives them."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from harness.nesting import DEEPEST, is_too_deep

MOST_ACTIONS = 10_000


def _shallow(value: Any) -> Any:
    if is_too_deep(value):
        raise ValueError(f"it is nested more than {DEEPEST} deep")
    return value


Arguments = Annotated[dict[str, Any], AfterValidator(_shallow)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ResetRequest(_Request):
    seed: int | None = Field(None, description="Names a training start. Without one, the next start is served.")


class StepRequest(_Request):
    action: Annotated[Any, AfterValidator(_shallow)]


class StepsRequest(_Request):
    actions: Annotated[list[Any], Field(min_length=1, max_length=MOST_ACTIONS), AfterValidator(_shallow)]


class Observation(BaseModel):
    frame: Any
    reward: float | None
    is_done: bool
    available_actions: Any
    info: dict[str, Any]
    episode: int


class EnvironmentReply(BaseModel):
    id: int
    steps: int = Field(description="Steps since the last reset.")
    solved: bool
    truncated: bool = Field(description="Whether the step limit ended the episode, and not the rules.")
    observations: list[Observation] = Field(description="One for each step played, or else the current one.")


class TaskReply(BaseModel):
    problem: str
    task: str
    action_space: dict[str, Any] | None = Field(description="`n` and `first`, or `low` and `high`.")
    commands: list[str]
    left: dict[str, int | float] = Field(description="What remains of each limit that is set.")


class ErrorReply(BaseModel):
    error: str = Field(description="The cause, and what to do next.")
