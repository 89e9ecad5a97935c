"""The dialogue's settings."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from harness import ProblemSettings

LONGEST_ACTION = 100_000
"""A reply of more characters is no action at all."""


class LlmSokobanSettings(ProblemSettings):
    prompt: Literal["full", "compact"] = "full"
    """`compact` is for small models: a short instruction and the present board, with no history."""
    think: bool = True
    """Whether a reply must have a think block before its answer."""
    history_turns: PositiveInt | None = None
    """How many turns the full prompt shows, the present one included; null for all."""
    moves_per_turn: PositiveInt = 5
    """The moves that one reply can make."""
    max_turns: PositiveInt = 5
    """The replies of an episode. The task `large` has its own limit."""
    max_moves: PositiveInt = 10
    """The moves of an episode. The task `large` has its own limit."""
    max_reply_characters: Annotated[int, Field(ge=100, le=LONGEST_ACTION)] = 2000
    """A longer reply is cut off here before it is parsed, as by a cap on tokens."""
    format_penalty: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.1
    """Taken off the reward of a turn with an unknown word or no move."""
    seeds_per_split: (
        Annotated[list[Annotated[int, Field(ge=1, le=1 << 20)]], Field(min_length=3, max_length=3)] | None
    ) = None
    """Splits by seed, which hold nothing out: the numbers of train, valid and test seeds. null splits by family."""
