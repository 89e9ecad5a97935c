"""Proximal policy optimisation (PPO; Schulman et al., 2017) on the JAX form of a problem.

`Ppo.update` is the algorithm, and is compiled whole: it collects a rollout, computes advantages, and trains on them for
some epochs. Each device runs it on its own share of the environments. `PpoLearner` connects it to the harness.

Shapes in comments use T for the steps of a rollout, N for environments, B for a batch, A for actions, and H, W and C
for an observation's rows, columns and planes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, SupportsFloat

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import PartitionSpec

from harness import BatchedRules, InputError, Json, TrainingJob

from ..training.jax_learner import DEVICE_AXIS, JaxLearner, count_parameters
from ..training.starts import RenewedStarts
from .building import (
    check_fit,
    grid_of,
    initial_weights,
    make_cell_network,
    make_symmetry,
    make_trunk,
    write_grid_controller,
)
from .envs import Env, EnvState, RunningMeanStd, StepResult, make_encoder, reset
from .model.cells import CellNetwork
from .model.core import Params, PyTree
from .model.networks import LOOPED, GridActorCritic, Prediction
from .settings import LoopedActorSettings, PpoSettings
from .symmetry import Symmetry

Metrics = dict[str, Array]


class TrainState(NamedTuple):
    params: Params
    obs_rms: RunningMeanStd
    opt_state: optax.OptState


class Rollout(NamedTuple):
    obs: Array  # [T, N, H, W, C], not normalised
    action_mask: Array  # [T, N, A]
    action: Array  # [T, N]
    log_prob: Array  # [T, N]
    value: Array  # [T, N]
    truncation_value: Array  # [T, N], the value of the state in which the step limit ended an episode
    depth: Array  # [T, N], the calls of the network's core
    result: StepResult  # [T, N] each


class Batch(NamedTuple):
    obs: Array  # [B, H, W, C]
    action_mask: Array  # [B, A]
    action: Array  # [B]
    old_log_prob: Array  # [B]
    value_target: Array  # [B]
    advantage: Array  # [B]


@dataclass(frozen=True)
class Ppo:
    """The algorithm, as pure functions."""

    settings: PpoSettings
    network: GridActorCritic | CellNetwork
    env: Env
    symmetry: Symmetry | None = None

    @property
    def optimiser(self) -> optax.GradientTransformation:
        """Adam with gradient clipping. The learning rate is applied in `_gradient_step`."""
        return optax.chain(optax.clip_by_global_norm(self.settings.max_grad_norm), optax.scale_by_adam())

    def init(self, key: Array, pool: EnvState) -> TrainState:
        obs = jax.vmap(self.env.observe)(pool.state)
        params, obs_rms = self.network.init(key, obs.shape[-1]), RunningMeanStd.create(obs.shape[1:])
        if self.symmetry:
            params = self.symmetry.tie(params)
        if self.settings.normalise == "after_update":
            obs_rms = obs_rms.update(obs)
        return TrainState(params, obs_rms, self.optimiser.init(params))

    def update(
        self,
        train_state: TrainState,
        env_state: EnvState,
        pool: EnvState,
        env_keys: Array,
        shuffle_key: Array,
        learning_rate: Array,
    ) -> tuple[TrainState, EnvState, Metrics]:
        """Run one iteration. Each environment has its own key, so play does not depend on the number of devices."""
        settings = self.settings

        # 1. Collect a rollout.
        env_step = partial(self._env_step, train_state, pool, env_keys)
        env_state, rollout = jax.lax.scan(env_step, env_state, jnp.arange(settings.rollout))

        # 2. Compute the value targets and the advantages, and flatten [T, N] into one batch.
        last_value = self._predict(train_state, *self._observe(env_state.state)).value
        value_target, advantage = compute_gae(
            settings, rollout.result, rollout.value, rollout.truncation_value, last_value
        )
        advantage -= _global_mean(advantage)
        advantage /= jnp.sqrt(_global_mean(advantage**2)) + 1e-8
        batch = Batch(rollout.obs, rollout.action_mask, rollout.action, rollout.log_prob, value_target, advantage)
        batch = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch)

        # 3. Update the observation statistics. By default they take effect only after the epochs, so that the
        # probability ratio starts at exactly 1.
        obs_rms = train_state.obs_rms.update(rollout.obs, DEVICE_AXIS)
        if settings.normalise == "before_update":
            train_state = train_state._replace(obs_rms=obs_rms)

        # 4. Take a gradient step on each minibatch of each epoch.
        epoch_keys = jax.random.split(shuffle_key, settings.epochs)
        indices = jax.vmap(partial(self._minibatch_indices, len(env_keys)))(epoch_keys)  # [epochs, minibatches, B]
        gradient_step = partial(self._gradient_step, batch, learning_rate)
        train_state, step_metrics = jax.lax.scan(gradient_step, train_state, indices.reshape(-1, indices.shape[-1]))

        metrics = _rollout_metrics(rollout) | jax.tree.map(_global_mean, step_metrics)
        metrics["first_kl"] = _global_mean(step_metrics["kl"][0])
        return train_state._replace(obs_rms=obs_rms), env_state, metrics

    def _env_step(
        self, train_state: TrainState, pool: EnvState, env_keys: Array, env_state: EnvState, t: Array
    ) -> tuple[EnvState, Rollout]:
        """Step every environment once, and return one time step of the rollout."""
        action_keys, step_keys = jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, t)), out_axes=1)(
            env_keys
        )
        obs, action_mask = self._observe(env_state.state)
        logits, value, depth = self._predict(train_state, obs, action_mask)
        action = jax.vmap(jax.random.categorical)(action_keys, logits)
        env_state, state_before_reset, result = jax.vmap(partial(self.env.step, pool))(env_state, action, step_keys)

        truncation_value = value  # A placeholder, which is read only where an episode was truncated.
        if self.settings.time_limit == "bootstrap":
            truncation_value = jax.lax.cond(
                result.truncated.any(),
                lambda: self._predict(train_state, *self._observe(state_before_reset), row_mask=result.truncated).value,
                lambda: value,
            )
        log_prob = action_log_prob(logits, action)
        return env_state, Rollout(obs, action_mask, action, log_prob, value, truncation_value, depth, result)

    def _minibatch_indices(self, n_envs: int, key: Array) -> Array:
        indices = jnp.arange(self.settings.rollout * n_envs)
        if self.settings.shuffle == "time":
            indices = indices.reshape(-1, n_envs)  # Whole time steps are shuffled.
        return jax.random.permutation(key, indices).reshape(self.settings.minibatches, -1)

    def _gradient_step(
        self, batch: Batch, learning_rate: Array, train_state: TrainState, indices: Array
    ) -> tuple[TrainState, Metrics]:
        minibatch = jax.tree.map(lambda x: x[indices], batch)

        def loss_fn(params: Params) -> tuple[Array, Metrics]:
            prediction = self._predict(train_state._replace(params=params), minibatch.obs, minibatch.action_mask)
            return ppo_loss(self.settings, prediction, minibatch)

        grads, metrics = jax.grad(loss_fn, has_aux=True)(train_state.params)
        grads = jax.lax.pmean(grads, DEVICE_AXIS)
        if self.symmetry:
            grads = self.symmetry.average(grads)
        updates, opt_state = self.optimiser.update(grads, train_state.opt_state)
        params = jax.tree.map(lambda param, update: param - learning_rate * update, train_state.params, updates)
        # One overflow must not end a long run, so a step whose gradient is not finite is skipped, and counted.
        is_finite = jnp.isfinite(optax.tree.norm(grads))
        updated = train_state._replace(params=params, opt_state=opt_state)
        train_state = jax.tree.map(partial(jnp.where, is_finite), updated, train_state)
        return train_state, metrics | {"skipped_steps": ~is_finite}

    def _observe(self, states: PyTree) -> tuple[Array, Array]:
        return jax.vmap(self.env.observe)(states), jax.vmap(self.env.action_mask)(states)

    def _predict(
        self, train_state: TrainState, obs: Array, action_mask: Array, row_mask: Array | None = None
    ) -> Prediction:
        if isinstance(self.network, GridActorCritic):
            obs = (obs - train_state.obs_rms.mean) / train_state.obs_rms.std(self.settings.std_floor)
        return self.network(train_state.params, obs, action_mask, row_mask)


def compute_gae(
    settings: PpoSettings, result: StepResult, value: Array, truncation_value: Array, last_value: Array
) -> tuple[Array, Array]:
    """Return the value targets and the advantages, both [T, N], in Brax's variant of GAE.

    target[t]    = r[t] + gamma * (lambda * target[t + 1] + (1 - lambda) * V[t + 1])
    advantage[t] = r[t] + gamma * target[t + 1] - V[t]
    """
    gamma, gae_lambda = settings.discount, settings.trace_decay

    def step_back(carry: tuple[Array, Array], inputs: tuple[StepResult, Array, Array]) -> PyTree:
        next_target, next_value = carry
        result, value, truncation_value = inputs

        def bootstrap_from(estimate: Array) -> Array:
            estimate = jnp.where(result.terminated, 0.0, jnp.where(result.truncated, truncation_value, estimate))
            target = result.reward + gamma * estimate
            # With `drop`, a truncated step's target is its own value, so nothing is learned from it.
            return jnp.where(result.truncated, value, target) if settings.time_limit == "drop" else target

        target = bootstrap_from(gae_lambda * next_target + (1 - gae_lambda) * next_value)
        advantage = bootstrap_from(next_target) - value
        return (target, value), (target, advantage)

    inputs = (result, value, truncation_value)
    _, (value_target, advantage) = jax.lax.scan(step_back, (last_value, last_value), inputs, reverse=True)
    return value_target, advantage


def ppo_loss(settings: PpoSettings, prediction: Prediction, batch: Batch) -> tuple[Array, Metrics]:
    """Return the clipped surrogate loss, plus the value loss and less the entropy bonus, and the metrics."""
    log_ratio = action_log_prob(prediction.logits, batch.action) - batch.old_log_prob
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    policy_loss = -jnp.minimum(ratio * batch.advantage, clipped_ratio * batch.advantage).mean()

    value_loss = ((batch.value_target - prediction.value) ** 2).mean()

    log_probs = jax.nn.log_softmax(prediction.logits)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()

    loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
    approx_kl = (ratio - 1 - log_ratio).mean()
    return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": approx_kl}


def action_log_prob(logits: Array, action: Array) -> Array:
    return jnp.take_along_axis(jax.nn.log_softmax(logits), action[:, None], axis=1)[:, 0]


def _rollout_metrics(rollout: Rollout) -> Metrics:
    """Summarise a rollout. The solve rate and the return are NaN if no episode ended in it."""
    result = rollout.result
    done = result.terminated | result.truncated
    return {
        "solve_rate": _global_mean(done & result.solved) / _global_mean(done),
        "return": _global_mean(done * result.episode_return) / _global_mean(done),
        "depth": _global_mean(rollout.depth),
    }


def _global_mean(x: Array) -> Array:
    """Return the mean over all entries on all devices."""
    return jax.lax.pmean(jnp.mean(x, dtype=jnp.float32), DEVICE_AXIS)


_HEADLINE_METRICS = ("solve_rate", "return", "depth")
_CPU_CORE_FLOPS, _SLOW_UPDATE_MINUTES = 5e10, 3
_reset_envs = jax.jit(jax.vmap(reset, in_axes=(None, 0)))


def _continued(fresh: TrainState, loaded: Params, symmetry: Symmetry | None, n_obs: int) -> TrainState:
    """Take over another run's weights, and its input statistics as if they came from `n_obs` observations."""
    train_state = fresh._replace(params=check_fit(loaded, fresh.params, symmetry))
    if (inputs := loaded.get("inputs")) and inputs["mean"].shape == fresh.obs_rms.mean.shape:
        return train_state._replace(obs_rms=RunningMeanStd(jnp.float32(n_obs), inputs["mean"], inputs["std"] ** 2))
    return train_state


