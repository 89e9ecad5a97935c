"""`playfield data fetch` and `data check`."""

from argparse import Namespace
from contextlib import suppress
from typing import Any

from harness import datasets, plugins
from harness.cli.output import emit
from harness.errors import InputError, unknown_name
from harness.problem import Problem
from harness.splits.sources import digest
from harness.terminal import progress


def _problems() -> dict[str, type[Problem[Any]]]:
    """Those that can be loaded here."""
    problems = {}
    for name in plugins.names("problem"):
        with suppress(InputError):
            problems[name] = plugins.load("problem", name)
    return problems


def fetch(arguments: Namespace) -> int:
    offered = {problem.data_set.name: problem.data_set for problem in _problems().values() if problem.data_set}
    if arguments.name not in offered:
        raise InputError(unknown_name("data set", arguments.name, offered))
    data_set = offered[arguments.name]
    if not (cached := datasets.is_fetched(data_set)):
        datasets.fetch(data_set, arguments.url or data_set.url)
    document = {"name": data_set.name, "folder": str(data_set.folder), "cached": cached, "credit": data_set.credit}
    state = "was already in" if cached else "is now in"
    emit(
        arguments, document, [f"{data_set.name} {state} {data_set.folder}, where runs find it.", f"{data_set.credit}."]
    )
    return 0


def check(arguments: Namespace) -> int:
    complaints = []
    for name, problem_class in _problems().items():
        problem = problem_class(problem_class.settings_class(name=name), "file")
        levels, identities, families = 0, set(), set()
        try:
            with progress(f"Reading {arguments.file}", None) as advance:
                for start, _ in problem.read_starts(arguments.file):
                    levels += 1
                    identities.add(digest(problem.identity(start)))
                    families.add(digest(problem.family(start)))
                    advance(1)
        except InputError as error:
            complaints.append((levels, error))
            continue
        if levels:
            counts = {"levels": levels, "distinct_starts": len(identities), "distinct_families": len(families)}
            line = f"{name}: {levels:,} levels, {len(identities):,} distinct, in {len(families):,} families."
            emit(arguments, {"problem": name, **counts}, [line])
            return 0
    # The reader that got furthest is the one whose format it is.
    raise max(complaints, key=lambda one: one[0])[1] if complaints else InputError("no installed problem reads it.")
