"""Where a model is served, what it costs, and what it has used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from harness.settings import Settings

ApiName = Literal["messages", "responses", "chat"]
_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_MOST_TOKENS = 10**12


def token_count(told: Any) -> int:
    """A count that a server or a program gave, or 0 if it can't be one."""
    is_count = type(told) in (int, float) and 0 <= told <= _MOST_TOKENS
    return int(told) if is_count else 0


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """Neither read from a cache nor written to one."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    """Part of the output."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens + self.output_tokens


class Price(Settings):
    input: _Dollars | None = None
    """US dollars for a million input tokens; null if unknown."""
    output: _Dollars | None = None
    """The same for output, reasoning included."""
    cache_read: _Dollars | None = None
    """The same for input that is read from a cache."""
    cache_write: _Dollars | None = None
    """The same for input that is written to one."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> "Price":
        if (self.input is None) != (self.output is None):
            raise ValueError("give both input and output")
        return self

    def of(self, usage: Usage) -> float | None:
        """None if the price of any kind of token that was used is unknown."""
        parts = (
            (self.input, usage.input_tokens),
            (self.output, usage.output_tokens),
            (self.cache_read, usage.cache_read_tokens),
            (self.cache_write, usage.cache_write_tokens),
        )
        if any(price is None and count for price, count in parts):
            return None
        return round(sum((price or 0) * count for price, count in parts) / 1e6, 9)


@dataclass(frozen=True)
class Provider:
    api: ApiName
    base_url: str
    key: str | None = field(repr=False)
    key_advice: str
    """What to do when the key is turned down."""
    model: str
    price: Price
    max_outage_seconds: float
    stall_seconds: float
    additions: Mapping[str, Any] = field(default_factory=dict)
    """Fields that are set in every request."""
