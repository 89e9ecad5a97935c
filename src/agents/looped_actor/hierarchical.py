"""Learns from recorded play in two levels, so that no value has to tell one step from the next over a long horizon.

This is HIQL (Park et al., 2023, arXiv:2307.11949) with its subgoals at the events of `events.py`. A goal that is 300
steps away is then ten events away. f is a state's features, f' those after the next event, and g a goal's.

    value:       expectile regression of V(f, g) on -1 + gamma * V_target(f', g), where V is 0 at the goal
    high level:  the event's kind and f', weighted by exp(alpha * advantage)
    low level:   the next few recorded actions, given the observation and f'

Shapes in comments use B for the batch, O for the size of an observation, A for that of an action, and F for features.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from harness import Json, TrainingJob

from .building import make_trunk
from .events import Events, find_events
from .model.core import Params
from .model.goals import Actor, GoalActor, Hierarchy, MlpActor, goal_inputs
from .offline import OfflineLearner, Play, ValueMlp
from .settings import ActorKind, HierarchicalSettings, LoopedActorSettings

Metrics = dict[str, Array]

_GOAL_IS_NEXT, _GOAL_IS_LATER = 0.2, 0.3
"""These shares of the goals are the next event and one soon after it. The rest are any event."""
_MEAN_EVENTS_AHEAD = 4
_SAME = 0.05
"""A goal is met if no feature is further from it than this many standard deviations."""
_SUBGOAL_NOISE = 0.03
"""The low level's subgoals get this noise, since those of the high level are never exact."""
_STATE_SCALE = 0.1
"""Play has few events in each state. At full scale, the value and the high level would memorise which those were."""
_MAX_WEIGHT = 20.0


class Dataset(NamedTuple):
    obs: Array  # [rows, O], standardised
    actions: Array  # [rows, A]
    rows: Array  # [N], those whose next event has a kind and lies in their episode, with a whole chunk of actions
    next_events: Array  # [N], indices into the two below
    event_rows: Array  # [events]
    event_kinds: Array  # [events]


class Batch(NamedTuple):
    obs: Array  # [B, O]
    actions: Array  # [B, chunk * A]
    kind: Array  # [B], of the next event
    next_obs: Array  # [B, O], after it
    goal: Array  # [B, O]
    noise: Array  # [B, F]


class TrainState(NamedTuple):
    params: Params  # Of the `actor` and the `value`.
    target_params: Params
    opt_state: optax.OptState


def make_dataset(obs: Array, play: Play, events: Events, chunk: int) -> Dataset:
    rows, ends = np.arange(events.rows[-1]), np.flatnonzero(play["terminals"])
    next_events, last_rows = np.searchsorted(events.rows, rows, "right"), ends[np.searchsorted(ends, rows)]
    is_usable = (events.rows[next_events] <= last_rows) & (rows + chunk <= last_rows) & (events.kind[next_events] >= 0)
    indices = (x.astype(np.int32) for x in (rows[is_usable], next_events[is_usable], events.rows, events.kind))
    return Dataset(obs, play["actions"].astype(np.float32), *indices)


