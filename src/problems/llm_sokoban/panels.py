"""The dialogue, beside the board in the viewer's player, which itself shows the next reply."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from harness import Block, Panel, PanelData, Text

_SPEAKERS = {"system": "System", "user": "User", "assistant": "Earlier reply"}


def _step(data: PanelData, row: dict[str, Any], step: int) -> Iterator[Block]:
    with closing(data.problem().new_game(row["start"], row["noise_seed"])) as game:
        for action in row["actions"][:step]:
            game.step(action)
        messages = game.observe()[0]
    for message in messages:
        yield Text(
            _SPEAKERS[message["role"]], message["content"], style="code" if message["role"] == "user" else "plain"
        )


PANELS = (Panel("Dialogue", step=_step),)
