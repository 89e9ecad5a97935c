"""The shared loop as a learner: its starts, its state, its validation and its export."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np

from agents.sequence_learners.games import Game, Games
from agents.sequence_learners.loop import Counts, Loop
from agents.sequence_learners.method import Method
from agents.sequence_learners.model.networks import Shape
from agents.sequence_learners.model.player import FORMAT, POLICIES
from agents.sequence_learners.settings import SequenceSettings
from agents.sequence_learners.starts import training_and_validation_starts
from agents.training.jax_learner import JaxLearner, save_arrays
from harness import InputError, Json, TrainingJob

_SOLUTION = '''"""Plans moves with a trained network. `controller.options` overrides the options in settings.json."""

from pathlib import Path

from model.player import Player
from planes import planes


def get_controller():
    return Player(Path(__file__).parent, planes)
'''


def games_of(job: TrainingJob[Any], start: Json) -> Games:
    rules, network = job.problem.batched(), job.settings.network
    if rules is None or rules.planes is None or rules.agent_plane is None:
        raise InputError(f"the JAX form of the task {job.problem.task!r} marks no agent. Set problem=maze.")
    planes = rules.planes.planes
    _, rows, columns, _ = jax.eval_shape(jax.vmap(lambda state: planes(rules.frame(state))), rules.stack([start])).shape
    if len(network.channels) >= min(rows, columns):
        raise InputError(f"a frame of {rows} by {columns} cells is too small for agent.network.channels. Give fewer.")
    marks = rules.agent_plane, rules.goal_plane, rules.wall_plane, rules.has_fixed_walls
    layers = network.model_dump() | {"channels": tuple(network.channels), "dense": tuple(network.dense)}
    return Games(rules, Shape(rows, columns, *marks, **layers), rules.planes)


class SequenceLearner(JaxLearner):
    def __init__(self, job: TrainingJob[Any], method: Callable[[Any, Shape], Method[Any]]) -> None:
        super().__init__(job)
        self._settings: SequenceSettings = job.settings
        settings = self._settings
        self.check_divisible(settings.batch_size, "agent.batch_size")
        rounds = max(1, min(settings.steps_per_call, settings.steps) // settings.steps_per_round)
        self.steps_per_update = self.actions_per_update = rounds * settings.steps_per_round
        self.updates = settings.steps // self.steps_per_update

        training, validation = training_and_validation_starts(job)
        games = games_of(job, training[0])
        self.loop = Loop(method(settings, games.shape), games, self.sharded)
        self.starts, self._valid_starts = self._begun(training, validation)
        self._facts = {"train_starts": len(training), "valid_starts": len(validation)} | self.loop.method.prepare(job)

        for_model, self._for_training, self._for_validation = jax.random.split(self.key, 3)
        model, play = jax.jit(self.loop.begin)(for_model, self.starts)
        # On the host, since the compiled loop overwrites the arrays that it is given.
        best = {"params": self._copy_of_weights(model), "score": np.full(2, -np.inf), "step": 0}
        self.state = {"model": self.replicated(model), "play": self.replicated(play), "best": best}
        self._train = jax.jit(partial(self.loop.train, rounds=rounds), donate_argnums=(0, 1))
        self._validate = jax.jit(self.loop.validate)

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        state, key = self.state, jax.random.fold_in(self._for_training, number)
        state["model"], state["play"], *results = self._train(state["model"], state["play"], self.starts, key)
        counts, sums = jax.device_get(results)
        updates = sums.pop("updates")
        values = _rates(counts) | {"decisions_per_step": counts.decisions / self.steps_per_update}
        values |= {name: total / updates for name, total in sums.items() if updates}
        step, every = (number + 1) * self.steps_per_update, self._settings.validation.every
        if self._valid_starts and (
            step // every > (step - self.steps_per_update) // every or number + 1 == self.updates
        ):
            values = self._validated(step) | values
        return values

    def facts(self) -> dict[str, Json]:
        parameters = sum(weights.size for weights in jax.tree.leaves(self.state["model"].online))
        return super().facts() | self._facts | {"parameters": parameters}

    def export(self, folder: Path) -> None:
        policy, best = self.loop.method.policy, self.state["best"]
        is_best = self._settings.validation.keep_best and best["step"]
        saved = {
            "format": FORMAT,
            "kind": next(kind for kind, known in POLICIES.items() if isinstance(policy, known)),
            "policy": asdict(policy),
            "frame_shape": jax.eval_shape(jax.vmap(self.loop.games.rules.frame), self.starts.state).shape[1:],
            "step": best["step"] if is_best else int(self.state["play"].step),
            "options": self._settings.play.model_dump(),
        }
        (folder / "model").mkdir()
        for source in files("agents.sequence_learners.model").iterdir():
            if source.name.endswith(".py"):
                (folder / "model" / source.name).write_text(source.read_text())
        (folder / "planes.py").write_text(inspect.getsource(self.loop.games.planes))
        (folder / "solution.py").write_text(_SOLUTION)
        (folder / "settings.json").write_text(json.dumps(saved, indent=2) + "\n")
        weights = best["params"] if is_best else self.loop.method.evaluated(self.state["model"])
        save_arrays(folder / "weights.safetensors", weights)

    def _begun(self, training: list[Json], validation: list[Json]) -> tuple[Game, Game | None]:
        """Stacked together, so that both have the same shapes."""
        starts, job = training + validation, self.job
        limits = [min(job.problem.steps_allowed(start), job.step_limit) for start in starts]
        games = jax.device_get(self.loop.games.begin(starts, limits))

        def part(rows: slice) -> Game:
            chosen: Game = self.replicated(jax.tree.map(lambda all_rows: all_rows[rows], games))
            return chosen

        return part(slice(len(training))), part(slice(len(training), None)) if validation else None

    def _validated(self, step: int) -> dict[str, float]:
        """Each validation meets the same noise, so that the scores compare."""
        model = self.state["model"]
        counts = self._validate(self.loop.method.evaluated(model), self._valid_starts, self._for_validation)
        rates = _rates(jax.device_get(counts))
        score = rates["solve_rate"], rates["return"]
        if score >= tuple(self.state["best"]["score"]):
            self.state["best"] = {"params": self._copy_of_weights(model), "score": np.array(score), "step": step}
        return {f"validation/{name}": value for name, value in rates.items()}

    def _copy_of_weights(self, model: Any) -> Any:
        return jax.tree.map(lambda part: np.array(part, jnp.float32), self.loop.method.evaluated(model))


def _rates(counts: Counts) -> dict[str, float]:
    shares = {
        "solve_rate": (counts.solved, counts.episodes),
        "return": (counts.total_reward, counts.episodes),
        "plan_length": (counts.planned_moves, counts.decisions),
    }
    return {name: float(part) / float(whole) for name, (part, whole) in shares.items() if whole}
