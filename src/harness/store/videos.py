"""Draws a recorded episode as a GIF."""

import io
import math
from contextlib import closing
from pathlib import Path
from typing import Any

from harness.problem import Problem
from harness.store.files import write_whole

_MOST_FRAMES = 150
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 120, 1500


def write_gif(problem: Problem[Any], row: dict[str, Any], path: Path) -> None:
    actions = row["actions"]
    stride = max(1, math.ceil(len(actions) / _MOST_FRAMES))
    with closing(problem.new_game(row["start"], row["noise_seed"])) as game:
        frames = [game.picture()]
        for step, action in enumerate(actions, 1):
            game.step(action)
            if step % stride == 0 or step == len(actions):
                frames.append(game.picture())
    durations = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    content = io.BytesIO()
    frames[0].save(content, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    path.parent.mkdir(exist_ok=True)
    write_whole(path, content.getvalue())
