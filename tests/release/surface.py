"""All that a program can be written against, as a set of lines."""

import argparse
import inspect
from contextlib import closing
from types import SimpleNamespace

import harness
from harness import plugins
from harness.cli.main import _parser
from harness.paths import BUILTIN_CONFIGS
from harness.server.app import Api
from harness.settings import RunSettings, Settings


def _callable(name, function):
    """Callers rely on the name and the place of each parameter, and on being able to leave it out."""
    yield f"python {name}"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name not in ("self", "cls"):
            where = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
            yield f"python {name} takes {parameter.name}{where}"
            if parameter.default is not parameter.empty:
                yield f"python {name} needs no {parameter.name}"


def _python():
    for name in harness.__all__:
        thing = getattr(harness, name)
        yield from _callable(name, thing) if inspect.isfunction(thing) else [f"python {name}"]
        bases = thing.__mro__ if inspect.isclass(thing) else ()
        for base in (base for base in bases if base.__module__.startswith("harness.")):
            for member in {*vars(base), *vars(base).get("__annotations__", ())} - {"model_config", "model_post_init"}:
                if not member.startswith("_"):
                    value = getattr(thing, member, None)
                    is_ours = inspect.isroutine(value) and value.__module__.startswith("harness.")
                    yield from _callable(f"{name}.{member}", value) if is_ours else [f"python {name}.{member}"]


def _commands(parser):
    yield f"command {parser.prog}"
    for action in parser._actions:
        yield from (f"command {parser.prog} {flag}" for flag in action.option_strings if action.dest != "help")
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _commands(command)


def _keys(prefix, model):
    for name, field in model.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, Settings):
            yield from _keys(f"{prefix}{name}.", field.annotation)
        else:
            yield f"{prefix}{name}"


def _settings():
    yield from _keys("setting ", RunSettings)
    for kind in plugins.KINDS:
        for name in plugins.names(kind):
            yield from _keys(f"setting {kind}={name} ", plugins.load(kind, name).settings_class)
    for path in BUILTIN_CONFIGS.glob("*/**/*.yaml"):
        yield f"config {path.parent.relative_to(BUILTIN_CONFIGS)}={path.stem}"


def routes():
    with closing(Api(SimpleNamespace(problem=None), None, "token", {}, print, queries={"Read": dict})) as api:
        app = api.app._app
        paths = app.openapi()["paths"] | {app.openapi_url: ["get"]}
    return [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]


def surface():
    return {*_python(), *_commands(_parser()), *_settings(), *(f"route {route}" for route in routes())}
