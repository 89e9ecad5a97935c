"""`playfield viz`."""

import threading
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from harness.errors import InputError


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "folder",
        type=Path,
        nargs="?",
        default=Path("experiments"),
        metavar="DIR",
        help="a run, or a folder with runs at any depth (default experiments)",
    )
    command.add_argument("--port", type=int, default=8030, help="on 127.0.0.1; 0 for any free one (default 8030)")
    command.add_argument("--data", type=Path, help="where games of your own are, for replays that need them")
    command.add_argument("--trust", action="store_true", help="replay runs whose settings name a module to import")


def viz(arguments: Namespace) -> int:
    from importlib.metadata import entry_points

    from harness.cli.output import emit
    from harness.results import Results
    from harness.server.hosting import listen_on, serving

    folder = arguments.folder
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one that holds runs, or make a first run with `make run`.")
    if arguments.data and not arguments.data.exists():
        raise InputError(f"--data: {arguments.data} does not exist.")
    # The core may not import the viewer, so it is found as a plugin is.
    viewers = entry_points(group="playfield.viewers", name="builtin")
    if not viewers:
        raise InputError("the viewer is not installed. Install Playfield again from its checkout: pip install .")
    with listen_on(arguments.port) as listener, suppress(KeyboardInterrupt):
        app = viewers["builtin"].load()(Results(folder, arguments.data, arguments.trust))
        with serving(app, listener):
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
            emit(arguments, {"url": url, "folder": str(folder)}, [f"Showing {folder} at {url} until Ctrl-C."])
            threading.Event().wait()
    return 0
