"""`playfield list`."""

import inspect
import json
from argparse import Namespace
from collections.abc import Collection, Iterator
from typing import Any

from harness import extras, plugins
from harness.cli.output import emit
from harness.errors import InputError
from harness.settings import ControllerSettings, Limits, ProblemSettings, RunSettings, Settings
from harness.terminal import columns


def list_plugins(arguments: Namespace) -> int:
    document: dict[str, Any] = {
        f"{kind}s": {name: _plugin(kind, name) for name in plugins.names(kind)} for kind in plugins.KINDS
    }
    presets = (path.stem for folder in plugins.config_folders() for path in folder.glob("experiment/*.yaml"))
    document["experiments"] = sorted(presets)
    document["settings"] = (
        _options(RunSettings, "", {*plugins.KINDS, "features", "controller", "limits"})
        | _options(ProblemSettings, "problem.", {"name"})
        | _options(ControllerSettings, "controller.")
        | _options(Limits, "limits.")
    )
    emit(arguments, document, _lines(document))
    return 0


def _plugin(kind: plugins.Kind, name: str) -> dict[str, Any]:
    try:
        plugin = plugins.load(kind, name)
    except InputError as error:
        return {"available": False, "about": str(error), "options": {}}
    prefix = f"features.{name}." if kind == "feature" else f"{kind}."
    options = _options(plugin.settings_class, prefix, ProblemSettings.model_fields if kind == "problem" else {"name"})
    about, lack = (inspect.getdoc(plugin) or "").partition("\n")[0], extras.missing(getattr(plugin, "extra", None))
    return {"available": not lack, "about": f"{about} It {lack}" if lack else about, "options": options}


def _options(settings: type[Settings], prefix: str, leave_out: Collection[str] = ()) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, field in settings.model_fields.items():
        if name not in leave_out:
            default = "???" if field.is_required() else field.get_default(call_default_factory=True)
            if isinstance(default, Settings):
                options |= _options(type(default), f"{prefix}{name}.")
            else:
                options[prefix + name] = {"default": default, "about": field.description or ""}
    return options


def _lines(document: dict[str, Any]) -> Iterator[str]:
    def table(options: dict[str, Any], indent: str) -> list[str]:
        def shown(default: Any) -> str:
            return default if isinstance(default, str) else json.dumps(default, separators=(",", ":"))

        return columns(((f"{key}={shown(one['default'])}", one["about"]) for key, one in options.items()), indent)

    for kind in plugins.KINDS:
        for name, plugin in document[f"{kind}s"].items():
            yield f"{'features' if kind == 'feature' else kind}={name}"
            yield f"    {plugin['about']}"
            yield from table(plugin["options"], "    ")
    yield from (f"experiment={name}" for name in document["experiments"])
    yield ""
    yield from table(document["settings"], "")
