"""Imitation of an exact solver, by supervised learning on its labels.

`Imitation.update` is the algorithm, and is compiled whole. The batch is a set of slots, each of which holds a position
and its latent. A gradient step calls the core a few times on every slot, and backpropagates through only those calls.
A position then stays for the next step unless it has halted. So its cost follows its depth, and the core learns to
improve on a latent of any age, which is why more loops at scoring time do no harm. This is the deep supervision of
Jolicoeur-Martineau (2025, arXiv:2510.04871), with the looped actor's halting rule.

Shapes in comments use B for the batch, L for tokens, D for the width, P for the agent's places, A for actions, and H, W
and C for an observation's rows, columns and planes.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import PartitionSpec
from numpy.typing import NDArray

from harness import BatchedRules, InputError, Json, Labels, TrainingJob

from ..training.jax_learner import DEVICE_AXIS, JaxLearner, count_parameters
from ..training.starts import RenewedStarts
from .building import check_fit, initial_weights, make_cell_network, make_symmetry, write_grid_controller
from .envs import make_encoder
from .model.cells import CellNetwork, CellOutputs, mean_kl
from .model.core import Params
from .model.networks import ISO_FLOPS, LOOPED, MASKED_LOGIT
from .settings import ImitationSettings, LoopedActorSettings
from .symmetry import Symmetry

Metrics = dict[str, Array]

_MUON_MOMENTUM = 0.9


class Batch(NamedTuple):
    obs: Array  # [B, H, W, C]
    distance: Array  # [B, P], -1 for a deadlock and 0 where there is no label
    optimal: Array  # [B, P, A]
    min_depth: Array  # [B], before which the position may not halt


class Slots(NamedTuple):
    batch: Batch
    latent: Array  # [B, L, D]
    depth: Array  # [B], the calls that made `latent`. At 0 the slot is free.


class TrainState(NamedTuple):
    params: Params
    opt_state: optax.OptState


@dataclass(frozen=True)
class Imitation:
    """The algorithm, as pure functions."""

    settings: ImitationSettings
    network: CellNetwork
    symmetry: Symmetry | None = None

    def optimiser(self) -> optax.GradientTransformation:
        """Return Muon for the core's matrices and Adam for the rest. The schedule is applied in `_gradient_step`."""
        settings, stack_axes = self.settings, int(self.network.trunk.arm == ISO_FLOPS)

        def matrix_axes(path: tuple[Any, ...], param: Array) -> optax.contrib.MuonDimensionNumbers | None:
            is_core_matrix = path[0].key == "core" and param.ndim == 2 + stack_axes
            return optax.contrib.MuonDimensionNumbers(stack_axes, stack_axes + 1) if is_core_matrix else None

        muon = optax.contrib.muon(
            settings.muon_learning_rate,
            beta=_MUON_MOMENTUM,
            weight_decay=settings.weight_decay,
            adam_learning_rate=settings.learning_rate,
            muon_weight_dimension_numbers=partial(jax.tree.map_with_path, matrix_axes),
        )
        return optax.chain(optax.clip_by_global_norm(settings.max_grad_norm), muon)

    def empty_slots(self, batch: Batch) -> Slots:
        shape, size = self.network.trunk.shape, len(batch.obs)
        return Slots(batch, jnp.zeros((size, shape.n_tokens, shape.width)), jnp.zeros(size, jnp.int32))

    def update(
        self, train_state: TrainState, slots: Slots, queue: Batch, rate_scales: Array
    ) -> tuple[TrainState, Slots, Metrics]:
        """Take a gradient step for each of `rate_scales`, and fill free slots from the front of `queue`."""

        def step(carry: tuple[TrainState, Slots, Array], rate_scale: Array) -> tuple[Any, Metrics]:
            train_state, slots, n_taken = carry
            is_free = slots.depth == 0
            indices = n_taken + jnp.cumsum(is_free) - 1
            latent = self.network.trunk.shape.initial_latent(slots.latent)
            new = Slots(jax.tree.map(lambda x: x[indices], queue), latent, slots.depth)
            slots = jax.tree.map(lambda a, b: jnp.where(is_free.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, slots)
            train_state, slots, metrics = self._gradient_step(train_state, slots, rate_scale)
            return (train_state, slots, n_taken + is_free.sum()), metrics

        (train_state, slots, n_taken), metrics = jax.lax.scan(step, (train_state, slots, jnp.int32(0)), rate_scales)
        metrics = jax.lax.pmean(jax.tree.map(jnp.mean, metrics), DEVICE_AXIS)
        metrics["depth"] /= metrics.pop("halted")
        return train_state, slots, metrics | {"positions": jax.lax.pmax(n_taken, DEVICE_AXIS)}

    def _gradient_step(
        self, train_state: TrainState, slots: Slots, rate_scale: Array
    ) -> tuple[TrainState, Slots, Metrics]:
        network, trunk, batch = self.network, self.network.trunk, slots.batch

        def loss_fn(params: Params) -> tuple[Array, tuple[list[Array], list[CellOutputs], Metrics]]:
            tokens = network.tokenize(params["tokens"], batch.obs)
            latents = trunk.unroll(params["core"], slots.latent, tokens, self.settings.loops)
            # The halting rule compares the last two calls, so both are trained.
            outputs = [network.decode(params["heads"], latent) for latent in latents[-2:]]
            losses, metrics = zip(*(imitation_loss(self.settings, one, batch) for one in outputs), strict=True)
            return jnp.mean(jnp.stack(losses)), (latents, outputs, metrics[-1])

        grads, (latents, outputs, metrics) = jax.grad(loss_fn, has_aux=True)(train_state.params)
        grads = jax.lax.pmean(grads, DEVICE_AXIS)
        if self.symmetry:
            grads = self.symmetry.average(grads)
        updates, opt_state = self.optimiser().update(grads, train_state.opt_state, train_state.params)
        params = optax.apply_updates(train_state.params, optax.tree.scale(rate_scale, updates))

        depth = slots.depth + len(latents)
        halts = jnp.ones(len(depth), bool)
        if trunk.arm == LOOPED:
            has_converged = mean_kl(outputs[1].logits, outputs[0].logits) < trunk.halting.threshold
            halts = has_converged & (depth >= batch.min_depth) | (depth >= trunk.halting.cap)
        metrics |= {"depth": (halts * depth).mean(), "halted": halts.mean()}
        return TrainState(params, opt_state), Slots(batch, latents[-1], jnp.where(halts, 0, depth)), metrics


def imitation_loss(settings: ImitationSettings, outputs: CellOutputs, batch: Batch) -> tuple[Array, Metrics]:
    """Return the loss and the metrics. The policy's loss is minus the log of the probability of all optimal actions."""
    is_solvable, is_labelled = batch.distance > 0, batch.distance != 0

    log_probs = jax.nn.log_softmax(outputs.logits)
    policy_loss = -jax.nn.logsumexp(jnp.where(batch.optimal, log_probs, MASKED_LOGIT), axis=-1).mean(where=is_solvable)

    log_distance = jnp.log(jnp.maximum(batch.distance, 1))
    distance_loss = optax.huber_loss(outputs.log_distance, log_distance).mean(where=is_solvable)

    cross_entropy = optax.sigmoid_binary_cross_entropy(outputs.deadlock_logit, ~is_solvable)
    deadlock_loss = cross_entropy.mean(where=is_labelled)

    is_optimal = jnp.take_along_axis(batch.optimal, outputs.logits.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    loss = policy_loss + settings.distance_weight * distance_loss + settings.deadlock_weight * deadlock_loss
    return loss, {
        "accuracy": is_optimal.mean(where=is_solvable),
        "policy_loss": policy_loss,
        "distance_loss": distance_loss,
        "deadlock_loss": deadlock_loss,
    }


def rate_scale(settings: ImitationSettings, progress: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the factor on the learning rates: a linear warm-up, a plateau, and a linear decay to zero."""
    rising, falling = progress / max(settings.warmup, 1e-9), (1 - progress) / max(settings.decay, 1e-9)
    return np.minimum(np.minimum(rising, falling), 1).astype(np.float32)


class LabelStream:
    """Labels one numbered draw of starts after another, and serves each draw's positions in a random order."""

    def __init__(self, job: TrainingJob[LoopedActorSettings], frame_shape: tuple[int, ...]) -> None:
        self._job, self._frame_shape = job, frame_shape
        self._starts = RenewedStarts(job, job.settings.imitation.starts)
        self._draw: int | None = None
        self._labelled_at, self._seconds_to_label = -math.inf, 0.0
        self.paused_share = 0.0
        """The share of the time that labelling takes, going by the latest draw."""

    def can_go_on_to(self, draw: int) -> bool:
        """Return whether a draw's starts are ready, and the time limit leaves room to label and use them."""
        seconds = self._job.seconds_to_train()
        return (seconds is None or seconds > 2 * self._seconds_to_label) and self._starts.if_ready(draw) is not None

    def positions(self, draw: int) -> Labels:
        """Return all the positions of a draw. They depend only on its number, so a resumed run gets the same."""
        if draw != self._draw:
            job, count = self._job, self._job.settings.imitation.starts
            starts, began = job.poll_training_starts(count, draw, math.inf) or [], time.monotonic()
            job.poll_training_starts(count, draw + 1)
            labelled = job.labels(starts, draw)
            fitting = [one for one in labelled if np.less_equal(one.frames.shape[1:], self._frame_shape).all()]
            if not fitting:
                raise InputError(f"the solver could label none of {count} starts. Choose a task with smaller levels.")
            if draw == 0 and len(fitting) < 0.9 * count:
                job.note(f"the solver labelled only {len(fitting)} of {count} starts. The rest are left out.")
            columns = [np.concatenate(column) for column in zip(*map(self._padded, fitting), strict=True)]
            order = np.random.default_rng([job.seed % (1 << 32), draw]).permutation(len(columns[0]))
            self._draw, self._positions = draw, Labels(*(column[order] for column in columns))
            before, self._labelled_at = self._labelled_at, time.monotonic()
            self._seconds_to_label = self._labelled_at - began
            self.paused_share = self._seconds_to_label / (self._labelled_at - before)
        return self._positions

    def _padded(self, labels: Labels) -> Labels:
        """Pad a smaller level with zeros, below and to the right, as the JAX form does."""
        rows, columns = np.subtract(self._frame_shape[:2], labels.frames.shape[1:3])
        if not (rows or columns):
            return labels
        return Labels(*(np.pad(x, [(0, 0), (0, rows), (0, columns), *[(0, 0)] * (x.ndim - 3)]) for x in labels))


class ImitationLearner(JaxLearner):
    """Runs `Imitation` for the harness. It holds the state, streams the labels, and exports the controller."""

    unit = "updates"

    def __init__(self, job: TrainingJob[LoopedActorSettings], rules: BatchedRules) -> None:
        super().__init__(job)
        self._rules = rules
        self._settings = settings = job.settings.imitation
        self.check_divisible(settings.batch_size, "agent.imitation.batch_size")
        self.steps_per_update = settings.updates_per_call
        self.updates = -(-settings.updates // settings.updates_per_call)

        starts = rules.stack(job.poll_training_starts(settings.starts, 0, math.inf) or [])
        encode, self._codes = make_encoder(rules, starts, is_tied=job.settings.network.is_tied)
        frames = jax.eval_shape(jax.vmap(rules.frame), starts)
        self._frame_shape, obs_shape = frames.shape[1:], jax.eval_shape(jax.vmap(encode), frames).shape[1:]
        self._network = network = make_cell_network(job.settings, rules, obs_shape)
        symmetry = make_symmetry(job.settings, rules, obs_shape)
        self._stream, imitation = LabelStream(job, self._frame_shape), Imitation(settings, network, symmetry)

        def as_batch(labels: Labels, min_depth: Array) -> Batch:
            distance, optimal = (network.by_place(jnp.asarray(x)) for x in (labels.distances, labels.optimal))
            return Batch(jax.vmap(encode)(labels.frames), distance, optimal, min_depth)

        def update(train_state: TrainState, slots: Slots, queue: tuple[Labels, Array], rate_scales: Array) -> Any:
            return imitation.update(train_state, slots, as_batch(*queue), rate_scales)

        params = jax.jit(network.init, static_argnums=1)(self.key, obs_shape[-1])
        if (loaded := initial_weights(job)) is not None:
            params = check_fit(loaded, params, symmetry)
        elif symmetry:
            params = jax.jit(symmetry.tie)(params)
        slots = jax.jit(lambda queue: imitation.empty_slots(as_batch(*queue)))(self._queue(0, 0, settings.batch_size))
        self.state = {
            "train_state": self.replicated(TrainState(params, jax.jit(imitation.optimiser().init)(params))),
            "slots": self.sharded(slots),
            "draw": 0,
            "cursor": 0,
        }
        replicated, sharded = PartitionSpec(), PartitionSpec(DEVICE_AXIS)
        self._update = jax.jit(
            jax.shard_map(
                update,
                mesh=self.mesh,
                in_specs=(replicated, sharded, sharded, replicated),
                out_specs=(replicated, sharded, replicated),
                check_vma=False,
            )
        )

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        settings, draw, cursor = self._settings, self.state["draw"], self.state["cursor"]
        progress = self.fit_schedule(number, self._stream.paused_share), self.schedule.progress(number + 1)
        rate_scales = rate_scale(settings, np.linspace(*progress, 2 * settings.updates_per_call + 1)[1::2])
        # Until the next draw is to be had, the cursor goes round this one again.
        self.is_timed = cursor < len(self._stream.positions(draw).frames) or not self._stream.can_go_on_to(draw + 1)
        if not self.is_timed:
            draw, cursor = draw + 1, 0
        queue = self._queue(draw, cursor, settings.updates_per_call * settings.batch_size)
        train_state, slots, metrics = self._update(self.state["train_state"], self.state["slots"], queue, rate_scales)
        cursor += self.n_devices * int(metrics.pop("positions"))
        self.state = {"train_state": train_state, "slots": slots, "draw": draw, "cursor": cursor}
        return {name: float(metrics[name]) for name in ("accuracy", "depth", *metrics)}

    def export(self, folder: Path) -> None:
        weights = {"network": self.state["train_state"].params}
        play = self.job.settings.play.for_controller(trained_with_mask=False)
        write_grid_controller(folder, self._rules, self._network, weights, self._frame_shape, self._codes, play)

    def facts(self) -> dict[str, Json]:
        parameters = count_parameters(self.state["train_state"].params)
        return super().facts() | {"algorithm": "imitation", "arm": self.job.settings.arm, "parameters": parameters}

    def _queue(self, draw: int, cursor: int, size: int) -> tuple[Labels, NDArray[np.int32]]:
        """Return the next positions, dealt out to the devices in turn, and the least depth of each."""
        positions, rng = self._stream.positions(draw), np.random.default_rng([self.job.seed % (1 << 32), draw, cursor])
        indices = (cursor + np.arange(size).reshape(-1, self.n_devices).T.ravel()) % len(positions.frames)
        random_depth = rng.integers(self.job.settings.halting.cap, endpoint=True, size=size, dtype=np.int32)
        min_depth = random_depth * (rng.random(size) < self._settings.exploration)
        return Labels(*(column[indices] for column in positions)), min_depth
