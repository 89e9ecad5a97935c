"""The off-policy loop that all four learners run, as pure functions to compile.

`Algorithm` is what a learner supplies: a policy, the transitions that it stores, and its update. `VectorEnv` plays the
plans, and `Loop` alternates between playing and updating. Shapes in comments use N for environments.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from harness import BatchedRules, Json, TrainingJob

from ..training.jax_learner import PyTree
from .buffer import PlanProgress, ReplayBuffer, Segments, Transition, plan_segments
from .model.networks import NetworkSpec, Obs, Params
from .model.policies import END, Plan, Policy
from .settings import SequenceSettings, TargetSettings

S = TypeVar("S", bound=SequenceSettings)
T = TypeVar("T")
Metrics = dict[str, Array]
Batches = dict[str, Transition]
"""A batch from each of an algorithm's replay buffers, by the buffer's name."""
NewTransitions = dict[str, tuple[Transition, Array]]
"""For each replay buffer, some transitions and a mask of those that it stores."""


class TrainState(NamedTuple):
    params: Params
    target_params: Params
    opt_state: optax.OptState


class Algorithm(ABC, Generic[S]):
    """An off-policy algorithm. `step` always counts environment steps, and is a multiple of `update_every`."""

    policy: Policy
    metric_names: tuple[str, ...] = ("loss/value",)
    """The keys of the metrics that `update` returns."""

    def __init__(self, settings: S, spec: NetworkSpec) -> None:
        self.settings = settings

    @abstractmethod
    def make_transitions(self, last_move: Segments, segments: Segments) -> NewTransitions:
        """Choose what goes into the replay buffers after a step of one environment."""

    @abstractmethod
    def update(self, state: TrainState, batches: Batches, key: Array, step: Array) -> tuple[TrainState, Metrics]:
        """Learn from one batch of each replay buffer."""

    def pretrain(self, job: TrainingJob[S]) -> dict[str, Json]:
        """Do any work that must come before `init`, and return what `run.json` should say of it."""
        return {}

    def init(self, key: Array, obs: Obs) -> TrainState:
        params = self.policy.init(key, obs)
        return TrainState(params, params, optax.scale_by_adam().init(params))

    def eval_params(self, state: TrainState) -> Params:
        """Return the weights that are validated and exported."""
        return state.params if self.settings.evaluate == "online" else state.target_params

    def td_target(self, batch: Transition, next_q: Array) -> Array:
        if self.settings.least_value is not None:
            next_q = next_q.clip(self.settings.least_value, 1)
        return batch.reward + batch.discount * next_q

    def critic_step(
        self, q_fn: Callable[[Params], Array], targets: Array, params: Params, opt_state: optax.OptState, step: Array
    ) -> tuple[Params, optax.OptState, Array]:
        """Move `q_fn(params)` a step towards the targets. Return the weights, the optimiser's state and the loss."""
        settings = self.settings
        error = optax.squared_error if settings.loss == "mse" else optax.huber_loss
        loss, grads = jax.value_and_grad(lambda params: error(q_fn(params), targets).mean())(params)
        params, opt_state = self.apply_gradients(params, grads, opt_state, step, settings.learning_rate, settings.l2)
        return params, opt_state, loss

    def apply_gradients(
        self, params: Params, grads: Params, opt_state: optax.OptState, step: Array, learning_rate: float, l2: float
    ) -> tuple[Params, optax.OptState]:
        """Take a step of Adam, after clipping the gradient by value and adding the L2 penalty's."""
        settings = self.settings
        if limit := settings.clip_gradient:
            grads = jax.tree.map(lambda grad: grad.clip(-limit, limit), grads)
        if l2:
            grads = optax.tree.add_scale(grads, l2, params)
        updates, opt_state = optax.scale_by_adam().update(grads, opt_state)
        annealing = 1 - (step - settings.update_every) / max(1, settings.steps) if settings.anneal else 1
        return optax.tree.add_scale(params, -learning_rate * annealing, updates), opt_state

    def polyak_update(self, target_params: Params, params: Params, step: Array, target: TargetSettings) -> Params:
        """Apply, in one go, all the updates of a target network that fell due since the last gradient step."""
        n_due = step // target.every - (step - self.settings.update_every) // target.every
        updated: Params = optax.incremental_update(params, target_params, 1 - jnp.float32(1 - target.rate) ** n_due)
        return updated


