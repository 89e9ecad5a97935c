"""The replay, which stays on the device, and the stretches of a plan that may go into it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agents.sequence_learners.model.networks import Seen
from agents.sequence_learners.model.plans import END, Plan
from agents.sequence_learners.settings import SequenceSettings


class Entry(NamedTuple):
    """Its target is `reward + carry * value(following)`."""

    seen: Seen
    choice: Any
    reward: Any
    carry: Any
    """The discount, or 0 if the game ended. Running out of steps does not end it."""
    following: Seen


class Trail(NamedTuple):
    """One game's plan so far."""

    plan: Plan
    played: Any
    seen: Seen
    """Before each move."""
    rewards: Any


class Stretches(NamedTuple):
    """The runs of moves that end with the one just played. Each field has one row for each."""

    entries: Entry
    """Their `choice` is that of the whole plan."""
    first: Any
    """How many moves of the plan came before. Row `n` has `n`, and is void if that is all that were played."""
    length: Any
    moves: Any
    """Padded. If the game ended they include the plan's unplayed moves, which would have changed nothing."""
    is_last: Any
    """Whether nothing more of the plan will be played."""
    is_cut_short: Any
    """Whether the step limit took some of it."""


def stretches(
    settings: SequenceSettings, trail: Trail, following: Seen, over: Any, done: Any
) -> tuple[Stretches, Stretches]:
    """The last move by itself, and the runs from each earlier move on."""
    slots = jnp.arange(len(trail.rewards))
    is_last = done | (trail.played == trail.plan.length)
    per_move = settings.discounting == "per_move"
    powers = jnp.array([settings.discount**n for n in range(len(slots) + 1)], jnp.float32)

    def since(first: Any, seen: Seen, with_unplayed: Any) -> Stretches:
        length = trail.played - first
        weights = jnp.where((slots >= first) & (slots < trail.played), powers[slots - first] if per_move else 1, 0)
        carry = jnp.where(over, 0, powers[length if per_move else 1])
        entry = Entry(seen, trail.plan.choice, (weights * trail.rewards).sum(), carry, following)
        kept = jnp.where(with_unplayed, trail.plan.length, trail.played)
        moves = jnp.where(first + slots < kept, trail.plan.moves[jnp.minimum(first + slots, slots[-1])], END)
        return Stretches(entry, first, length, moves, is_last, done & ~over & (trail.played < trail.plan.length))

    last = trail.played[None] - 1
    each = jax.vmap(since, in_axes=(0, 0, None))
    return each(last, jax.tree.map(lambda rows: rows[last], trail.seen), False), each(slots, trail.seen, over)


class Replay(NamedTuple):
    entries: Entry
    size: Any
    cursor: Any

    @classmethod
    def empty(cls, like: Entry, capacity: int) -> "Replay":
        """`like` has the shapes of a batch."""
        entries = jax.tree.map(lambda rows: jnp.zeros((capacity, *rows.shape[1:]), rows.dtype), like)
        return cls(entries, jnp.int32(0), jnp.int32(0))

    def add(self, entries: Entry, wanted: Any) -> "Replay":
        """The wanted ones take the places of the oldest."""
        capacity, count = len(self.entries.reward), wanted.sum()
        places = jnp.where(wanted, (self.cursor + jnp.cumsum(wanted) - 1) % capacity, capacity)
        stored = jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), self.entries, entries)
        return Replay(stored, jnp.minimum(self.size + count, capacity), (self.cursor + count) % capacity)

    def sample(self, key: Any, count: int) -> Entry:
        places = jax.random.bits(key, (count,)) % jnp.maximum(self.size, 1).astype(jnp.uint32)
        batch: Entry = jax.tree.map(lambda rows: rows[places], self.entries)
        return batch
