"""GCIQL's training step, compiled and shared among the devices."""

import hashlib
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import PartitionSpec

from agents.looped_actor.building import trunk_of
from agents.looped_actor.gciql.actor import Actor
from agents.looped_actor.gciql.export import write_controller
from agents.looped_actor.gciql.losses import Objective
from agents.looped_actor.gciql.replay import Batch, Replay, replay_of, sample, scale_of
from agents.looped_actor.settings import LoopedActorSettings
from agents.training.jax_learner import JaxLearner
from harness import InputError, Json, TrainingJob

_DATA_FINGERPRINT = "play.sha256"


class Gciql(JaxLearner):
    unit = "updates"

    def __init__(self, job: TrainingJob[LoopedActorSettings]) -> None:
        super().__init__(job)
        self._settings = settings = job.settings.gciql
        self.check_divisible(settings.batch_size, "agent.gciql.batch_size")
        self.steps_per_update = max(n for n in range(1, settings.updates_per_call + 1) if settings.updates % n == 0)
        self.updates = settings.updates // self.steps_per_update

        if (play := job.problem.play_data()) is None:
            raise InputError(f"the task {job.problem.task} has no recorded play. Choose one that has.")
        observations = play["observations"]
        _check_goals(job, observations.shape[1])
        self._scale = scale_of(observations, standardise=settings.standardise)
        replay = replay_of(play, self._scale)
        self._data_sha256 = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in replay)).hexdigest()
        self._replay = self.replicated(replay)

        paired = settings.tokenizer == "paired" or (settings.tokenizer == "auto" and "puzzle" in job.problem.task)
        actor = Actor(trunk_of(job.settings), paired, observations.shape[1], play["actions"].shape[1])
        self.objective = Objective(settings, actor)
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(settings.max_grad_norm), optax.adam(settings.learning_rate)
        )
        first_key, self._batch_key = jax.random.split(self.key)
        self.state = self.replicated(jax.jit(self._first_state)(first_key))
        self._train = jax.jit(self._steps, donate_argnums=0)

    def _first_state(self, key: Any) -> Any:
        params = self.objective.init(key)
        targets = jax.tree.map(jnp.copy, params["critics"])
        return {"params": params, "targets": targets, "optimiser": self._optimiser.init(params)}

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        steps = np.arange(self.steps_per_update, dtype=np.uint32) + number * self.steps_per_update
        self.state, values = self._train(self.state, self._replay, steps)
        return dict(values)

    def _steps(self, state: Any, replay: Replay, steps: Any) -> tuple[Any, Any]:
        whole, part = PartitionSpec(), PartitionSpec("batch")
        gradients = jax.shard_map(
            self._gradients, mesh=self.mesh, in_specs=(whole, whole, part), out_specs=whole, check_vma=False
        )

        def step(state: Any, number: Any) -> tuple[Any, Any]:
            batch = sample(replay, jax.random.fold_in(self._batch_key, number), self._settings)
            slopes, values = gradients(state["params"], state["targets"], batch)
            changes, optimiser = self._optimiser.update(slopes, state["optimiser"])
            params = optax.apply_updates(state["params"], changes)
            targets = optax.incremental_update(params["critics"], state["targets"], self._settings.target_rate)
            return {"params": params, "targets": targets, "optimiser": optimiser}, values

        state, values = jax.lax.scan(step, state, steps)
        return self.replicated(state), jax.tree.map(jnp.mean, values)

    def _gradients(self, params: Any, targets: Any, batch: Batch) -> Any:
        average = partial(jax.lax.pmean, axis_name="batch")
        return average(jax.grad(self.objective.loss, has_aux=True)(params, targets, batch, average))

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / _DATA_FINGERPRINT).write_text(self._data_sha256)

    def restore(self, folder: Path) -> None:
        if (folder / _DATA_FINGERPRINT).read_text() != self._data_sha256:
            raise InputError("the play data is not what this run began with. Put that back, or start a new run.")
        super().restore(folder)

    def export(self, folder: Path) -> None:
        weights = {"actor": self.state["params"]["actor"], "scale": self._scale}
        write_controller(folder, self.objective.actor, weights, greedy=self.job.settings.play.greedy)

    def facts(self) -> dict[str, Json]:
        return super().facts() | {
            "algorithm": "gciql",
            "arm": self.job.settings.arm,
            "tokenizer": "paired" if self.objective.actor.paired else "scalar",
            "parameters": sum(leaf.size for leaf in jax.tree.leaves(self.state["params"]["actor"])),
            "transitions": len(self._replay.rows),
            "play_sha256": self._data_sha256,
        }


def _check_goals(job: TrainingJob[LoopedActorSettings], size: int) -> None:
    """Found now, and not by the controller when the training is over."""
    (start,) = job.training_starts(1, draw=0)
    with closing(job.problem.new_game(start, 0)) as game:
        frame, _, info = game.observe()
    if not all(isinstance(part, list) and len(part) == size for part in (frame, info.get("goal"))):
        raise InputError(f"GCIQL needs `frame` and `info['goal']` to be lists of {size} numbers, as in the play data.")