def linear_schedule(start: float, end: float, duration: float, step: Array) -> Array:
    """Go linearly from `start` to `end` in `duration` steps, and stay there."""
    return start + (end - start) * jnp.minimum(step / max(duration, 1), 1)


class EnvState(NamedTuple):
    """A batch of episodes. A list of starts is a batch of episodes at their first step."""

    state: PyTree  # The problem's own.
    obs: Obs
    steps_left: Array  # [N]
    episode_return: Array  # [N]


class StepResult(NamedTuple):
    began_plan: Array  # [N], whether this move was the first of a new plan
    terminated: Array  # [N], whether the rules ended the episode
    done: Array  # [N], whether the rules or the step limit did
    solved: Array  # [N]


@dataclass(frozen=True)
class VectorEnv:
    """Many environments, each of which follows its own plan. All take one move in a step, whatever their plans."""

    rules: BatchedRules
    spec: NetworkSpec
    planes: ModuleType

    def reset(self, starts: Sequence[Json], step_limits: Sequence[int]) -> EnvState:
        states = self.rules.stack(starts)
        steps_left, returns = jax.device_put((np.array(step_limits, np.int32), np.zeros(len(starts), np.float32)))
        return EnvState(states, jax.jit(self.observe)(states), steps_left, returns)

    def observe(self, states: PyTree) -> Obs:
        frames = jax.vmap(self.rules.frame)(states)
        obs: Obs = jax.vmap(lambda frame: self.spec.observe(frame, self.planes.planes(frame)))(frames)
        return obs

    def step(
        self, env_state: EnvState, progress: PlanProgress, new_plan: Plan, key: Array
    ) -> tuple[EnvState, PlanProgress, StepResult]:
        """Play one move in each environment. One that has finished its plan first takes its row of `new_plan`."""
        began_plan = progress.moves_played >= progress.plan.length
        plan = _where_rows(began_plan, new_plan, progress.plan)
        moves_played = jnp.where(began_plan, 0, progress.moves_played)
        is_current_slot = jnp.arange(plan.moves.shape[1]) == moves_played[:, None]  # [N, slots]
        move = (plan.moves * is_current_slot).sum(1)
        keys = jax.random.split(key, len(move))
        states, reward, terminated, solved = jax.vmap(self.rules.step)(env_state.state, move, keys)

        def write_slot(slots: Array, value: Array) -> Array:
            mask = is_current_slot.reshape(*is_current_slot.shape, *[1] * (value.ndim - 1))
            return jnp.where(mask, value[:, None], slots)

        obs_by_slot = jax.tree.map(write_slot, progress.obs, env_state.obs)
        progress = PlanProgress(plan, moves_played + 1, obs_by_slot, write_slot(progress.rewards, reward))
        env_state = EnvState(states, self.observe(states), env_state.steps_left - 1, env_state.episode_return + reward)
        return env_state, progress, StepResult(began_plan, terminated, terminated | (env_state.steps_left <= 0), solved)


class CollectorState(NamedTuple):
    """All that changes while experience is collected."""

    env_state: EnvState
    progress: PlanProgress
    buffers: dict[str, ReplayBuffer]
    next_start: Array  # The index of the start that the next reset takes.
    step: Array
    visits: Array | None = None  # [cells, cells + 1], by the agent's cell and the goal's, if there is a bonus


class EpisodeStats(NamedTuple):
    """Totals over some steps of play."""

    decisions: Array
    planned_moves: Array
    episodes: Array
    solved: Array
    total_return: Array

    @classmethod
    def zeros(cls) -> "EpisodeStats":
        return cls(*(jnp.float32(0) for _ in cls._fields))

    def add(
        self, env_state: EnvState, progress: PlanProgress, result: StepResult, mask: Array | bool = True
    ) -> "EpisodeStats":
        """Return the totals with one more step of the environments where `mask` is true."""
        decided, done = result.began_plan & mask, result.done & mask
        new = (decided, decided * progress.plan.length, done, done & result.solved, done * env_state.episode_return)
        return EpisodeStats(*(total + values.sum() for total, values in zip(self, new, strict=True)))


