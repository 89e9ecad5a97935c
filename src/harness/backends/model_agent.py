"""An agent that asks a model, through the gateway."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from harness import plugins
from harness.agent import Agent
from harness.backends.client import ModelClient
from harness.backends.settings import ModelSettings, checked_url
from harness.errors import InputError
from harness.gateway.dialects import DIALECTS
from harness.gateway.provider import ApiName, Provider
from harness.gateway.screening import objection
from harness.running.session import Session
from harness.settings import RunSettings

S = TypeVar("S", bound=ModelSettings)


@dataclass(frozen=True)
class Installation:
    executable: Path
    version: str
    paths: tuple[Path, ...] = ()
    """What its sandbox must be able to read."""


class ModelAgent(Agent[S], ABC):
    settings_class: ClassVar[type[ModelSettings]] = ModelSettings
    tested_versions: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: S, session: Session) -> None:
        super().__init__(settings, session)
        session.describe(kind="code", version=self.installation(settings).version)

    def connect(self) -> ModelClient:
        """Open the gateway, for an agent that makes its own requests."""
        provider = self.provider(self.settings)
        self.session.describe(login="key", provider=provider.base_url)
        return ModelClient(self.session, provider)

    @classmethod
    @abstractmethod
    def api(cls, settings: S) -> ApiName:
        """`messages`, `responses` or `chat`."""

    @classmethod
    @abstractmethod
    def installation(cls, settings: S) -> Installation:
        """Find its program, or raise `InputError` with the way to install it."""

    @classmethod
    def additions(cls, settings: S) -> dict[str, Any]:
        """Fields for the gateway to set in every request."""
        return {}

    @classmethod
    def check(cls, settings: S, run: RunSettings) -> None:
        if not settings.model:
            raise InputError(f"agent={settings.name} needs a model. Set agent.model to its name at the provider.")
        if found := objection(cls.additions(settings)):
            raise InputError(f"the settings put {found} into each request, but only the model may run at the provider.")
        if run.dry_run:
            return
        cls.provider(settings)
        price, is_cached_at_a_price = settings.price, cls.api(settings) == "messages"
        lacking = [name for name, value in price if value is None and (name != "cache_write" or is_cached_at_a_price)]
        if (run.limits.max_cost_usd or run.limits.max_sweep_cost_usd) and lacking:
            keys = " ".join(f"agent.price.{name}=..." for name in lacking)
            limit = "max_cost_usd" if run.limits.max_cost_usd else "max_sweep_cost_usd"
            raise InputError(f"limits.{limit} needs the model's prices, in dollars a million tokens: {keys}")

    @classmethod
    def provider(cls, settings: S) -> Provider:
        """Where the settings and the environment say that the model is."""
        api = cls.api(settings)
        dialect = DIALECTS[api]
        url = settings.base_url or os.environ.get(dialect.url_variable, "").strip() or dialect.default_url
        try:
            checked_url(url)
        except ValueError as error:
            raise InputError(f"{dialect.url_variable} is not valid: {error}.") from error
        variable = settings.api_key_variable or dialect.key_variable
        key = os.environ.get(variable, "").strip().strip("\"'")
        login = ", or use your plan with agent.login=subscription" if hasattr(settings, "login") else ""
        advice = f"Set {variable} to a valid API key{login}."
        # A server of one's own often needs none.
        if not key and (settings.api_key_variable or url.startswith(dialect.default_url)):
            raise InputError(f"agent={settings.name} has no key. {advice}")
        if not key.isascii() or not key.isprintable() or " " in key:
            raise InputError(f"{variable} holds characters that no key has. {advice}")
        return Provider(
            api,
            url,
            key or None,
            advice,
            settings.model or "",
            settings.price,
            settings.max_outage_seconds,
            settings.stall_seconds,
            cls.additions(settings),
        )


def model_agents() -> dict[str, type[ModelAgent[Any]]]:
    return {name: agent for name, agent in plugins.loadable("agent").items() if issubclass(agent, ModelAgent)}