class PpoLearner(JaxLearner):
    """Runs `Ppo` for the harness. It holds the state, draws the pools of starts, and exports the controller."""

    renamed_since_format_1 = (
        ("^model/moments/seen$", "model/moments/n"),
        ("^model/moments/variance$", "model/moments/var"),
        ("^model/moments/", "model/obs_rms/"),
        ("^model/optimiser/", "model/opt_state/"),
        ("^model/", "train_state/"),
        ("^episodes/earned$", "episodes/episode_return"),
        ("^episodes/", "env_state/"),
    )

    def __init__(self, job: TrainingJob[LoopedActorSettings], rules: BatchedRules) -> None:
        super().__init__(job)
        self._rules = rules
        self._settings = settings = job.settings.ppo
        self.check_divisible(settings.envs, "agent.ppo.envs")
        self.check_divisible(settings.steps_per_rollout // settings.minibatches, "a minibatch's size")
        self.steps_per_update = self.actions_per_update = settings.steps_per_rollout
        self.updates = settings.steps // settings.steps_per_rollout

        self._starts = RenewedStarts(job, settings.starts, settings.new_starts_every)
        self._pool = self._first_pool = self._make_pool(job.training_starts(settings.starts, 0))
        encode, self._codes = make_encoder(rules, self._pool.state, is_tied=job.settings.network.is_tied)
        frames = jax.eval_shape(jax.vmap(rules.frame), self._pool.state)
        self._frame_shape, obs_shape = frames.shape[1:], jax.eval_shape(jax.vmap(encode), frames).shape[1:]
        loaded = initial_weights(job)
        network, symmetry = self._make_network(obs_shape, loaded), make_symmetry(job.settings, rules, obs_shape)
        self._ppo = ppo = Ppo(settings, network, Env(rules, settings, encode), symmetry)
        if settings.curriculum and type(rules).simplified is BatchedRules.simplified:
            raise InputError(f"{job.problem.settings.name} has no easier starts. Leave agent.ppo.curriculum out.")
        self._simplified = jax.jit(jax.vmap(rules.simplified, in_axes=(0, None, 0)))

        init_key, reset_key, self._update_key = jax.random.split(self.key, 3)
        train_state = jax.jit(ppo.init)(init_key, self._pool)
        if loaded is not None:
            train_state = _continued(train_state, loaded, symmetry, settings.steps_per_rollout)
        self.state = {"train_state": self.replicated(train_state), "env_state": self._reset(reset_key)}
        replicated, sharded = PartitionSpec(), PartitionSpec(DEVICE_AXIS)
        self._update = jax.jit(
            jax.shard_map(
                ppo.update,
                mesh=self.mesh,
                in_specs=(replicated, sharded, replicated, sharded, replicated, replicated),
                out_specs=(replicated, sharded, replicated),
                check_vma=False,
            )
        )
        if jax.default_backend() == "cpu" and self.updates:
            self._warn_if_slow(n_tokens=1 + obs_shape[0] * obs_shape[1])

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        settings, train_state, env_state = self._settings, self.state["train_state"], self.state["env_state"]
        rollout_key, shuffle_key, reset_key = jax.random.split(jax.random.fold_in(self._update_key, number), 3)
        progress = self.fit_schedule(number)
        if starts := self._starts.renewed(number):
            self._use_pool(starts)
        if settings.reset_every and number % settings.reset_every == 0:
            env_state = self._reset(reset_key)
        pool = self._pool
        if progress < settings.curriculum:
            keys = jax.random.split(reset_key, len(pool.steps_left))
            pool = pool._replace(state=self._simplified(pool.state, progress / settings.curriculum, keys))
        learning_rate = settings.learning_rate * (1 - progress if settings.anneal else 1.0)
        env_keys = jax.random.split(rollout_key, settings.envs)
        train_state, env_state, metrics = self._update(
            train_state, env_state, pool, env_keys, shuffle_key, learning_rate
        )
        self.state = {"train_state": train_state, "env_state": env_state}
        return {name: float(metrics[name]) for name in (*_HEADLINE_METRICS, *metrics)}

    def export(self, folder: Path) -> None:
        train_state, network = self.state["train_state"], self._ppo.network
        weights = {"network": train_state.params}
        if isinstance(network, GridActorCritic):
            obs_rms = train_state.obs_rms
            weights["inputs"] = {"mean": obs_rms.mean, "std": obs_rms.std(self._settings.std_floor)}
        play = self.job.settings.play.for_controller(trained_with_mask=self._settings.mask)
        write_grid_controller(folder, self._rules, network, weights, self._frame_shape, self._codes, play)

    def facts(self) -> dict[str, Json]:
        parameters = count_parameters(self.state["train_state"].params)
        return super().facts() | {"algorithm": "ppo", "arm": self.job.settings.arm, "parameters": parameters}

    def _make_network(self, obs_shape: tuple[int, ...], loaded: Params | None) -> GridActorCritic | CellNetwork:
        """Return the published network, unless the core is convolutional or the weights come from imitation."""
        rules = self._rules
        if self.job.settings.network.core == "conv" or (loaded is not None and "inputs" not in loaded):
            return make_cell_network(self.job.settings, rules, obs_shape)
        agent_plane = rules.agent_plane if rules.planes and self._settings.readout == "agent" else None
        trunk = make_trunk(self.job.settings, grid_of(rules, obs_shape))
        return GridActorCritic(trunk, rules.n_actions, rules.actions_per_cell, agent_plane, self._settings.token_radius)

    def _reset(self, key: Array) -> EnvState:
        env_state: EnvState = self.sharded(_reset_envs(self._pool, jax.random.split(key, self._settings.envs)))
        return env_state

    def _make_pool(self, starts: list[Json]) -> EnvState:
        job, settings = self.job, self._settings
        max_steps = min(job.step_limit, settings.episode_steps or job.step_limit)
        step_limits = jnp.array([min(job.problem.steps_allowed(start), max_steps) for start in starts], jnp.int32)
        return self.replicated(EnvState(self._rules.stack(starts), step_limits, jnp.zeros(len(starts))))

    def _use_pool(self, starts: list[Json]) -> None:
        self._pool = self._make_pool(starts)
        if jax.tree.map(jnp.shape, self._pool) != jax.tree.map(jnp.shape, self._first_pool):
            self.job.note("the new starts are of another size, so the first are used again. Raise agent.ppo.starts.")
            self._pool = self._first_pool

    def _warn_if_slow(self, n_tokens: int) -> None:
        """Estimate an update's time from its FLOPs. The harness measures it, but only after a few updates."""
        trunk, settings = self._ppo.network.trunk, self._settings
        n_weights = count_parameters(self.state["train_state"].params["core"])
        # Each step takes a forward pass in the rollout, and in each epoch a forward, a recomputed and a backward one.
        passes = (trunk.halting.cap if trunk.arm == LOOPED else 1) * (1 + 4 * settings.epochs)
        minutes = 2 * n_weights * n_tokens * passes * settings.steps_per_rollout / _CPU_CORE_FLOPS / 60
        if minutes > _SLOW_UPDATE_MINUTES:
            self.job.note(
                f"each of the {self.updates:,} updates may take {minutes:,.0f} minutes of a CPU core. "
                "Use a GPU, or the sizes of experiment=looped_actor_cpu."
            )