@dataclass(frozen=True)
class Loop:
    """Training and validation of an algorithm in an environment."""

    algorithm: Algorithm[Any]
    env: VectorEnv
    shard: Callable[[Batches], Batches] = lambda batches: batches
    """It divides batches among the devices."""

    def init(self, key: Array, starts: EnvState) -> tuple[TrainState, CollectorState]:
        settings, n_starts = self.algorithm.settings, len(starts.steps_left)
        env_state = jax.tree.map(lambda x: x[jnp.arange(settings.envs) % n_starts], starts)
        state = self.algorithm.init(key, env_state.obs)
        progress = self._empty_progress(state.params, env_state.obs, key)
        placeholder = StepResult(*[jnp.zeros(settings.envs, bool)] * 4)
        shapes = jax.eval_shape(self._new_transitions, env_state, progress, placeholder)
        buffers = {name: ReplayBuffer.create(like, settings.replay_size) for name, (like, _) in shapes.items()}
        next_start, n_cells = jnp.int32(settings.envs % n_starts), self.env.spec.n_cells
        visits = jnp.zeros((n_cells, n_cells + 1)) if settings.exploration.bonus else None
        return state, CollectorState(env_state, progress, buffers, next_start, jnp.int32(0), visits)

    def train(
        self, state: TrainState, collector: CollectorState, starts: EnvState, key: Array, rounds: int
    ) -> tuple[TrainState, CollectorState, EpisodeStats, Metrics]:
        """Run some rounds, each of which plays `steps_per_round` steps and then makes the updates that are due.

        The metrics are sums over the updates, whose number is under the key `updates`.
        """
        algorithm, settings = self.algorithm, self.algorithm.settings
        n_moves, n_updates = (settings.steps_per_round // size for size in (settings.envs, settings.update_every))
        collect_key, update_key = jax.random.split(key)
        collect_keys = jax.random.split(collect_key, (rounds, n_moves, 2))
        update_keys = jax.random.split(update_key, (rounds, n_updates, 1 + len(collector.buffers)))

        def run_round(carry: PyTree, keys: tuple[Array, Array]) -> tuple[PyTree, None]:
            (state, collector, stats, metric_sums), (collect_keys, update_keys) = carry, keys
            first_step = collector.step

            def collect(carry: tuple[CollectorState, EpisodeStats], keys: Array) -> tuple[PyTree, None]:
                collector, stats = carry
                epsilon = self.epsilon(collector.step)
                plan = algorithm.policy.explore(state.params, collector.env_state.obs, keys[0], epsilon)
                return self.collect_step(collector, plan, starts, keys[1], stats), None

            (collector, stats), _ = jax.lax.scan(collect, (collector, stats), collect_keys)

            def update(index: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
                state, metric_sums = carry
                keys, step = update_keys[index], first_step + (index + 1) * settings.update_every
                batches = {
                    name: self.with_bonus(buffer.sample(keys[number], settings.batch_size), collector.visits)
                    for number, (name, buffer) in enumerate(collector.buffers.items(), 1)
                }
                state, metrics = algorithm.update(state, self.shard(batches), keys[0], step)
                return state, jax.tree.map(jnp.add, metric_sums, metrics | {"updates": 1.0})

            has_data = jnp.array([buffer.size > 0 for buffer in collector.buffers.values()]).all()
            n_due = jnp.where(has_data & (collector.step > settings.learning_starts), n_updates, 0)
            state, metric_sums = jax.lax.fori_loop(0, n_due, update, (state, metric_sums))
            return (state, collector, stats, metric_sums), None

        metric_sums = dict.fromkeys((*algorithm.metric_names, "updates"), jnp.float32(0))
        initial = (state, collector, EpisodeStats.zeros(), metric_sums)
        (state, collector, stats, metric_sums), _ = jax.lax.scan(run_round, initial, (collect_keys, update_keys))
        return state, collector, stats, metric_sums

    def epsilon(self, step: Array) -> Array:
        """Return the probability of a random decision."""
        settings, exploration = self.algorithm.settings, self.algorithm.settings.exploration
        scheduled = linear_schedule(exploration.first, exploration.last, exploration.share * settings.steps, step)
        return jnp.where(step < settings.learning_starts, 1, scheduled)

    def with_bonus(self, batch: Transition, visits: Array | None) -> Transition:
        """Add the count-based bonus, as it is now. A plan earns it for each move, so that no length is favoured."""
        if visits is None:
            return batch
        settings = self.algorithm.settings
        n_moves = jnp.where(batch.discount > 0, (1 - batch.discount) / max(1 - settings.discount, 1e-9), 0)
        bonus = settings.exploration.bonus * jax.lax.rsqrt(visits[batch.next_obs.agent, batch.next_obs.goal].clip(1))
        return batch._replace(reward=batch.reward + n_moves * bonus)

    def collect_step(
        self, collector: CollectorState, new_plan: Plan, starts: EnvState, key: Array, stats: EpisodeStats
    ) -> tuple[CollectorState, EpisodeStats]:
        """Play one move in every environment, and store its transitions. Episodes that end take the next starts."""
        env_state, progress, result = self.env.step(collector.env_state, collector.progress, new_plan, key)
        new_transitions = self._new_transitions(env_state, progress, result)
        buffers = {name: collector.buffers[name].add(batch, mask) for name, (batch, mask) in new_transitions.items()}
        stats, visits = stats.add(env_state, progress, result), collector.visits
        if visits is not None:
            visits = visits.at[env_state.obs.agent, env_state.obs.goal].add(1)

        done, n_starts = result.done, len(starts.steps_left)
        start_indices = (collector.next_start + jnp.cumsum(done) - 1) % n_starts
        env_state = _where_rows(done, jax.tree.map(lambda x: x[start_indices], starts), env_state)
        # A new episode drops the rest of the plan.
        progress = progress._replace(moves_played=jnp.where(done, progress.plan.length, progress.moves_played))
        next_start = (collector.next_start + done.sum()) % n_starts
        return CollectorState(env_state, progress, buffers, next_start, collector.step + len(done), visits), stats

    def validate(self, params: Params, starts: EnvState, key: Array) -> EpisodeStats:
        """Play one episode from each start."""
        settings, policy = self.algorithm.settings, self.algorithm.policy

        def step(carry: PyTree) -> PyTree:
            is_active, env_state, progress, stats, key = carry
            key, plan_key, env_key = jax.random.split(key, 3)
            plan = policy.act(params, env_state.obs, plan_key, settings.validation.greedy, settings.play.epsilon)
            env_state, progress, result = self.env.step(env_state, progress, plan, env_key)
            return is_active & ~result.done, env_state, progress, stats.add(env_state, progress, result, is_active), key

        progress = self._empty_progress(params, starts.obs, key)
        initial = (starts.steps_left > 0, starts, progress, EpisodeStats.zeros(), key)
        stats: EpisodeStats = jax.lax.while_loop(lambda carry: carry[0].any(), step, initial)[3]
        return stats

    def _new_transitions(self, env_state: EnvState, progress: PlanProgress, result: StepResult) -> NewTransitions:
        def of_one_env(progress: PlanProgress, next_obs: Obs, terminated: Array, done: Array) -> NewTransitions:
            last_move, segments = plan_segments(self.algorithm.settings, progress, next_obs, terminated, done)
            return self.algorithm.make_transitions(last_move, segments)

        by_env = jax.vmap(of_one_env)(progress, env_state.obs, result.terminated, result.done)
        flat: NewTransitions = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), by_env)
        return flat

    def _empty_progress(self, params: Params, obs: Obs, key: Array) -> PlanProgress:
        """Return the progress of environments that have no plan yet, so that each takes one in its next step."""
        shapes = jax.eval_shape(self.algorithm.policy.explore, params, obs, key, 0.0)
        n_envs, slots = shapes.moves.shape
        plan = jax.tree.map(lambda x: jnp.full(x.shape, END, x.dtype), shapes)
        obs_by_slot = jax.tree.map(lambda x: jnp.zeros((n_envs, slots, *x.shape[1:]), x.dtype), obs)
        return PlanProgress(plan, jnp.zeros(n_envs, jnp.int32), obs_by_slot, jnp.zeros((n_envs, slots)))


def _where_rows(mask: Array, if_true: T, if_false: T) -> T:
    rows: T = jax.tree.map(lambda a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), if_true, if_false)
    return rows
