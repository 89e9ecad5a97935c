"""Turns Hydra's composed configuration into typed settings."""

import copy
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from hydra import compose, initialize
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError
from yaml import YAMLError

from harness import extras, plugins
from harness.errors import InputError, unknown_name
from harness.problem import Extra
from harness.settings import ProblemSettings, RunSettings, Settings

CONFIG_NAME = "config"
_GROUPS: tuple[plugins.Kind, ...] = ("agent", "problem", "protocol")
_LAUNCHERS = {"ray": Extra("ray", ["ray", "hydra_plugins"]), "submitit": Extra("slurm", ["submitit", "hydra_plugins"])}
_BY_NAME = "a group is chosen by a name, such as features=none, and by nothing else. `playfield list` shows the names."

S = TypeVar("S", bound=Settings)


class _InstalledConfigs(SearchPathPlugin):
    own_folder: Path | None = None
    """The user's, which comes first. Hydra makes the instances, so this is set on the class."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in filter(None, [self.own_folder, *plugins.config_folders()]):
            search_path.append("playfield", f"file://{folder}")


@contextmanager
def hydra_session(overrides: Sequence[str], own_folder: Path | None = None) -> Iterator[None]:
    """Let Hydra find every installed config, and put its complaints into one line."""
    _InstalledConfigs.own_folder = own_folder and own_folder.resolve()
    Plugins.instance().register(_InstalledConfigs)
    try:
        yield
    except OverrideParseException as error:
        raise InputError(
            f"cannot read the override {error.override!r}. Write key=value, and quote a value "
            """that has commas, brackets or the like twice: 'key="a,b"'."""
        ) from error
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if group == "hydra/launcher" and (lack := extras.missing(_LAUNCHERS.get(name.partition("_")[0]))):
            raise InputError(f"this launcher {lack}") from error
        raise InputError(unknown_name(group or "config", name, error.options or [])) from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_explain(error, overrides)) from error
    except (ValueError, TypeError, AssertionError) as error:
        if str(error).startswith("Config group override"):
            raise InputError(_BY_NAME) from error
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if not overrides or not innermost.f_globals["__name__"].startswith(("hydra.", "omegaconf.")):
            raise
        raise InputError(
            f"Hydra cannot apply {' '.join(overrides)} ({error}). `playfield list` shows each setting's form."
        ) from error


def as_typed(override: str) -> str:
    """Quote a value that Hydra would refuse or alter: a path with an accent, a name such as 2026_01."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise InputError(f"{override!r} is not a setting. Write key=value, after the command's own arguments.")
    is_number_like_name = key == "experiment_name" and re.fullmatch(r"[\d_.eE+-]+", value)
    is_plain_text = not re.search(r"""[][{},'"\\]|^\w+\(.*\)$""", value)
    needs_quotes = is_number_like_name or (is_plain_text and re.search(r"[^\x00-\x7f]|[~()&!#=;]", value))
    return f"{key}='{value}'" if needs_quotes else override


def composed(overrides: Sequence[str], own_folder: Path | None = None, *, resolve: bool) -> Any:
    with hydra_session(overrides, own_folder):
        return OmegaConf.to_container(_compose(overrides), resolve=resolve)


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    first_line = str(error).strip().partition("\n")[0]
    if first_line.startswith("Could not override '"):
        key = first_line.split("'")[1]
        if key in (*_GROUPS, "features"):
            return _BY_NAME
        GlobalHydra.instance().clear()
        choices = [one for one in overrides if one.partition("=")[0] in (*_GROUPS, "features") and "," not in one]
        known = list(_keys(OmegaConf.to_container(_compose(choices))))
        suggestion = unknown_name("setting", key, known).partition(" Choose from")[0]
        return f"{suggestion} `playfield list` shows every setting."
    if first_line.startswith("Ambiguous value"):
        return f"{first_line}. Add -m to sweep, or write a list as key=[a,b]."
    return " ".join(str(error).split())


def _keys(config: Any, prefix: str = "") -> Iterator[str]:
    for name, value in config.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")


def _compose(overrides: Sequence[str]) -> DictConfig:
    with initialize(config_path=None, version_base="1.3"):
        return compose(CONFIG_NAME, list(overrides))


def load_settings(overrides: Sequence[str] = (), own_folder: Path | None = None) -> RunSettings:
    with hydra_session(overrides, own_folder):
        return settings_from(_compose(overrides))


@contextmanager
def config_loader(overrides: Sequence[str], own_folder: Path | None) -> Iterator[ConfigLoader]:
    with hydra_session(overrides, own_folder), initialize(config_path=None, version_base="1.3"):
        yield GlobalHydra.instance().config_loader()


def load_whole(loader: ConfigLoader, overrides: Sequence[str]) -> DictConfig:
    """One job's configuration, with Hydra's own under `hydra`."""
    try:
        return loader.load_configuration(CONFIG_NAME, list(overrides), RunMode.RUN, from_shell=False)
    except KeyError as error:
        if isinstance(error, OmegaConfBaseException):
            raise
        raise InputError(f"hydra.job.env_copy names {error}, which is not set. Set it, or leave it out.") from error


def settings_from(config: DictConfig) -> RunSettings:
    if "hydra" not in config:
        return settings_from_values(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    own = copy.deepcopy(config)
    HydraConfig.instance().set_config(copy.deepcopy(config))  # For ${hydra:...}.
    with open_dict(own):
        del own["hydra"]
    settings = settings_from(own)
    OmegaConf.copy_cache(own, config)
    return settings


def settings_from_values(values: Any) -> RunSettings:
    for kind in _GROUPS:
        if not isinstance(values.get(kind), dict) or "name" not in values[kind]:
            raise InputError(f"no {kind} is chosen. Set {kind} to one of: {', '.join(plugins.names(kind))}.")
        plugin = plugins.load(kind, str(values[kind]["name"]))
        values[kind] = validate(plugin.settings_class, values[kind], kind)
    values["features"] = {
        name: validate(plugins.load("feature", name).settings_class, options or {}, f"features.{name}")
        for name, options in (values.get("features") or {}).items()
    }
    values["problem"] = _resolved(values["problem"])
    return validate(RunSettings, values)


def _resolved(settings: ProblemSettings) -> ProblemSettings:
    problem_class = plugins.load("problem", settings.name)
    if lack := extras.missing(problem_class.extra):
        raise InputError(f"the problem {settings.name} {lack}")
    if settings.suite == "hard" and not problem_class.has_hard_suite:
        others = [name for name, other in plugins.loadable("problem").items() if other.has_hard_suite]
        raise InputError(f"the problem {settings.name} has no hard suite. These do: {', '.join(others)}.")
    resolved: ProblemSettings = problem_class.resolve(settings)
    if len(set(resolved.tasks)) < len(resolved.tasks):
        raise InputError("problem.tasks names a task twice. Name each once.")
    return resolved


def validate(settings_class: type[S], values: Any, prefix: str = "") -> S:
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, filter(None, [prefix, *first["loc"]])))
        if first["type"] == "extra_forbidden":
            raise InputError(f"unknown setting {key!r}. `playfield list` shows every setting.") from error
        if first["type"] == "missing":
            raise InputError(f"{key} has no value. Set it with {key}=...") from error
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{key}={first['input']!r} is not valid: {reason}." if key else f"{reason}.") from error
