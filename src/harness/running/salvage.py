"""What stands of a scoring that was cut short. It will be signed with the rest, so nothing is taken on trust."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.engine import episode
from harness.engine.playing import Row, Rules
from harness.splits.pools import Draw
from harness.store import receipt
from harness.store.events import drop_torn_line
from harness.store.files import MALFORMED, check_format
from harness.store.replay import replay_difference
from harness.terminal import note, progress


def salvage(folder: Path, rules: Rules, draws: Iterator[Draw]) -> list[Row]:
    """The first rows, as far as they replay. A power cut can leave any bytes after them, which are cleared away."""
    rows: list[Row] = []
    if (episodes := folder / receipt.EPISODES).exists():
        drop_torn_line(episodes)
        size = 0
        with episodes.open("rb") as lines, progress(f"Checking {episodes}", None) as advance:
            for line, draw in zip(lines, draws, strict=False):
                if (row := _sound_row(line, rules, draw, len(rows), episodes)) is None:
                    note(f"{episodes}: episode {len(rows)} is damaged, so the frozen controller goes on from there.")
                    break
                rows.append(row)
                size += len(line)
                advance(1)
        os.truncate(episodes, size)
    for path in folder.iterdir():
        if path.name not in (receipt.CONTROLLER, receipt.EPISODES):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return rows


def _sound_row(line: bytes, rules: Rules, draw: Draw, index: int, path: Path) -> Row | None:
    with suppress(*MALFORMED):
        row: Row = msgspec.json.decode(line)
        check_format(row, f"{path}:{index + 1}", episode.FORMAT)
        if (
            episode.short_hash([row["start"], row["noise_seed"]])
            == episode.short_hash([draw.start, rules.noise_seed(draw)])
            and all(type(row[name]) is int for name in ("format", "index", "steps", "decisions"))
            and all(type(row.get(name, "")) is str for name in ("error", "output"))
            and replay_difference(rules.problem, row, index, rules.step_limit) is None
        ):
            return row
    return None
