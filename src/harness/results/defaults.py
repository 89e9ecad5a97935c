"""What the installed plugins say about the settings of a stored run."""

from functools import lru_cache
from typing import Any

from harness import plugins
from harness.errors import InputError
from harness.results.plain import mapping, text
from harness.settings import ControllerSettings, Limits, Settings

_OF_THE_CORE: dict[str, type[Settings]] = {"controller": ControllerSettings, "limits": Limits}


def with_defaults(config: dict[str, Any], group: str) -> dict[str, Any]:
    """A setting that did not exist yet has its default, so that old runs compare with new ones."""
    stored = mapping(config.get(group))
    defaults = defaults_of(group, text(stored.get("name")))
    return stored | {name: value for name, value in defaults.items() if name not in stored}


def declared(config: dict[str, Any], group: str, kind: str) -> tuple[str, ...]:
    """The names that the group's settings class lists under `kind`."""
    return getattr(_settings_class(group, text(mapping(config.get(group)).get("name"))), kind, ())


@lru_cache(maxsize=256)
def defaults_of(group: str, name: str | None) -> dict[str, Any]:
    return _settings_class(group, name).model_construct().model_dump(mode="json", warnings=False)


@lru_cache(maxsize=256)
def _settings_class(group: Any, name: str | None) -> type[Settings]:
    try:
        return _OF_THE_CORE.get(group) or plugins.load(group, name or "").settings_class
    except InputError:
        return Settings
