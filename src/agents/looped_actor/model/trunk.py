"""The three arms: one core in a loop, a stack of as many cores as the loop's cap, and one core called once."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from .compaction import compacted
from .core import Core, Shape, first_latent
from .halting import Halting, Progress, Readout, advance, begin

LOOPED, ISO_FLOPS, ISO_PARAM = "looped", "iso_flops", "iso_param"
_CPU_CHUNK_VALUES = 160_000
"""With about so many values in a chunk's latent, a CPU's matrix products are efficient and still fit its cache."""
_CHUNKS = 8


@dataclass(frozen=True)
class Trunk:
    arm: str
    shape: Shape
    halting: Halting
    compact: bool = True
    """False runs every example to the cap in a plain scan, which gives the same results more slowly."""
    chunk: int | None = None
    """How many examples the compact loop gives the core at once. None chooses by the device."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Trunk":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        grid = fields["shape"]["grid"]
        shape = Shape(**{**fields["shape"], "grid": grid and tuple(grid)})
        return cls(**{**fields, "shape": shape, "halting": Halting(**fields["halting"])})

    def init(self, key: Any) -> Any:
        """New weights. Those of a stack have a leading axis."""
        rows, columns = self.shape.grid or (0, 0)
        blank = jnp.zeros((1, 1 + rows * columns, self.shape.width))

        def core(key: Any) -> Any:
            return Core(self.shape).lazy_init(key, *[jax.ShapeDtypeStruct(blank.shape, blank.dtype)] * 2)["params"]

        return jax.vmap(core)(jax.random.split(key, self.halting.cap)) if self.arm == ISO_FLOPS else core(key)

    def __call__(self, params: Any, tokens: Any, readout: Readout) -> tuple[Any, Any]:
        """The last latents and the depths, for tokens of the shape [example, token, channel]."""
        if self.arm == ISO_PARAM:
            return self._call(params, first_latent(tokens), tokens), jnp.ones(len(tokens), jnp.int32)
        if self.arm == ISO_FLOPS:
            layer = jax.checkpoint(lambda latent, core: (self._call(core, latent, tokens), None), prevent_cse=False)
            latent, _ = jax.lax.scan(layer, first_latent(tokens), params)
            return latent, jnp.full(len(tokens), self.halting.cap, jnp.int32)
        if self.compact:
            return compacted(self._call, self.halting, self._chunk(*tokens.shape), params, tokens, readout)
        return self._scanned(params, tokens, readout)

    def _call(self, params: Any, latent: Any, tokens: Any) -> Any:
        return Core(self.shape).apply({"params": params}, latent, tokens)

    def _scanned(self, params: Any, tokens: Any, readout: Readout) -> tuple[Any, Any]:
        call = jax.checkpoint(self._call, prevent_cse=False)

        def step(progress: Progress, _: None) -> tuple[Progress, None]:
            return advance(self.halting, readout, progress, call(params, progress.latent, tokens)), None

        end, _ = jax.lax.scan(step, begin(first_latent(tokens), readout), length=self.halting.cap)
        return end.latent, end.depth

    def _chunk(self, examples: int, tokens: int, width: int) -> int:
        if self.chunk:
            return min(self.chunk, examples)
        size = -(-examples // _CHUNKS)
        if jax.default_backend() == "cpu":
            fitting = max(_CPU_CHUNK_VALUES // (tokens * width), 1)
            size = min(size, 1 << fitting.bit_length() - 1)
        return size
