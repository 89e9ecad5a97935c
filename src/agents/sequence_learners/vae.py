"""The variational autoencoder of sequences, whose decoder GPS acts through."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from agents.sequence_learners.gps_settings import VaeSettings
from agents.sequence_learners.model.networks import HE
from agents.sequence_learners.model.plans import END, TOKENS
from agents.sequence_learners.model.sequences import Decoder, corpus, normalised, vae_layer

_SMOOTHING = 0.05


class Encoder(nn.Module):
    hidden: Sequence[int]
    latent: int

    @nn.compact
    def __call__(self, tokens: Any) -> tuple[Any, Any]:
        """The mean and the log-variance."""
        values = nn.one_hot(tokens, TOKENS).reshape(len(tokens), -1)
        for width in reversed(self.hidden):
            values = vae_layer(width, values)
        values = jnp.tanh(normalised(nn.Dense(self.latent, kernel_init=HE)(values)))
        return nn.Dense(self.latent, kernel_init=HE)(values), nn.Dense(self.latent, kernel_init=HE)(values)


class Vae:
    def __init__(self, settings: VaeSettings, slots: int) -> None:
        self._settings, self._is_published = settings, settings.recipe == "published"
        self.encoder = Encoder(tuple(settings.hidden), settings.latent)
        self.decoder = Decoder(slots, tuple(settings.hidden), self._is_published)
        self.sequences = corpus(slots)

    def init(self, key: Any) -> Any:
        for_encoder, for_decoder = jax.random.split(key)
        return {
            "encoder": self.encoder.init(for_encoder, self.sequences[:1])["params"],
            "decoder": self.decoder.init(for_decoder, jnp.zeros((1, self._settings.latent)))["params"],
        }

    def loss(self, params: Any, tokens: Any, noise: Any) -> Any:
        """Summed over the batch."""
        mean, log_variance = self.encoder.apply({"params": params["encoder"]}, tokens)
        spread = log_variance if self._is_published else jnp.exp(log_variance / 2)
        logits = self.decoder.apply({"params": params["decoder"]}, mean + spread * noise)
        wanted = nn.one_hot(tokens, TOKENS)
        if self._is_published:
            errors = optax.sigmoid_binary_cross_entropy(logits, wanted.clip(_SMOOTHING, 1 - _SMOOTHING))
            error = (errors.sum((1, 2)) / (tokens != END).sum(1)).sum()
        else:
            error = optax.softmax_cross_entropy(logits, wanted).sum()
        divergence = (jnp.square(mean) + jnp.exp(log_variance) - 1 - log_variance).sum() / 2
        return error + self._settings.kl_weight * divergence

    def train(self, key: Any) -> tuple[Any, Any]:
        """The weights, and how many sequences come back whole from their means. Meant for `jax.jit`."""
        settings, sequences = self._settings, jnp.asarray(self.sequences)
        rate = settings.learning_rate
        adam = optax.chain(
            optax.add_decayed_weights(settings.l2),
            optax.adam(rate if self._is_published else optax.linear_schedule(rate, 0, settings.batches)),
        )

        def step(carry: Any, keys: Any) -> tuple[Any, None]:
            params, moments = carry
            tokens = sequences[jax.random.bits(keys[0], (settings.batch_size,)) % len(sequences)]
            noise = jax.random.normal(keys[1], (settings.batch_size, settings.latent))
            changes, moments = adam.update(jax.grad(self.loss)(params, tokens, noise), moments, params)
            return (optax.apply_updates(params, changes), moments), None

        for_weights, for_batches = jax.random.split(key)
        params = self.init(for_weights)
        keys = jax.random.split(for_batches, (settings.batches, 2))
        (params, _), _ = jax.lax.scan(step, (params, adam.init(params)), keys)
        mean, _ = self.encoder.apply({"params": params["encoder"]}, sequences)
        decoded = self.decoder.apply({"params": params["decoder"]}, mean).argmax(-1)
        return params, (decoded == sequences).all(-1).sum()
