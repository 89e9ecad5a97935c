"""The loop whose cost follows depth, forwards and backwards.

Compiled code has fixed shapes, so the live examples are gathered into chunks of one size, and it is the number of
chunks that varies. JAX cannot differentiate such a loop. The forward pass therefore keeps each call's latent, and the
backward pass sorts the examples by depth and goes back through each chunk from its deepest call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .core import first_latent
from .halting import Halting, Progress, Readout, advance, begin, rows_where

Call = Callable[[Any, Any, Any], Any]
"""The core: takes its weights, latents and tokens, and gives the next latents."""


def compacted(call: Call, halting: Halting, chunk: int, params: Any, tokens: Any, readout: Readout) -> tuple[Any, Any]:
    """Each example's last latent and its depth."""
    decode, divergence = readout.decode, readout.divergence

    def run(params: Any, tokens: Any, reading: Any, *, taped: bool) -> tuple[Progress, Any]:
        return _forward(call, halting, chunk, params, tokens, Readout(decode, divergence, *reading), taped)

    @jax.custom_vjp
    def loop(params: Any, tokens: Any, reading: Any) -> tuple[Any, Any]:
        end, _ = run(params, tokens, reading, taped=False)
        return end.latent, end.depth

    def forward(params: Any, tokens: Any, reading: Any) -> tuple[Any, Any]:
        end, tape = run(params, tokens, reading, taped=True)
        return (end.latent, end.depth), (params, tokens, tape, end.depth)

    def backward(kept: tuple[Any, Any, Any, Any], gradients: tuple[Any, Any]) -> tuple[Any, Any, None]:
        return *_backward(call, chunk, *kept, gradients[0]), None

    loop.defvjp(forward, backward)
    latent, depth = loop(params, tokens, jax.lax.stop_gradient((readout.params, readout.context, readout.wanted)))
    return latent, depth


def _take(rows: Any, tree: Any) -> Any:
    return jax.tree.map(lambda part: jnp.take(part, rows, axis=0, mode="clip"), tree)


def _put(rows: Any, tree: Any, values: Any) -> Any:
    return jax.tree.map(lambda part, value: part.at[rows].set(value, mode="drop"), tree, values)


def _in_chunks(wanted: Any, order: Any, chunk: int) -> tuple[Any, Any]:
    """The first `wanted` rows of `order`, in chunks, and how many chunks they fill. A spare place is past the end."""
    rows = jnp.where(jnp.arange(len(order)) < wanted, order, len(order))
    return jnp.pad(rows, (0, -len(order) % chunk), constant_values=len(order)).reshape(-1, chunk), -(-wanted // chunk)


def _forward(
    call: Call, halting: Halting, chunk: int, params: Any, tokens: Any, readout: Readout, taped: bool
) -> tuple[Progress, Any]:
    def one_chunk(calls: Any, chunks: Any, number: Any, state: tuple[Progress, Any]) -> tuple[Progress, Any]:
        (progress, tape), rows = state, chunks[number]
        before, inputs, context = _take(rows, (progress, tokens, readout.context))
        after = advance(halting, readout._replace(context=context), before, call(params, before.latent, inputs))
        return _put(rows, progress, after), tape.at[calls, rows].set(before.latent, mode="drop") if taped else None

    def one_call(state: tuple[Any, Progress, Any]) -> tuple[Any, Progress, Any]:
        calls, progress, tape = state
        chunks, count = _in_chunks(progress.live.sum(), jnp.argsort(~progress.live), chunk)
        return calls + 1, *jax.lax.fori_loop(0, count, partial(one_chunk, calls, chunks), (progress, tape))

    tape = jnp.zeros((halting.cap, *tokens.shape), tokens.dtype) if taped else None
    first = (0, begin(first_latent(tokens), readout), tape)
    _, end, tape = jax.lax.while_loop(lambda state: state[1].live.any(), one_call, first)
    return end, tape


def _backward(call: Call, chunk: int, params: Any, tokens: Any, tape: Any, depth: Any, to_last: Any) -> tuple[Any, Any]:
    """The gradients of the weights and of the tokens, given that of each example's last latent."""
    chunks, _ = _in_chunks(len(depth), jnp.argsort(-depth), chunk)

    def one_chunk(totals: tuple[Any, Any], rows: Any) -> tuple[tuple[Any, Any], None]:
        inputs, to_latent = _take(rows, (tokens, to_last))
        depths = depth.at[rows].get(mode="fill", fill_value=0)

        def one_call(back: Any, gradients: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            to_params, to_latent, to_inputs = gradients
            calls = depths[0] - 1 - back
            ran = calls < depths
            # The other rows are blanked: one that overflowed would turn its zero gradient into NaN.
            given = (tape.at[calls, rows].get(mode="clip"), inputs, to_latent)
            latent, used, to_output = rows_where(ran, given, (0.0, 0.0, 0.0))
            by_params, by_latent, by_inputs = jax.vjp(call, params, latent, used)[1](to_output)
            to_params = jax.tree.map(jnp.add, to_params, by_params)
            return to_params, rows_where(ran, by_latent, to_latent), to_inputs + by_inputs

        first = (totals[0], to_latent, jnp.zeros_like(inputs))
        to_params, _, to_inputs = jax.lax.fori_loop(0, depths[0], one_call, first)
        return (to_params, _put(rows, totals[1], to_inputs)), None

    (to_params, to_tokens), _ = jax.lax.scan(one_chunk, jax.tree.map(jnp.zeros_like, (params, tokens)), chunks)
    return to_params, to_tokens
