"""`playfield data fetch` and `data check`."""

import re
from argparse import Namespace
from typing import Any

from harness import datasets, plugins
from harness.cli.output import emit
from harness.errors import InputError, unknown_name
from harness.problem import Problem
from harness.splits.sources import digest
from harness.terminal import progress


def fetch(arguments: Namespace) -> int:
    problems = plugins.loadable("problem")
    offered = {data_set.name: [data_set] for problem in problems.values() for data_set in problem.data_sets}
    offered |= {name: list(problem.data_sets) for name, problem in problems.items() if problem.data_sets}
    if arguments.name not in offered:
        raise InputError(unknown_name("data set", arguments.name, offered))
    wanted, lines = offered[arguments.name], []
    fetched: list[dict[str, Any]] = []
    if arguments.url and len(wanted) > 1:
        raise InputError(f"--url is for one data set. Name one of: {', '.join(one.name for one in wanted)}.")
    for data_set in wanted:
        if not (cached := datasets.is_fetched(data_set)):
            datasets.fetch(data_set, arguments.url or data_set.url)
        fetched.append({"name": data_set.name, "folder": str(data_set.folder), "credit": data_set.credit})
        fetched[-1]["cached"] = cached
        state = "was already in" if cached else "is now in"
        lines += [f"{data_set.name} {state} {data_set.folder}, where runs find it.", f"{data_set.credit}."]
    emit(arguments, {"cached": all(one["cached"] for one in fetched), "data_sets": fetched}, lines)
    return 0


def check(arguments: Namespace) -> int:
    complaints = []
    for name, problem_class in plugins.loadable("problem").items():
        if problem_class.read_starts.__func__ is vars(Problem)["read_starts"].__func__:
            continue  # It has no level files.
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
            names_a_line = bool(re.match(rf"{re.escape(str(arguments.file))}:\d", str(error)))
            complaints.append(((levels, names_a_line), error))
            continue
        if levels:
            counts = {"levels": levels, "distinct_starts": len(identities), "distinct_families": len(families)}
            line = f"{name}: {levels:,} levels, {len(identities):,} distinct, in {len(families):,} families."
            emit(arguments, {"problem": name, **counts}, [line])
            return 0
    # The reader that got furthest is the one whose format it is.
    raise max(complaints, key=lambda one: one[0])[1] if complaints else InputError("no installed problem reads it.")
