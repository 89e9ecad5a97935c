"""Finds the events in recorded play: the moments at which something that was moved has come to rest.

Goals are about objects, and an object differs from the arm in that it mostly stays as it is. So the numbers of an
observation that stand still are taken as the goal's features, and each lasting change of them is an event. Nothing here
knows a task. Observations are standardised, so thresholds are in standard deviations.

Shapes in comments use O for the size of an observation, F for the features, E for events and K for their kinds.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from harness import InputError

Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]

_STILL, _CHANGED = 0.003, 0.25
"""A number stands still if a step moves it by less than the first. An event moves one by more than the second."""
_STEPS_AT_REST = 2
_LEAST_SHARE_AT_REST = 0.3
_LEAST_SHARE_OF_A_KIND = 0.02


class Events(NamedTuple):
    features: Indices  # [F], into an observation
    kinds: Mask  # [K, F], the features that each kind of event changes
    rows: Indices  # [E], where each event is complete
    kind: Indices  # [E], or -1 for one that is too rare to have a kind


def find_events(obs: NDArray[Any], is_final: Mask, candidates: Mask) -> Events:
    """Find the events in observations [rows, O]. Only `candidates` [O] may become features."""
    is_still = np.abs(np.diff(obs, axis=0, append=obs[-1:])) < _STILL
    is_still[is_final] = False
    features = _resting_together(is_still, candidates)
    _, changes = _lasting_changes(obs[:, features], is_still[:, features], is_final)
    # What only twitches, as a button's travel does, would delay each event until it has settled.
    features = features[changes.sum(0) > _LEAST_SHARE_OF_A_KIND * len(changes)]
    if not len(features):
        raise InputError(
            "nothing in the recorded play is moved and then left at rest, so it has no subgoals. "
            "Use agent.algorithm=gciql."
        )
    rows, changes = _lasting_changes(obs[:, features], is_still[:, features], is_final)
    kinds = _kinds(changes)
    covers = np.asarray((kinds[None] >= changes[:, None]).all(-1))  # [E, K]
    return Events(features, kinds, rows, np.where(covers.any(1), covers.argmax(1), -1))


def _resting_together(is_still: Mask, candidates: Mask) -> Indices:
    """Take one number after another, the stillest first, as long as they often all stand still at once."""
    chosen, at_rest = [], np.ones(len(is_still), bool)
    for index in np.argsort(-is_still.mean(0), kind="stable"):
        if candidates[index] and (together := at_rest & is_still[:, index]).mean() >= _LEAST_SHARE_AT_REST:
            chosen.append(index)
            at_rest = together
    return np.array(sorted(chosen), np.int64)


def _lasting_changes(features: NDArray[Any], is_still: Mask, is_final: Mask) -> tuple[Indices, Mask]:
    """Return the rows at rest that differ from their episode's last such row, and the features that differ, [E, F]."""
    at_rest = np.flatnonzero(sliding_window_view(is_still.all(1), _STEPS_AT_REST).all(1))
    episode = np.cumsum(is_final)[at_rest]
    changes = np.abs(np.diff(features[at_rest], axis=0)) > _CHANGED
    is_event = changes.any(1) & (episode[1:] == episode[:-1])
    return at_rest[1:][is_event], changes[is_event]


def _kinds(changes: Mask) -> Mask:
    """Return the common sets of changed features, the commonest first, without those that an earlier one contains.

    So a cube that happens to be moved along one axis alone is no kind of its own.
    """
    distinct, counts = np.unique(changes, axis=0, return_counts=True)
    kinds: list[Mask] = []
    for index in np.argsort(-counts, kind="stable"):
        is_common = not kinds or counts[index] >= _LEAST_SHARE_OF_A_KIND * len(changes)
        if is_common and not any((kind >= distinct[index]).all() for kind in kinds):
            kinds.append(distinct[index])
    return np.array(kinds)
