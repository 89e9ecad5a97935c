"""Exact labels for imitation, from the fewest steps that solve each position of a puzzle's cluster."""

from random import Random

import numpy as np

from harness import Labels

from .rules import board_of, codes, side_of, walls_of
from .solver import Layout

_LARGEST_CLUSTER = 60_000
_RANDOM_STEP_PROBABILITY = 0.15
_MOST_POSITIONS = 96
_EASY_DISTANCE = 20
"""A position that is nearer than this to the end is kept with a probability in proportion, as it teaches less."""


def label(board: str, seed: int) -> Labels | None:
    """Label the positions along four solutions: two from the board, and two from any positions of its cluster.

    Some of the steps are random, so that a network also learns to recover from its own mistakes.
    """
    layout, rng, side, walls = Layout.of(board), Random(seed), side_of(board), walls_of(board)
    if not (steps := layout.steps_in_cluster(_LARGEST_CLUSTER)):
        return None
    best_steps: dict[int, list[int]] = {}
    for position in (layout.start, layout.start, *rng.choices(list(steps), k=2)):
        while steps[position] and len(best_steps) < _MOST_POSITIONS:
            neighbours = layout.steps_from(position)
            best = [after for after in neighbours if steps[after] < steps[position]]
            if not best_steps or rng.random() * _EASY_DISTANCE < steps[position]:
                best_steps[position] = best
            position = rng.choice(neighbours if rng.random() < _RANDOM_STEP_PROBABILITY else best)
    if not best_steps:
        return None

    frames, optimal = [], np.zeros((len(best_steps), side * side, 2), bool)
    for row, (position, best) in enumerate(best_steps.items()):
        pieces = layout.pieces_at(position)
        frames.append(codes(board_of(side, pieces, walls)))
        for after in best:
            moved = pieces[abs(after - position).bit_length() // 3]
            optimal[row, moved.cells, int(after > position)] = True
    distances = np.array([steps[position] for position in best_steps], np.int16)
    return Labels(np.array(frames, np.int8).reshape(-1, side, side), distances, optimal.reshape(len(frames), -1))
