"""Adaptive depth: the rule by which an example halts, and two loops that call the core until every example has.

`scan_loop` is the plain statement, which computes every example up to the cap. `compact_loop` gives the same outputs
and gradients, and computes only the examples that have not halted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .core import Params, PyTree, initial_latent

CoreFn = Callable[[Params, Array, Array], Array]
"""A function from the core's weights, latents [B, L, D] and tokens [B, L, D] to the next latents."""
StartFn = Callable[[Array], Array]
"""A function from the tokens to the first latents, which depend only on their shape."""

MIN_DEPTH = 2
"""The test compares two successive policies, and the initial latent has none."""


@dataclass(frozen=True)
class Halting:
    """The halting rule. `HaltingSettings` explains its fields to users."""

    cap: int = 16
    threshold: float = 1e-3
    """The policy has converged when its KL divergence from the previous one is below this. With 0, nothing halts."""
    value_threshold: float | None = None
    """If it is set, the value must also have changed by less than this."""
    latent_threshold: float | None = None
    """If it is set, the latent must also have changed by less than this share of its norm."""


class Readout(NamedTuple):
    """How the halting test gets a policy from a latent."""

    decode: Callable[[Params, Array, PyTree], tuple[Array, Array | None]]
    """It maps `params`, latents and their rows of `context` to policies, and to values or None."""
    divergence: Callable[[Array, Array], Array]
    """It compares the new policies with the previous ones: `categorical_kl` or `gaussian_kl`."""
    params: Params
    context: PyTree = None
    """Further inputs of `decode` with a row for each example, such as an action mask."""
    row_mask: Array | None = None
    """The mask is false for rows that are only padding. Those stay at depth 0."""


class LoopState(NamedTuple):
    latent: Array  # [B, L, D]
    outputs: tuple[Array, Array | None]  # The policy and the value that `latent` decodes to.
    depth: Array  # [B], the calls that made `latent`
    active: Array  # [B], true until the example halts


def categorical_kl(logits: Array, previous_logits: Array) -> Array:
    new, old = jax.nn.log_softmax(logits), jax.nn.log_softmax(previous_logits)
    return jnp.sum(jnp.exp(new) * (new - old), axis=-1)


def gaussian_kl(mean: Array, previous_mean: Array) -> Array:
    """Return the KL divergence between two Gaussians whose standard deviation is 1."""
    return 0.5 * jnp.sum((mean - previous_mean) ** 2, axis=-1)


def _initial_state(latent: Array, readout: Readout) -> LoopState:
    shapes = jax.eval_shape(readout.decode, readout.params, latent, readout.context)
    outputs = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    active = jnp.ones(len(latent), bool) if readout.row_mask is None else readout.row_mask
    return LoopState(latent, outputs, jnp.zeros(len(latent), jnp.int32), active)


def _halting_step(halting: Halting, readout: Readout, state: LoopState, next_latent: Array) -> LoopState:
    """Accept the core's output for the active examples, and halt those that have converged."""
    params, new, old = jax.lax.stop_gradient((readout.params, next_latent, state.latent))
    previous_policy, previous_value = state.outputs
    policy, value = readout.decode(params, new, readout.context)
    # Rounding can make a divergence negative, which would pass a threshold of 0.
    converged = jnp.maximum(readout.divergence(policy, previous_policy), 0) < halting.threshold
    if halting.value_threshold is not None and value is not None:
        converged &= jnp.abs(value - previous_value) < halting.value_threshold
    if halting.latent_threshold is not None:
        converged &= jnp.sum((new - old) ** 2, (1, 2)) < halting.latent_threshold**2 * jnp.sum(new**2, (1, 2))
    depth = state.depth + 1
    continues = ~(converged & (depth >= MIN_DEPTH)) & (depth < halting.cap)
    accepted = state.active & jnp.isfinite(new).all((1, 2))  # One that overflows keeps its last finite latent.
    next_state: LoopState = _where_rows(accepted, LoopState(next_latent, (policy, value), depth, continues), state)
    return next_state._replace(active=accepted & continues)


def scan_loop(
    core: CoreFn, halting: Halting, params: Params, tokens: Array, readout: Readout, start: StartFn = initial_latent
) -> tuple[Array, Array]:
    """Return each example's final latent [B, L, D] and its depth [B], by calling the core `cap` times on all."""
    core = jax.checkpoint(core, prevent_cse=False)

    def step(state: LoopState, _: None) -> tuple[LoopState, None]:
        return _halting_step(halting, readout, state, core(params, state.latent, tokens)), None

    final, _ = jax.lax.scan(step, _initial_state(start(tokens), readout), length=halting.cap)
    return final.latent, final.depth


