"""Goal-conditioned implicit Q-learning (GCIQL; Park et al., 2025, after Kostrikov et al., 2022) from recorded play.

A transition (s, a, s') gets its goal g in hindsight. Its reward is 0 if g is s itself, which ends the episode, and
otherwise -1. One gradient step lowers the sum of three losses, each of which reaches only its own network:

    value:   expectile regression of V(s, g) on min Q_target(s, a, g)
    critic:  (Q(s, a, g) - r - gamma * V(s', g))^2, for each of two critics
    actor:   -min Q(s, pi(s, g), g) / mean |Q| + alpha * |pi(s, g) - a|^2 / 2      (DDPG+BC)

Shapes in comments use B for a batch, O for the size of an observation, and A for that of an action.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec
from numpy.typing import NDArray

from harness import Json, TrainingJob

from ..training.jax_learner import DEVICE_AXIS
from .building import make_trunk
from .model.core import Params
from .model.goals import Actor, GoalActor, MlpActor
from .offline import OfflineLearner, Play, ValueMlp
from .settings import GciqlSettings, LoopedActorSettings

Metrics = dict[str, Array]

_N_CRITICS = 2


class Dataset(NamedTuple):
    """The recorded episodes, one after another, with a row for each step."""

    obs: Array  # [rows, O], normalised
    actions: Array  # [rows, A]
    transition_rows: Array  # [transitions], all rows but the last of each episode
    final_rows: Array  # [transitions], the last row of each transition's episode


class Batch(NamedTuple):
    obs: Array  # [B, O]
    action: Array  # [B, A]
    next_obs: Array  # [B, O]
    value_goal: Array  # [B, O], for the value and the critics
    actor_goal: Array  # [B, O]
    at_goal: Array  # [B], whether the value goal is the very row of `obs`


class TrainState(NamedTuple):
    params: Params  # Of the `actor`, the `value` and the `critics`.
    target_params: list[Params]  # Of the target critics.
    opt_state: optax.OptState


def make_dataset(play: Play, statistics: Mapping[str, NDArray[np.float32]]) -> Dataset:
    is_final = play["terminals"].astype(bool)
    rows, episode_ends = np.flatnonzero(~is_final).astype(np.int32), np.flatnonzero(is_final).astype(np.int32)
    obs = (play["observations"].astype(np.float32) - statistics["mean"]) / statistics["std"]
    return Dataset(obs, play["actions"].astype(np.float32), rows, episode_ends[np.searchsorted(episode_ends, rows)])


def sample_batch(dataset: Dataset, key: Array, settings: GciqlSettings) -> Batch:
    """Sample transitions uniformly, and relabel them with goals."""
    row_key, offset_key, random_goal_key, mixture_key, actor_goal_key = jax.random.split(key, 5)
    shape = (settings.batch_size,)
    index = jax.random.randint(row_key, shape, 0, len(dataset.transition_rows))
    row, final_row = dataset.transition_rows[index], dataset.final_rows[index]

    # The value's goal is the current state, a state a geometric number of steps ahead, or any state.
    future_row = row + jnp.clip(jax.random.geometric(offset_key, 1 - settings.discount, shape), 1, final_row - row)
    random_row = jax.random.randint(random_goal_key, shape, 0, len(dataset.obs))
    u = jax.random.uniform(mixture_key, shape)
    is_current, is_in_episode = u < settings.goal_current, u < settings.goal_current + settings.goal_later
    value_goal_row = jnp.where(is_current, row, jnp.where(is_in_episode, future_row, random_row))

    # The actor's goal is uniform over the rest of the episode.
    actor_goal_row = jax.random.randint(actor_goal_key, shape, row + 1, final_row + 1)

    obs = dataset.obs
    return Batch(
        obs[row], dataset.actions[row], obs[row + 1], obs[value_goal_row], obs[actor_goal_row], value_goal_row == row
    )


@dataclass(frozen=True)
class Gciql:
    """The algorithm, as pure functions."""

    settings: GciqlSettings
    actor: Actor

    @property
    def mlp(self) -> ValueMlp:
        return ValueMlp(tuple(self.settings.hidden))

    @property
    def optimiser(self) -> optax.GradientTransformation:
        settings = self.settings
        return optax.chain(optax.clip_by_global_norm(settings.max_grad_norm), optax.adam(settings.learning_rate))

    def init(self, key: Array) -> TrainState:
        actor_key, value_key, *critic_keys = jax.random.split(key, 2 + _N_CRITICS)
        obs = goal = jnp.zeros(self.actor.observation_size)
        action = jnp.zeros(self.actor.action_size)
        params = {
            "actor": self.actor.init(actor_key),
            "value": self.mlp.init(value_key, obs, goal),
            "critics": [self.mlp.init(critic_key, obs, goal, action) for critic_key in critic_keys],
        }
        return TrainState(params, jax.tree.map(jnp.copy, params["critics"]), self.optimiser.init(params))

    def v(self, params: Params, obs: Array, goal: Array) -> Array:
        """Return V(s, g), as [B]."""
        return self.mlp.apply(params, obs, goal)

    def q(self, critics: list[Params], obs: Array, goal: Array, action: Array) -> Array:
        """Return each critic's Q(s, a, g), as [critics, B]."""
        return jnp.stack([self.mlp.apply(params, obs, goal, action) for params in critics])

    def loss(
        self, params: Params, target_params: list[Params], batch: Batch, mean_over_devices: Callable[[Array], Array]
    ) -> tuple[Array, Metrics]:
        """Return the sum of the three losses, and the metrics."""
        settings, frozen = self.settings, jax.lax.stop_gradient(params)

        v = self.v(params["value"], batch.obs, batch.value_goal)
        advantage = self.q(target_params, batch.obs, batch.value_goal, batch.action).min(0) - v
        value_loss = jnp.mean(jnp.where(advantage >= 0, settings.expectile, 1 - settings.expectile) * advantage**2)

        next_v = self.v(frozen["value"], batch.next_obs, batch.value_goal)
        td_target = jnp.where(batch.at_goal, 0, -1 + settings.discount * next_v)
        q = self.q(params["critics"], batch.obs, batch.value_goal, batch.action)
        critic_loss = jnp.mean(jnp.sum((q - td_target) ** 2, 0))

        action_mean, depth = self.actor(params["actor"], batch.obs, batch.actor_goal)
        actor_q = self.q(frozen["critics"], batch.obs, batch.actor_goal, jnp.clip(action_mean, -1, 1)).min(0)
        q_scale = mean_over_devices(jax.lax.stop_gradient(jnp.abs(actor_q).mean())) + 1e-6
        bc_loss = jnp.mean(0.5 * jnp.sum((action_mean - batch.action) ** 2, -1))
        actor_loss = -actor_q.mean() / q_scale + settings.alpha * bc_loss

        return value_loss + critic_loss + actor_loss, {
            "loss/value": value_loss,
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "cloning_error": bc_loss,
            "value": v.mean(),
            "depth": depth.mean(),
        }

    def update(self, mesh: Mesh, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        """Take one gradient step, with the batch divided among the devices, and update the target critics."""
        pmean = partial(jax.lax.pmean, axis_name=DEVICE_AXIS)
        replicated, sharded = PartitionSpec(), PartitionSpec(DEVICE_AXIS)

        @partial(
            jax.shard_map, mesh=mesh, in_specs=(replicated, replicated, sharded), out_specs=replicated, check_vma=False
        )
        def compute_grads(params: Params, target_params: list[Params], batch: Batch) -> Any:
            return pmean(jax.grad(self.loss, has_aux=True)(params, target_params, batch, pmean))

        grads, metrics = compute_grads(state.params, state.target_params, batch)
        updates, opt_state = self.optimiser.update(grads, state.opt_state)
        params = optax.apply_updates(state.params, updates)
        target_params = optax.incremental_update(params["critics"], state.target_params, self.settings.target_rate)
        return TrainState(params, target_params, opt_state), metrics


class GciqlLearner(OfflineLearner):
    """Runs `Gciql` for the harness. One of its updates is `updates_per_call` gradient steps in one compiled call."""

    noise = 1.0
    renamed_since_format_1 = (("^targets/", "target_params/"), ("^optimiser/", "opt_state/"))

    def __init__(self, job: TrainingJob[LoopedActorSettings]) -> None:
        super().__init__(job)
        self._settings = settings = job.settings.gciql
        self.check_divisible(settings.batch_size, "agent.gciql.batch_size")
        self.steps_per_update = max(n for n in range(1, settings.updates_per_call + 1) if settings.updates % n == 0)
        self.updates = settings.updates // self.steps_per_update

        dataset = make_dataset(self.load_play(standardise=settings.standardise), self.obs_statistics)
        self.hash_dataset(dataset)
        self._dataset = self.replicated(dataset)

        actor: Actor = MlpActor(tuple(settings.hidden), len(self.goal_mask), self.action_size)
        self._tokenizer = {}
        if settings.actor == "looped":
            paired = settings.tokenizer == "paired" or (settings.tokenizer == "auto" and "puzzle" in job.problem.task)
            actor = GoalActor(make_trunk(job.settings), paired, len(self.goal_mask), self.action_size)
            self._tokenizer = {"tokenizer": "paired" if paired else "scalar"}
        self.policy, self._gciql = actor, Gciql(settings, actor)
        init_key, self._batch_key = jax.random.split(self.key)
        self.state = self.replicated(jax.jit(self._gciql.init)(init_key))
        self._compiled_train = jax.jit(self._train, donate_argnums=0)

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        self.fit_schedule(number)
        steps = np.arange(self.steps_per_update, dtype=np.uint32) + number * self.steps_per_update
        self.state, metrics = self._compiled_train(self.state, self._dataset, steps)
        return dict(metrics)

    def _train(self, state: TrainState, dataset: Dataset, steps: Array) -> tuple[TrainState, Metrics]:
        mask = self.goal_mask

        def train_step(state: TrainState, step: Array) -> tuple[TrainState, Metrics]:
            batch = sample_batch(dataset, jax.random.fold_in(self._batch_key, step), self._settings)
            batch = batch._replace(value_goal=batch.value_goal * mask, actor_goal=batch.actor_goal * mask)
            return self._gciql.update(self.mesh, state, batch)

        state, metrics = jax.lax.scan(train_step, state, steps)
        return self.replicated(state), jax.tree.map(jnp.mean, metrics)

    def facts(self) -> dict[str, Json]:
        transitions = len(self._dataset.transition_rows)
        return super().facts() | {"algorithm": "gciql", "transitions": transitions} | self._tokenizer
