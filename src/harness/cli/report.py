"""`playfield report`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness.cli.output import emit
from harness.errors import InputError
from harness.results import Comparison, Results, compare
from harness.results.plain_text import as_lines


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="a run, or any folder above runs")
    command.add_argument("--metric", default="solve_rate", help="the report lists those on offer (default solve_rate)")
    command.add_argument("--aggregate", choices=Comparison.AGGREGATES, default="mean", help="what to rank by")
    command.add_argument("--by", choices=Comparison.GROUPINGS, default="settings", help="what makes runs one entry")
    command.add_argument("--baseline", metavar="ENTRY", help="compare every entry with this one")
    command.add_argument(
        "--include-unfinished",
        action="store_true",
        help="count crashed, interrupted and incomplete tasks as 0%% solved",
    )
    command.add_argument("--csv", action="store_true", help="print CSV")


def report(arguments: Namespace) -> int:
    if arguments.csv and arguments.json:
        raise InputError("--csv and --json are two forms of one report. Give one of them.")
    runs = []
    for folder in arguments.folders:
        if not (found := Results(folder).runs()):
            raise InputError(f"{folder} holds no run. Give a run's folder, or one above it, such as `experiments`.")
        runs += found
    comparison = compare(
        runs, arguments.metric, arguments.aggregate, arguments.include_unfinished, arguments.baseline, arguments.by
    )
    document = comparison.as_dict()
    emit(arguments, document, comparison.as_csv().splitlines() if arguments.csv else as_lines(document))
    return 0 if document["entries"] else 1
