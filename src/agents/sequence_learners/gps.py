"""Generative Proto-Sequence (GPS; Fried, Giladi and Katz, 2025): an actor-critic whose actions are whole plans.

The actor maps a state s to a latent z, and a decoder D turns z into a plan. The critic values plans, and the actor
follows the critic's gradient back through the decoder, as in DDPG:

    critic loss = (Q(s, plan) - r - discount * Q_target(s', D(actor_target(s'))))^2
    actor loss  = -Q(s, D(actor(s))) + penalties

The decoder comes from a pretrained VAE (`vae.py`) and is frozen, except in GPS-E2E. `model/policies.py` has the
networks. Shapes in comments use B for the batch, S for the slots of a plan, and K for the actor's heads.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from harness import Json, TrainingJob

from .buffer import Segments, Transition
from .loop import Algorithm, Batches, Metrics, NewTransitions, TrainState, linear_schedule
from .model.networks import NetworkSpec, Obs, Params
from .model.policies import END, N_TOKENS, GpsPolicy, Proposal, pad_after_end
from .settings import GpsSettings
from .vae import pretrained_decoder


class GpsAlgorithm(Algorithm[GpsSettings]):
    """GPS. Its weights and its optimiser's state are dictionaries by network: `actor`, `critic` and `decoder`."""

    policy: GpsPolicy
    metric_names = ("loss/value", "loss/actor")

    def __init__(self, settings: GpsSettings, spec: NetworkSpec) -> None:
        super().__init__(settings, spec)
        vae, decoder, critic = settings.vae, settings.decoder, settings.critic
        self._pretrained_decoder: Params | None = None
        self._trained_by_actor_loss = ("actor", "decoder") if decoder.train else ("actor",)
        self.policy = GpsPolicy(
            spec,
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

    def pretrain(self, job: TrainingJob[GpsSettings]) -> dict[str, Json]:
        if self.settings.decoder.start == "random":
            return {"decoder": {"source": "random"}}
        self._pretrained_decoder, facts = pretrained_decoder(job)
        # Reports keep runs apart by `input_sha256`, since the file at one path may have been replaced.
        return {"decoder": facts} | ({"input_sha256": facts["sha256"]} if facts["source"] == "file" else {})

    def init(self, key: Array, obs: Obs) -> TrainState:
        params = self.policy.init(key, obs)
        if self._pretrained_decoder is not None:
            params["decoder"] = self._pretrained_decoder
        target_params = {name: params[name] for name in ("actor", "critic")}  # There is no target decoder.
        opt_state = {
            name: optax.scale_by_adam().init(params[name]) for name in ("critic", *self._trained_by_actor_loss)
        }
        return TrainState(params, target_params, opt_state)

    def eval_params(self, state: TrainState) -> Params:
        return state.params | super().eval_params(state)

    def make_transitions(self, last_move: Segments, segments: Segments) -> NewTransitions:
        """Store the whole plan, and also its single moves, prefixes and suffixes as plans of their own."""
        wanted = self.settings.subsequences
        start, length, ends_plan = segments.start, segments.length, segments.ends_plan
        is_whole = (start == 0) & ends_plan
        is_prefix = (length >= 2) & (start == 0) & ~ends_plan & (length % wanted.stride == 0)
        is_suffix = (length >= 2) & (start > 0) & ends_plan & (start % wanted.stride == 0)
        is_stored = is_whole | (is_prefix & wanted.prefixes) | (is_suffix & wanted.suffixes)

        # A whole plan is stored with the tokens that were decoded. Only with `end_token=published` can those be
        # empty, or differ from its moves.
        tokens = segments.transitions.action
        keeps_tokens, is_empty = is_whole & ~segments.is_truncated, tokens[:, 0] == END
        subplans = segments.transitions._replace(
            action=jnp.where(keeps_tokens[:, None], tokens, segments.moves),
            reward=jnp.where(is_empty, self.settings.decoder.empty_reward, segments.transitions.reward),
        )
        single_move = last_move.transitions._replace(action=last_move.moves)
        transitions = jax.tree.map(lambda *xs: jnp.concatenate(xs), single_move, subplans)
        return {"plans": (transitions, jnp.append(wanted.moves, is_stored))}

    def update(self, state: TrainState, batches: Batches, key: Array, step: Array) -> tuple[TrainState, Metrics]:
        settings, batch = self.settings, batches["plans"]
        target_key, actor_key = jax.random.split(key)

        # 1. The critic.
        def q_fn(critic: Params) -> Array:
            return self.policy.q({"critic": critic}, batch.obs, jax.nn.one_hot(batch.action, N_TOKENS))

        targets = self.targets(state, batch, target_key)
        critic, critic_opt_state, critic_loss = self.critic_step(
            q_fn, targets, state.params["critic"], state.opt_state["critic"], step
        )
        params, opt_state = state.params | {"critic": critic}, state.opt_state | {"critic": critic_opt_state}

        # 2. The actor, which may be updated less often.
        def actor_step() -> tuple[Params, optax.OptState, Array]:
            return self._actor_step(params, opt_state, batch.obs, actor_key, step)

        actor_every = settings.actor.every or settings.update_every
        if actor_every == settings.update_every:
            params, opt_state, actor_loss = actor_step()
        else:
            is_due = step % actor_every == 0
            params, opt_state, actor_loss = jax.lax.cond(is_due, actor_step, lambda: (params, opt_state, 0.0))
        actor_loss *= actor_every // settings.update_every  # The curves average over the critic's updates.

        # 3. The target networks.
        target_params = {
            name: self.polyak_update(state.target_params[name], params[name], step, target)
            for name, target in (("actor", settings.actor.target), ("critic", settings.target))
        }
        return TrainState(params, target_params, opt_state), {"loss/value": critic_loss, "loss/actor": actor_loss}

    def targets(self, state: TrainState, batch: Transition, key: Array) -> Array:
        """Return the critic's TD targets [B], from the best head of the target actor."""
        params = state.params | state.target_params
        next_tokens = self.policy.propose(params, batch.next_obs, key).tokens
        return self.td_target(batch, self.policy.q(params, batch.next_obs, next_tokens).max(0))

    def _actor_step(
        self, params: Params, opt_state: optax.OptState, obs: Obs, key: Array, step: Array
    ) -> tuple[Params, optax.OptState, Array]:
        settings, params, opt_state = self.settings, dict(params), dict(opt_state)
        trained = {name: params[name] for name in self._trained_by_actor_loss}
        loss, grads = jax.value_and_grad(lambda trained: self.actor_loss(params | trained, obs, key, step))(trained)
        learning_rate = {"actor": settings.actor.learning_rate, "decoder": settings.decoder.learning_rate}
        l2 = {"actor": settings.l2, "decoder": settings.decoder.l2}
        for name in trained:
            params[name], opt_state[name] = self.apply_gradients(
                params[name], grads[name], opt_state[name], step, learning_rate[name], l2[name]
            )
        return params, opt_state, loss

    def actor_loss(self, params: Params, obs: Obs, key: Array, step: Array) -> Array:
        """Return the penalties less the value of the actor's plans. Heads are weighted by a softmax of their values."""
        actor, proposal = self.settings.actor, self.policy.propose(params, obs, key)
        q = self.policy.q(params, obs, proposal.tokens)  # [K, B]
        temperature = linear_schedule(
            actor.head_temperature_first, actor.head_temperature_last, actor.head_temperature_steps, step
        )
        # A gradient through the weights would lower the loss by making the worse heads worse still.
        head_weights = jax.lax.stop_gradient(jax.nn.softmax(q / temperature, axis=0))
        return self.penalty(proposal) - (head_weights * q).sum(0).mean()

    def penalty(self, proposal: Proposal) -> Array:
        """Return the weighted sum of the actor's regularisers, which `PenaltySettings` lists."""
        weights, (latent, tokens), heads = self.settings.penalties, proposal, self.settings.actor.heads
        total = weights.latent * jnp.square(latent).mean()
        if weights.length:
            padded = tokens if self.settings.decoder.end_token == "corrected" else pad_after_end(tokens)
            length = (1 - padded[..., END]).sum(-1)  # [K, B]
            min_length, max_length = np.array(weights.length_bands).T[..., None]
            total += weights.length * (jax.nn.relu(min_length - length) + jax.nn.relu(length - max_length)).mean()
        if weights.empty:
            total += weights.empty * tokens[..., 0, END].mean()
        if weights.similarity and heads > 1:
            i, j = np.triu_indices(heads, 1)
            total += weights.similarity * jnp.abs(optax.cosine_similarity(latent[i], latent[j], epsilon=1e-8)).mean()
        return total