def compact_loop(
    core: CoreFn,
    halting: Halting,
    chunk_size: int,
    params: Params,
    tokens: Array,
    readout: Readout,
    start: StartFn = initial_latent,
) -> tuple[Array, Array]:
    """Return what `scan_loop` does, at a cost that follows the depths.

    Compiled code has fixed shapes, so the active examples are gathered into chunks of one size, and it is the number
    of chunks that varies. JAX cannot differentiate such a loop. The forward pass therefore records each call's input
    on a tape, and a custom backward pass recomputes the calls from it.
    """

    def run(params: Params, tokens: Array, readout_arrays: PyTree, *, record: bool) -> tuple[LoopState, Array | None]:
        traced_readout = Readout(readout.decode, readout.divergence, *readout_arrays)
        state = _initial_state(start(tokens), traced_readout)
        return _compact_forward(partial(core, params), halting, chunk_size, state, tokens, traced_readout, record)

    @jax.custom_vjp
    def loop(params: Params, tokens: Array, readout_arrays: PyTree) -> tuple[Array, Array]:
        final, _ = run(params, tokens, readout_arrays, record=False)
        return final.latent, final.depth

    def loop_fwd(params: Params, tokens: Array, readout_arrays: PyTree) -> tuple[tuple[Array, Array], PyTree]:
        final, tape = run(params, tokens, readout_arrays, record=True)
        return (final.latent, final.depth), (params, tokens, tape, final.depth)

    def loop_bwd(residuals: PyTree, cotangents: tuple[Array, Array]) -> tuple[Params, Array, None]:
        params, tokens, tape, depth = residuals
        return *_compact_backward(core, chunk_size, params, tokens, tape, depth, cotangents[0]), None

    loop.defvjp(loop_fwd, loop_bwd)
    latent, depth = loop(params, tokens, jax.lax.stop_gradient((readout.params, readout.context, readout.row_mask)))
    return latent, depth


def _compact_forward(
    core: Callable[[Array, Array], Array],
    halting: Halting,
    chunk_size: int,
    state: LoopState,
    tokens: Array,
    readout: Readout,
    record: bool,
) -> tuple[LoopState, Array | None]:
    """Return the final state and, with `record`, the tape [cap, B, L, D] of the latents that each call was given."""

    def step_chunk(call: Array, chunks: Array, index: Array, carry: tuple[LoopState, Array]) -> PyTree:
        (state, tape), rows = carry, chunks[index]
        before, chunk_tokens, context = _gather(rows, (state, tokens, readout.context))
        next_latent = core(before.latent, chunk_tokens)
        after = _halting_step(halting, readout._replace(context=context), before, next_latent)
        return _scatter(rows, state, after), tape.at[call, rows].set(before.latent, mode="drop") if record else None

    def step_active(carry: tuple[Array, LoopState, Array]) -> PyTree:
        call, state, tape = carry
        chunks, n_chunks = _split_into_chunks(jnp.argsort(~state.active), state.active.sum(), chunk_size)
        return call + 1, *jax.lax.fori_loop(0, n_chunks, partial(step_chunk, call, chunks), (state, tape))

    tape = jnp.zeros((halting.cap, *tokens.shape), tokens.dtype) if record else None
    _, final, tape = jax.lax.while_loop(lambda carry: carry[1].active.any(), step_active, (0, state, tape))
    return final, tape


def _compact_backward(
    core: CoreFn, chunk_size: int, params: Params, tokens: Array, tape: Array, depth: Array, d_final_latent: Array
) -> tuple[Params, Array]:
    """Return the gradients of the weights and of the tokens. `d_x` is the gradient of the loss with respect to `x`.

    Examples are sorted by depth, so that each chunk is traced back only from its own deepest call.
    """
    chunks, _ = _split_into_chunks(jnp.argsort(-depth), len(depth), chunk_size)

    def backprop_chunk(totals: tuple[Params, Array], rows: Array) -> tuple[tuple[Params, Array], None]:
        d_params, d_all_tokens = totals
        chunk_tokens, d_latent = _gather(rows, (tokens, d_final_latent))
        depths = depth.at[rows].get(mode="fill", fill_value=0)

        def backprop_call(calls_from_end: Array, grads: tuple[Params, Array, Array]) -> tuple[Params, Array, Array]:
            d_params, d_latent, d_tokens = grads
            call = depths[0] - 1 - calls_from_end
            was_active = call < depths
            # The other rows are zeroed, since one that overflowed would turn its zero gradient into NaN.
            inputs = (tape.at[call, rows].get(mode="clip"), chunk_tokens, d_latent)
            latent, call_tokens, d_output = _where_rows(was_active, inputs, (0.0, 0.0, 0.0))
            _, vjp = jax.vjp(core, params, latent, call_tokens)
            d_call_params, d_input, d_call_tokens = vjp(d_output)
            d_params = jax.tree.map(jnp.add, d_params, d_call_params)
            return d_params, _where_rows(was_active, d_input, d_latent), d_tokens + d_call_tokens

        initial = (d_params, d_latent, jnp.zeros_like(chunk_tokens))
        d_params, _, d_tokens = jax.lax.fori_loop(0, depths[0], backprop_call, initial)
        return (d_params, _scatter(rows, d_all_tokens, d_tokens)), None

    (d_params, d_tokens), _ = jax.lax.scan(backprop_chunk, jax.tree.map(jnp.zeros_like, (params, tokens)), chunks)
    return d_params, d_tokens


def _split_into_chunks(order: Array, count: Array | int, chunk_size: int) -> tuple[Array, Array | int]:
    """Return the first `count` indices of `order` as [chunks, chunk_size], and the number of chunks that they fill.

    The unused places hold an index past the end, which `_scatter` drops.
    """
    past_the_end = len(order)
    rows = jnp.where(jnp.arange(len(order)) < count, order, past_the_end)
    padded = jnp.pad(rows, (0, -len(order) % chunk_size), constant_values=past_the_end)
    return padded.reshape(-1, chunk_size), -(-count // chunk_size)


def _gather(rows: Array, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.take(x, rows, axis=0, mode="clip"), tree)


def _scatter(rows: Array, tree: PyTree, values: PyTree) -> PyTree:
    return jax.tree.map(lambda x, value: x.at[rows].set(value, mode="drop"), tree, values)


def _where_rows(mask: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), if_true, if_false)