@dataclass(frozen=True)
class Hierarchical:
    """The algorithm, as pure functions."""

    settings: HierarchicalSettings
    policy: Hierarchy

    @property
    def optimiser(self) -> optax.GradientTransformation:
        """AdamW with gradient clipping. The schedule is applied in `update`."""
        adamw = optax.adamw(self.settings.learning_rate, weight_decay=self.settings.weight_decay)
        return optax.chain(optax.clip_by_global_norm(1.0), adamw)

    def init(self, key: Array) -> TrainState:
        (actor_key, value_key), features = jax.random.split(key), jnp.zeros(len(self.policy.features))
        value = ValueMlp(tuple(self.settings.hidden)).init(value_key, *[features] * 3)
        params = {"actor": self.policy.init(actor_key), "value": value}
        return TrainState(params, jax.tree.map(jnp.copy, value), self.optimiser.init(params))

    def v(self, params: Params, features: Array, goal: Array) -> Array:
        """Return V(f, g), as [B]. It is 0 where the goal is met."""
        value = ValueMlp(tuple(self.settings.hidden)).apply(params, *goal_inputs(features, goal, _STATE_SCALE))
        return jnp.where(abs(goal - features).max(-1) < _SAME, 0, value)

    def sample_batch(self, dataset: Dataset, key: Array) -> Batch:
        row_key, offset_key, random_key, mixture_key, noise_key = jax.random.split(key, 5)
        shape, n_events = (self.settings.batch_size,), len(dataset.event_rows)
        index = jax.random.randint(row_key, shape, 0, len(dataset.rows))
        row, event = dataset.rows[index], dataset.next_events[index]

        # A later event that lies past the episode's end serves as one more random goal.
        later = (event + jax.random.geometric(offset_key, 1 / _MEAN_EVENTS_AHEAD, shape)) % n_events
        u, anywhere = jax.random.uniform(mixture_key, shape), jax.random.randint(random_key, shape, 0, n_events)
        goal = jnp.where(u < _GOAL_IS_NEXT, event, jnp.where(u < _GOAL_IS_NEXT + _GOAL_IS_LATER, later, anywhere))

        actions = dataset.actions[row[:, None] + jnp.arange(self.settings.chunk)].reshape(*shape, -1)
        next_obs, goal_obs = (dataset.obs[dataset.event_rows[one]] for one in (event, goal))
        noise = _SUBGOAL_NOISE * jax.random.normal(noise_key, (*shape, len(self.policy.features)))
        return Batch(dataset.obs[row], actions, dataset.event_kinds[event], next_obs, goal_obs, noise)

    def loss(self, params: Params, target_params: Params, batch: Batch) -> tuple[Array, Metrics]:
        """Return the sum of the three losses, each of which reaches only its own network, and the metrics."""
        settings, policy, actor = self.settings, self.policy, params["actor"]
        features, next_features, goal = map(policy.features_of, (batch.obs, batch.next_obs, batch.goal))

        v = self.v(params["value"], features, goal)
        advantage = -1 + settings.discount * self.v(target_params, next_features, goal) - v
        is_open = abs(goal - features).max(-1) >= _SAME
        asymmetry = jnp.where(advantage >= 0, settings.expectile, 1 - settings.expectile)
        value_loss = jnp.mean(is_open * asymmetry * advantage**2)

        weight = is_open * jnp.exp(settings.alpha * jax.lax.stop_gradient(advantage)).clip(max=_MAX_WEIGHT)
        logits, values, high_depth = policy.propose(actor["high"], features, goal)
        kind_loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch.kind)
        subgoal_loss = abs(values - next_features).mean(-1, where=jnp.array(policy.kinds)[batch.kind])
        high_loss = (weight * (kind_loss + subgoal_loss)).sum() / (weight.sum() + 1e-6)

        subgoal = policy.subgoal(batch.obs, batch.kind, next_features + batch.noise)
        means, low_depth = policy.low(actor["low"], batch.obs, subgoal)
        # The absolute error follows the commonest way to act, where the squared one would blend them all.
        low_loss = abs(means - batch.actions).mean()

        return value_loss + high_loss + low_loss, {
            "loss/value": value_loss,
            "loss/high": high_loss,
            "loss/low": low_loss,
            "value": v.mean(),
            "depth": jnp.maximum(high_depth, low_depth).mean(),
        }

    def update(self, state: TrainState, batch: Batch, rate_scale: Array) -> tuple[TrainState, Metrics]:
        grads, metrics = jax.grad(self.loss, has_aux=True)(state.params, state.target_params, batch)
        updates, opt_state = self.optimiser.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, optax.tree.scale(rate_scale, updates))
        target_params = optax.incremental_update(params["value"], state.target_params, self.settings.target_rate)
        return TrainState(params, target_params, opt_state), metrics


class HierarchicalLearner(OfflineLearner):
    """Runs `Hierarchical` for the harness. One of its updates is `updates_per_call` gradient steps."""

    def __init__(self, job: TrainingJob[LoopedActorSettings]) -> None:
        super().__init__(job)
        self._settings = settings = job.settings.hierarchical
        self.check_divisible(settings.batch_size, "agent.hierarchical.batch_size")
        self.noise, self.steps_per_update = settings.noise, settings.updates_per_call
        self.updates = -(-settings.updates // settings.updates_per_call)

        play = self.load_play(standardise=True)
        obs = (play["observations"].astype(np.float32) - self.obs_statistics["mean"]) / self.obs_statistics["std"]
        events = find_events(obs, play["terminals"].astype(bool), self.goal_mask)
        dataset = make_dataset(obs, play, events, settings.chunk)
        self.hash_dataset(dataset)
        self._dataset, (n_kinds, n_features) = self.replicated(dataset), events.kinds.shape
        self._facts = {"events": len(events.rows), "kinds": n_kinds, "features": events.features.tolist()}
        job.note(f"the play has {len(events.rows):,} events, of {n_kinds} kind(s), which change {n_features} numbers")

        high = self._make_level(settings.high, n_features, n_kinds + n_features, _STATE_SCALE)
        low = self._make_level(settings.low, obs.shape[1], settings.chunk * self.action_size, 1.0)
        self.policy = Hierarchy(high, low, events.features.tolist(), events.kinds.tolist())
        self._algorithm = Hierarchical(settings, self.policy)
        init_key, self._batch_key = jax.random.split(self.key)
        self.state = self.replicated(jax.jit(self._algorithm.init)(init_key))
        self._compiled_train = jax.jit(self._train, donate_argnums=0)

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        key, rate_scale = jax.random.fold_in(self._batch_key, number), 1 - self.fit_schedule(number)
        self.state, metrics = self._compiled_train(self.state, self._dataset, key, np.float32(rate_scale))
        return {name: float(value) for name, value in metrics.items()}

    def _make_level(self, kind: ActorKind, n_inputs: int, n_outputs: int, state_scale: float) -> Actor:
        if kind == "mlp":
            return MlpActor(tuple(self._settings.hidden), n_inputs, n_outputs, state_scale)
        return GoalActor(make_trunk(self.job.settings), True, n_inputs, n_outputs, state_scale)

    def _train(self, state: TrainState, dataset: Dataset, key: Array, rate_scale: Array) -> tuple[TrainState, Metrics]:
        def train_step(state: TrainState, key: Array) -> tuple[TrainState, Metrics]:
            return self._algorithm.update(state, self.sharded(self._algorithm.sample_batch(dataset, key)), rate_scale)

        state, metrics = jax.lax.scan(train_step, state, jax.random.split(key, self.steps_per_update))
        return self.replicated(state), jax.tree.map(jnp.mean, metrics)

    def facts(self) -> dict[str, Json]:
        return super().facts() | {"algorithm": "hierarchical"} | self._facts
