"""Parses the command line, and turns every expected failure into one line and an exit status."""

import argparse
import json
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from harness.cli.report import add_arguments as add_report
from harness.cli.viz import add_arguments as add_viz
from harness.errors import InputError, PlayfieldError
from harness.terminal import printable

_OVERRIDES = "Settings follow as Hydra overrides (key=value); `playfield list` shows them all."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="playfield", description="Scores agents and controllers on episodes nobody has seen.")
    parser.add_argument("--version", action="version", version=f"playfield {version('playfield')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(group: "argparse._SubParsersAction[_Parser]", name: str, handler: str, text: str) -> _Parser:
        command = group.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(handler=handler)
        return command

    run = add(commands, "run", "experiments:run", "run one experiment, or a sweep")
    score = add(commands, "score", "experiments:score", "score a controller, with no agent")
    score.add_argument("path", type=Path, metavar="PATH", help="a solution.py, or a folder with one")
    for command in (run, score):
        command.epilog = _OVERRIDES
        command.set_defaults(overrides=[])
        command.add_argument("-m", "--multirun", action="store_true", help="sweep over key=a,b")
        command.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the configuration and stop")
        command.add_argument("--resolve", action="store_true", help="with --cfg: fill in interpolations")
        command.add_argument("--config-dir", type=Path, metavar="DIR", help="a folder of your own config groups")

    resume = add(commands, "resume", "experiments:resume", "finish a run, a score or a sweep that was interrupted")
    resume.add_argument("run", type=Path, metavar="RUN")
    resume.epilog = "Settings that describe the machine, such as limits.agent_memory_mb=16000, may follow."
    resume.set_defaults(overrides=[])

    verify = add(commands, "verify", "checks:verify", "replay a run's episodes and check its receipts")
    verify.add_argument("run", type=Path, metavar="RUN")
    audit = add(commands, "audit", "audit:audit", "look for contamination and misconduct in a run, or in a problem")
    audit.add_argument("subject", nargs="*", metavar="RUN | key=value", help="a run, or settings that name a problem")
    corpus = "training data made elsewhere: a text or JSONL file, or a folder; may be repeated"
    audit.add_argument("--corpus", type=Path, action="append", default=[], metavar="PATH", help=corpus)
    audit.set_defaults(overrides=[])
    for command in (verify, audit):
        command.add_argument("--data", type=Path, help="where the run's levels are on this machine")
        command.add_argument("--trust", action="store_true", help="let the run's settings name a module or a file")
        command.add_argument("--strict", action="store_true", help="fail if any check could not be made")
    add_report(add(commands, "report", "report:report", "compare runs, with intervals"))
    add_viz(add(commands, "viz", "viz:viz", "show a folder of runs in the browser"))
    add(commands, "list", "listing:list_plugins", "show the plugins and every setting")
    add(commands, "doctor", "checks:doctor", "check that this machine is ready")
    probe = add(commands, "probe", "checks:probe", "prove that the sandbox confines, by trying")
    probe.epilog = "sandbox=bubblewrap or sandbox=landlock tries that back end, and not the one that a run would take."
    probe.set_defaults(overrides=[])

    agentcheck = add(commands, "agentcheck", "checks:agentcheck", "launch each agent program against a scripted model")
    agentcheck.add_argument("--live", action="store_true", help="also make one small call to the real provider")
    agentcheck.epilog = "agent=NAME checks one; its settings may follow."
    agentcheck.set_defaults(overrides=[])

    serve = add(commands, "serve", "problems:serve", "serve a problem's training episodes over HTTP")
    serve.add_argument("--port", type=int, default=8040, help="on 127.0.0.1; 0 for any free one (default 8040)")
    conform = add(commands, "conform", "problems:conform", "check that a problem keeps the contract")
    for command in (serve, conform):
        command.epilog = _OVERRIDES
        command.set_defaults(overrides=[])

    data = commands.add_parser("data", help="fetch a data set, or check a level file")
    data_commands = data.add_subparsers(required=True, metavar="COMMAND")
    fetch = add(data_commands, "fetch", "data:fetch", "download a public data set, which runs then find")
    fetch.add_argument("name", metavar="NAME")
    fetch.add_argument("--url", help="a mirror to download from")
    add(data_commands, "check", "data:check", "read a level file").add_argument("file", type=Path, metavar="FILE")
    return parser


def _dispatch(argv: Sequence[str]) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if word.startswith("-") or "overrides" not in arguments]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:
        from harness.config import as_typed

        arguments.overrides = [*map(as_typed, rest)]
    # Imported only now, so that each command pays for no libraries but its own.
    module, _, function = arguments.handler.partition(":")
    return int(getattr(import_module(f"harness.cli.{module}"), function)(arguments))


def main() -> int:
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:  # Leave nohup's choice alone.
            signal.signal(ending, signal.default_int_handler)
    try:
        return _dispatch(sys.argv[1:])
    except PlayfieldError as error:
        return _fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        return _fail("interrupted.", 1)
    except OSError as error:
        return _fail(str(error), 1)


def _fail(message: str, status: int) -> int:
    print(f"playfield: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    return status
