"""`playfield audit`."""

import os
from argparse import Namespace
from pathlib import Path

from harness.audit.corpus import require_corpus
from harness.audit.wording import as_lines
from harness.cli.output import emit
from harness.errors import InputError


def audit(arguments: Namespace) -> int:
    corpus = [path.expanduser() for path in arguments.corpus]
    require_corpus(corpus)
    # A run's folder may have "=" in its name. `Path.is_dir` would fail on a setting too long for a name.
    runs = [word for word in arguments.subject if os.path.isdir(word) or not ("=" in word or word.startswith("~"))]
    settings = [word for word in arguments.subject if word not in runs]
    if len(runs) > 1 or (runs and (settings or arguments.overrides)):
        raise InputError("audit takes one run folder, or settings that name a problem. Give one or the other.")
    if runs:
        from harness.audit.run import audit_run

        document = audit_run(Path(runs[0]), corpus, arguments.data, arguments.trust)
    else:
        from harness.audit.problem import audit_problem
        from harness.config import as_typed, load_settings

        if arguments.data or arguments.trust:
            raise InputError("--data and --trust go with a run. For a problem's levels, write problem.data=PATH.")
        document = audit_problem(load_settings([*map(as_typed, settings), *arguments.overrides]), corpus)
    emit(arguments, document, as_lines(document))
    is_unfinished = document.get("state", "finished") != "finished"
    return int(document["undermined"] or is_unfinished or (arguments.strict and bool(document["not_made"])))
