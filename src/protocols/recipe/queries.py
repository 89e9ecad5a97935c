"""Training boards and the solver, behind the API."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, ValidationError, model_validator

from harness import Command, Json, Lessons, Refusal

MOST_BOARDS = 512

Board = tuple[Literal["usual", "hard", "held_back"], Annotated[StrictInt, Field(ge=0, lt=1 << 53)]]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _OnBoards(Arguments):
    boards: Annotated[list[Board], Field(max_length=MOST_BOARDS)]

    @model_validator(mode="after")
    def _one_for_each_board(self) -> Self:
        if any(len(values) != len(self.boards) for _, values in self):
            raise ValueError("each list must have one item for each board")
        return self


class _Demonstrate(_OnBoards):
    perturbed: list[StrictBool]


class _Play(_OnBoards):
    replies: list[list[str]]


A = TypeVar("A", bound=Arguments)


def parsed(kind: type[A], arguments: dict[str, Json]) -> A:
    try:
        return kind.model_validate(arguments)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))[:100] or "the arguments"
        raise Refusal(f"{where}: {first['msg']}. Give {', '.join(kind.model_fields)}.") from error


def lesson_queries(lessons: Lessons) -> Mapping[str, Command]:
    def demonstrate(arguments: dict[str, Json]) -> dict[str, Json]:
        given = parsed(_Demonstrate, arguments)
        return {"dialogues": lessons.demonstrations(given.boards, given.perturbed)}

    def play(arguments: dict[str, Json]) -> dict[str, Json]:
        given = parsed(_Play, arguments)
        return {"states": lessons.play(given.boards, given.replies)}

    return {"Demonstrate": demonstrate, "Play": play}
