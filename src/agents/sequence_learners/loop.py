"""The off-policy loop that all four learners run, as functions to compile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agents.sequence_learners.games import Game, Games, Step, where
from agents.sequence_learners.method import Kept, Method, Metrics, Model, falling
from agents.sequence_learners.model.plans import Plan
from agents.sequence_learners.replay import Replay, Trail, stretches


class Play(NamedTuple):
    games: Game
    trails: Trail
    replays: dict[str, Replay]
    next_start: Any
    step: Any


class Counts(NamedTuple):
    decisions: Any = 0.0
    planned_moves: Any = 0.0
    episodes: Any = 0.0
    solved: Any = 0.0
    total_reward: Any = 0.0

    def adding(self, games: Game, trails: Trail, step: Step, counts: Any = True) -> "Counts":
        decided, done = step.decided & counts, step.done & counts
        new = (decided, decided * trails.plan.length, done, done & step.solved, done * games.total_reward)
        return Counts(*(old + rows.sum() for old, rows in zip(self, new, strict=True)))


@dataclass(frozen=True)
class Loop:
    method: Method[Any]
    games: Games
    shared_out: Callable[[Any], Any] = lambda batch: batch
    """Divides a batch among the devices."""

    def begin(self, key: Any, starts: Game) -> tuple[Model, Play]:
        settings, count = self.method.settings, len(starts.steps_left)
        games = jax.tree.map(lambda rows: rows[jnp.arange(settings.envs) % count], starts)
        model = self.method.new_model(key, games.seen)
        trails = self._no_trails(model.online, games, key)
        unfinished = jnp.zeros(settings.envs, bool)
        kept = jax.eval_shape(self.kept, games, trails, Step(*[unfinished] * 4))
        replays = {name: Replay.empty(entries, settings.replay_size) for name, (entries, _) in kept.items()}
        return model, Play(games, trails, replays, jnp.int32(settings.envs % count), jnp.int32(0))

    def epsilon(self, step: Any) -> Any:
        settings, how = self.method.settings, self.method.settings.exploration
        return jnp.where(
            step < settings.learning_starts, 1, falling(how.first, how.last, how.share * settings.steps, step)
        )

    def kept(self, games: Game, trails: Trail, step: Step) -> Kept:
        def of_one(*game: Any) -> Kept:
            return self.method.keep(*stretches(self.method.settings, *game))

        kept = jax.vmap(of_one)(trails, games.seen, step.over, step.done)
        flat: Kept = jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), kept)
        return flat

    def advance(self, play: Play, offered: Plan, starts: Game, key: Any, counts: Counts) -> tuple[Play, Counts]:
        """One move of every game. Those that end take the next starts of the list."""
        games, trails, step = self.games.step(play.games, play.trails, offered, key)
        replays = {name: play.replays[name].add(*kept) for name, kept in self.kept(games, trails, step).items()}
        counts, count = counts.adding(games, trails, step), len(starts.steps_left)
        numbers = (play.next_start + jnp.cumsum(step.done) - 1) % count
        games = where(step.done, jax.tree.map(lambda rows: rows[numbers], starts), games)
        trails = trails._replace(played=jnp.where(step.done, trails.plan.length, trails.played))
        next_start = (play.next_start + step.done.sum()) % count
        return Play(games, trails, replays, next_start, play.step + len(numbers)), counts

    def update(self, model: Model, replays: dict[str, Replay], keys: Any, step: Any) -> tuple[Model, Metrics]:
        """It takes a key for each replay, and one more."""
        size = self.method.settings.batch_size
        batches = {name: replay.sample(keys[n], size) for n, (name, replay) in enumerate(replays.items(), 1)}
        return self.method.learn(model, self.shared_out(batches), keys[0], step)

    def train(
        self, model: Model, play: Play, starts: Game, key: Any, rounds: int
    ) -> tuple[Model, Play, Counts, Metrics]:
        """The metrics are sums over the updates, whose number they have too."""
        settings = self.method.settings
        moves, updates = (settings.steps_per_round // each for each in (settings.envs, settings.update_every))
        for_play, for_updates = jax.random.split(key)
        play_keys = jax.random.split(for_play, (rounds, moves, 2))
        update_keys = jax.random.split(for_updates, (rounds, updates, 1 + len(play.replays)))

        def one_round(carry: Any, keys: Any) -> tuple[Any, None]:
            model, play, counts, sums = carry

            def move(carry: tuple[Play, Counts], keys: Any) -> tuple[Any, None]:
                play, counts = carry
                offered = self.method.policy.explore(model.online, play.games.seen, keys[0], self.epsilon(play.step))
                return self.advance(play, offered, starts, keys[1], counts), None

            (played, counts), _ = jax.lax.scan(move, (play, counts), keys[0])

            def update(number: Any, carry: tuple[Model, Metrics]) -> tuple[Model, Metrics]:
                step = play.step + (number + 1) * settings.update_every
                model, metrics = self.update(carry[0], played.replays, keys[1][number], step)
                return model, jax.tree.map(jnp.add, carry[1], metrics | {"updates": 1.0})

            is_filled = jnp.array([replay.size > 0 for replay in played.replays.values()]).all()
            due = jnp.where(is_filled & (played.step > settings.learning_starts), updates, 0)
            model, sums = jax.lax.fori_loop(0, due, update, (model, sums))
            return (model, played, counts, sums), None

        sums = dict.fromkeys((*self.method.losses, "updates"), jnp.float32(0))
        counts = jax.tree.map(jnp.float32, Counts())
        (model, play, counts, sums), _ = jax.lax.scan(one_round, (model, play, counts, sums), (play_keys, update_keys))
        return model, play, counts, sums

    def validate(self, params: Any, starts: Game, key: Any) -> Counts:
        """One episode from each start."""
        settings = self.method.settings

        def move(carry: Any) -> Any:
            games, trails, is_live, counts, key = carry
            key, for_plans, for_noise = jax.random.split(key, 3)
            how = settings.validation.greedy, settings.play.epsilon
            offered = self.method.policy.play(params, games.seen, for_plans, *how)
            games, trails, step = self.games.step(games, trails, offered, for_noise)
            return games, trails, is_live & ~step.done, counts.adding(games, trails, step, is_live), key

        first = starts, self._no_trails(params, starts, key), starts.steps_left > 0, jax.tree.map(jnp.float32, Counts())
        counts: Counts = jax.lax.while_loop(lambda carry: carry[2].any(), move, (*first, key))[3]
        return counts

    def _no_trails(self, params: Any, games: Game, key: Any) -> Trail:
        return self.games.no_trails(games, jax.eval_shape(self.method.policy.explore, params, games.seen, key, 0.0))
