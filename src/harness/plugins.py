"""Finds plugins by their entry points. Built-in ones are found in the same way as any other."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal

from harness.errors import InputError, unknown_name

Kind = Literal["problem", "protocol", "agent", "feature"]
KINDS: tuple[Kind, ...] = ("problem", "protocol", "agent", "feature")


_all_entry_points = cache(entry_points)


def _entry_points(kind: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in _all_entry_points().select(group=f"playfield.{kind}s")}


def names(kind: Kind) -> list[str]:
    return sorted(_entry_points(kind))


def load(kind: Kind, name: str) -> Any:
    entries = _entry_points(kind)
    if name not in entries:
        raise InputError(unknown_name(kind, name, entries))
    entry = entries[name]
    try:
        return entry.load()
    except Exception as error:  # One broken plugin must not take the commands of the others with it.
        # An entry point written as `module:Class [extra]` names the extra that it needs.
        if entry.extras and entry.dist:
            fix = f"Install it from its checkout with: pip install '.[{','.join(entry.extras)}]'"
        else:
            fix = "Run `playfield doctor`, which looks for a package that shadows it."
        raise InputError(f"the {kind} {name!r} cannot be loaded ({error}). {fix}") from error


def loadable(kind: Kind) -> dict[str, Any]:
    """Those that can be loaded here, by name."""
    found = {}
    for name in names(kind):
        with suppress(InputError):
            found[name] = load(kind, name)
    return found


def config_folders() -> list[Path]:
    """The folders of Hydra config files that installed packages declare."""
    return [Path(entry.load()) for _, entry in sorted(_entry_points("config").items())]


def top_level_packages() -> set[str]:
    """The packages that hold Playfield and its plugins."""
    entries = [entry for kind in (*KINDS, "config") for entry in _entry_points(kind).values()]
    return {"harness"} | {entry.module.partition(".")[0] for entry in entries}
