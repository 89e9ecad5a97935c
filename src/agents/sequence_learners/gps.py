"""GPS: a critic learns the values of sequences, and the actor climbs them through the decoder."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from agents.sequence_learners.gps_settings import GpsSettings
from agents.sequence_learners.method import Kept, Method, Metrics, Model, falling
from agents.sequence_learners.model.networks import Seen, Shape
from agents.sequence_learners.model.plans import END, TOKENS
from agents.sequence_learners.model.sequences import Proposal, SequencePolicy, padded
from agents.sequence_learners.pretraining import pretrained_decoder
from agents.sequence_learners.replay import Entry, Stretches
from harness import Json, TrainingJob


class GpsMethod(Method[GpsSettings]):
    policy: SequencePolicy
    losses = ("loss/value", "loss/actor")

    def __init__(self, settings: GpsSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        vae, decoder, critic = settings.vae, settings.decoder, settings.critic
        self._pretrained: Any = None
        self._climbers = ("actor", "decoder") if decoder.train else ("actor",)
        self.policy = SequencePolicy(
            shape,
            slots=settings.slots,
            latent=vae.latent,
            hidden=tuple(vae.hidden),
            normalises_logits=vae.recipe == "published",
            sampling=decoder.sampling,
            temperature=decoder.temperature,
            end_token=decoder.end_token,
            heads=settings.actor.heads,
            head_sampling=settings.actor.head_sampling,
            encoding=critic.encoding,
            softmax_temperature=critic.softmax_temperature,
            critic_has_position_codes=critic.position_codes,
        )

    def prepare(self, job: TrainingJob[GpsSettings]) -> dict[str, Json]:
        if self.settings.decoder.start == "random":
            return {"decoder": {"source": "random"}}
        self._pretrained, facts = pretrained_decoder(job)
        return {"decoder": facts}

    def new_model(self, key: Any, seen: Seen) -> Model:
        params = self.policy.init(key, seen)
        if self._pretrained is not None:
            params["decoder"] = self._pretrained
        moments = {part: optax.scale_by_adam().init(params[part]) for part in ("critic", *self._climbers)}
        return Model(params, {part: params[part] for part in ("actor", "critic")}, moments)

    def evaluated(self, model: Model) -> Any:
        return model.online | super().evaluated(model)

    def keep(self, move: Stretches, runs: Stretches) -> Kept:
        wanted, tokens = self.settings.subsequences, runs.entries.choice
        is_whole, is_part = (runs.first == 0) & runs.is_last, runs.length >= 2
        is_prefix = is_part & (runs.first == 0) & ~runs.is_last & (runs.length % wanted.stride == 0)
        is_suffix = is_part & (runs.first > 0) & runs.is_last & (runs.first % wanted.stride == 0)
        # The whole keeps its tokens as decoded. Only the published rule makes them differ from its moves.
        as_decoded, is_empty = is_whole & ~runs.is_cut_short, tokens[:, 0] == END
        longer = runs.entries._replace(
            choice=jnp.where(as_decoded[:, None], tokens, runs.moves),
            reward=jnp.where(is_empty, self.settings.decoder.empty_reward, runs.entries.reward),
        )
        single = move.entries._replace(choice=move.moves)
        entries = jax.tree.map(lambda *parts: jnp.concatenate(parts), single, longer)
        is_kept = is_whole | (is_prefix & wanted.prefixes) | (is_suffix & wanted.suffixes)
        return {"plans": (entries, jnp.append(wanted.moves, is_kept))}

    def targets(self, model: Model, batch: Entry, key: Any) -> Any:
        params = model.online | model.target  # There is no target decoder.
        tokens = self.policy.propose(params, batch.following, key).tokens
        return self.target_of(batch, self.policy.value(params, batch.following, tokens).max(0))

    def learn(self, model: Model, batches: dict[str, Entry], key: Any, step: Any) -> tuple[Model, Metrics]:
        settings, batch = self.settings, batches["plans"]
        for_targets, for_actor = jax.random.split(key)

        def values(critic: Any) -> Any:
            return self.policy.value({"critic": critic}, batch.seen, jax.nn.one_hot(batch.choice, TOKENS))

        targets = self.targets(model, batch, for_targets)
        critic, moments, loss = self.regress(values, targets, model.online["critic"], model.moments["critic"], step)
        online, moments = model.online | {"critic": critic}, model.moments | {"critic": moments}

        def climb() -> Any:
            return self._climb(online, moments, batch.seen, for_actor, step)

        every = settings.actor.every or settings.update_every
        if every == settings.update_every:
            online, moments, actor_loss = climb()
        else:
            online, moments, actor_loss = jax.lax.cond(step % every == 0, climb, lambda: (online, moments, 0.0))
        target = {
            part: self.follow(model.target[part], online[part], step, how)
            for part, how in (("actor", settings.actor.target), ("critic", settings.target))
        }
        # The curves divide by the critic's updates.
        actor_loss *= every // settings.update_every
        return Model(online, target, moments), {"loss/value": loss, "loss/actor": actor_loss}

    def actor_loss(self, params: Any, seen: Seen, key: Any, step: Any) -> Any:
        actor, proposal = self.settings.actor, self.policy.propose(params, seen, key)
        values = self.policy.value(params, seen, proposal.tokens)
        warmth = falling(actor.head_temperature_first, actor.head_temperature_last, actor.head_temperature_steps, step)
        # As constants: through them, the loss would gain by making the worse heads worse still.
        weights = jax.lax.stop_gradient(jax.nn.softmax(values / warmth, axis=0))
        return self.penalty(proposal) - (weights * values).sum(0).mean()

    def penalty(self, proposal: Proposal) -> Any:
        weights, (latent, tokens), heads = self.settings.penalties, proposal, self.settings.actor.heads
        total = weights.latent * jnp.square(latent).mean()
        if weights.length:
            clean = tokens if self.settings.decoder.end_token == "corrected" else padded(tokens)
            length, (least, most) = (1 - clean[..., END]).sum(-1), np.array(weights.length_bands).T[..., None]
            total += weights.length * (jax.nn.relu(least - length) + jax.nn.relu(length - most)).mean()
        if weights.empty:
            total += weights.empty * tokens[..., 0, END].mean()
        if weights.similarity and heads > 1:
            one, other = np.triu_indices(heads, 1)
            total += (
                weights.similarity * jnp.abs(optax.cosine_similarity(latent[one], latent[other], epsilon=1e-8)).mean()
            )
        return total

    def _climb(self, online: Any, moments: Any, seen: Seen, key: Any, step: Any) -> tuple[Any, Any, Any]:
        settings, online, moments = self.settings, dict(online), dict(moments)
        loss, gradient = jax.value_and_grad(lambda parts: self.actor_loss(online | parts, seen, key, step))(
            {part: online[part] for part in self._climbers}
        )
        rates = {
            "actor": (settings.actor.learning_rate, settings.l2),
            "decoder": (settings.decoder.learning_rate, settings.decoder.l2),
        }
        for part in self._climbers:
            online[part], moments[part] = self.descend(online[part], gradient[part], moments[part], step, *rates[part])
        return online, moments, loss
