"""Public functions whose machinery is imported only when they are called."""

from typing import Any

from harness import extras
from harness.errors import InputError
from harness.problem import Extra


def check_problem(*overrides: str) -> None:
    """Raise `AssertionError` unless the problem that these overrides choose keeps the contract."""
    from harness.checks.conformance import conform

    if failures := [f"{one.task}: {one.name}: {one.detail}" for one in conform(overrides) if one.ok is False]:
        raise AssertionError("\n".join(failures))


def connect(url: str = "http://127.0.0.1:8040", token: str | None = None) -> Any:
    """A `gymnasium.Env` on what `playfield serve` serves. The token defaults to `$PLAYFIELD_TOKEN`."""
    if lack := extras.missing(Extra("gymnasium", ["gymnasium"])):
        raise InputError(f"harness.connect {lack}")
    from harness.server.gymnasium_client import ServedEnv

    return ServedEnv(url, token)
