"""The settings of an agent that asks a model."""

import re
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from harness.gateway.provider import Price
from harness.settings import PluginSettings, Seconds, Text, UserPath, as_list

_Host = Annotated[str, Field(pattern=r"^[\w.-]+(:\d{1,5})?$")]


def checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
        raise ValueError("it must be an address such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("it is stored with the run, so it may hold no password or query")
    return url


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", name):
        raise ValueError("it must name an environment variable, in capitals, and not be the key itself")
    return name


class ModelSettings(PluginSettings):
    model: Text | None = None
    """The model's name at its provider."""
    effort: Annotated[str, Field(pattern=r"^[a-z]+$")] | None = None
    """How hard it reasons, such as low, medium or high; null for its default."""
    base_url: Annotated[str, AfterValidator(checked_url)] | None = None
    """The provider; null for $ANTHROPIC_BASE_URL or $OPENAI_BASE_URL, and without that the vendor's own."""
    api_key_variable: Annotated[str, AfterValidator(_variable_name)] | None = None
    """The environment variable that holds the key; null for ANTHROPIC_API_KEY or OPENAI_API_KEY."""
    vision: bool = False
    """Whether the protocol may give it pictures."""
    price: Price = Price()
    max_outage_seconds: Seconds = 1800.0
    """How long a failing provider is waited for, before the run is left incomplete."""
    stall_seconds: Seconds = 600.0
    """How long a reply may be silent, before it is asked for again."""

    changeable_on_resume: ClassVar[tuple[str, ...]] = (
        "base_url",
        "api_key_variable",
        "max_outage_seconds",
        "stall_seconds",
    )


class ProgramSettings(ModelSettings):
    program: UserPath | None = None
    """The program to run; null for the one from Playfield's extra, and without that the one on PATH."""

    changeable_on_resume: ClassVar[tuple[str, ...]] = (*ModelSettings.changeable_on_resume, "program")


class SubscriptionSettings(ProgramSettings):
    login: Literal["key", "subscription"] = "key"
    """`subscription` puts your own login inside the sandbox, where the agent can read it. See docs/agents.md."""
    login_hosts: Annotated[list[_Host], BeforeValidator(as_list)] = Field([])
    """The hosts that the sandbox can then reach; empty for the vendor's."""
