"""PPO as a learner: its state, its starts and its export."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, SupportsFloat

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from agents.looped_actor.building import model_files, trunk_of
from agents.looped_actor.model.grid import GridNetwork
from agents.looped_actor.model.grid_player import FORMAT
from agents.looped_actor.model.trunk import LOOPED
from agents.looped_actor.ppo.episodes import Episode, Episodes, drawn
from agents.looped_actor.ppo.inputs import Moments, encoder
from agents.looped_actor.ppo.update import AXIS, Model, Update
from agents.looped_actor.settings import LoopedActorSettings
from agents.training.jax_learner import JaxLearner, save_arrays
from harness import BatchedRules, InputError, Json, TrainingJob

_SHOWN_FIRST = ("solve_rate", "return", "depth")
_FLOPS_OF_A_CORE, _MINUTES_WORTH_A_WARNING = 5e10, 3
_SOLUTION = '''"""A looped actor, trained by PPO. `model/options.py` has what can be changed at scoring time."""

from pathlib import Path

from model.grid_player import GridPlayer
{planes_import}

def get_controller():
    return GridPlayer(Path(__file__).parent, {planes})
'''


class Ppo(JaxLearner):
    def __init__(self, job: TrainingJob[LoopedActorSettings], rules: BatchedRules) -> None:
        super().__init__(job)
        self._rules, self._settings = rules, job.settings.ppo
        settings = self._settings
        self.check_divisible(settings.envs, "agent.ppo.envs")
        self.check_divisible(settings.steps_per_rollout // settings.minibatches, "a minibatch's size")
        self.steps_per_update = self.actions_per_update = settings.steps_per_rollout
        self.updates = settings.steps // settings.steps_per_rollout

        self._draw, self._first_pool = 0, self._starts(0)
        self._pool = self._first_pool
        encode, self._codes = encoder(rules, self._pool.state)
        frame = jax.eval_shape(jax.vmap(rules.frame), self._pool.state)
        self._frame_shape, planes_shape = frame.shape[1:], jax.eval_shape(jax.vmap(encode), frame).shape[1:]
        self._update = Update(settings, self._network(planes_shape), Episodes(rules, settings), encode)

        for_model, for_episodes, self._key = jax.random.split(self.key, 3)
        model = jax.jit(self._new_model, static_argnums=2)(for_model, self._pool, planes_shape)
        self.state = {"model": self.replicated(model), "episodes": self._new_episodes(for_episodes)}
        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        specs = {"in_specs": (whole, split, whole, split, whole, whole), "out_specs": (whole, split, whole)}
        self._compiled = jax.jit(jax.shard_map(self._update.__call__, mesh=self.mesh, check_vma=False, **specs))
        if jax.default_backend() == "cpu" and self.updates:
            self._warn_of_long_updates(tokens=1 + planes_shape[0] * planes_shape[1])

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        settings, live = self._settings, self.state["episodes"]
        playing, shuffling, resetting = jax.random.split(jax.random.fold_in(self._key, number), 3)
        if settings.new_starts_every:
            self._use_draw(number // settings.new_starts_every)
        if settings.reset_every and number % settings.reset_every == 0:
            live = self._new_episodes(resetting)
        rate = settings.learning_rate * (1 - number / self.updates if settings.anneal else 1.0)
        keys = jax.random.split(playing, settings.envs)
        model, live, metrics = self._compiled(self.state["model"], live, self._pool, keys, shuffling, rate)
        self.state = {"model": model, "episodes": live}
        return {name: float(metrics[name]) for name in (*_SHOWN_FIRST, *metrics)}

    def facts(self) -> dict[str, Json]:
        parameters = sum(weights.size for weights in jax.tree.leaves(self.state["model"].params))
        return super().facts() | {"algorithm": "ppo", "arm": self.job.settings.arm, "parameters": parameters}

    def export(self, folder: Path) -> None:
        model, grid, play = self.state["model"], asdict(self._update.network), self.job.settings.play
        saved = {
            "format": FORMAT,
            "trunk": grid.pop("trunk"),
            "grid": grid,
            "frame_shape": self._frame_shape,
            "codes": self._codes,
            "options": play.model_dump() | {"mask": self._settings.mask if play.mask is None else play.mask},
        }
        files = model_files() | {"settings.json": json.dumps(saved, indent=2) + "\n"}
        if self._rules.planes:
            files["planes.py"] = inspect.getsource(self._rules.planes)
            files["solution.py"] = _SOLUTION.format(planes_import="from planes import planes\n", planes="planes")
        else:
            files["solution.py"] = _SOLUTION.format(planes_import="", planes="None")
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        inputs = {"mean": model.moments.mean, "std": model.moments.std(self._settings.std_floor)}
        save_arrays(folder / "weights.safetensors", {"network": model.params, "inputs": inputs})

    def _warn_of_long_updates(self, tokens: int) -> None:
        """The expected time is printed after the first updates, and at the published size one takes a CPU hours."""
        trunk, settings = self._update.network.trunk, self._settings
        weights = sum(part.size for part in jax.tree.leaves(self.state["model"].params["core"]))
        passes = (trunk.halting.cap if trunk.arm == LOOPED else 1) * (1 + 4 * settings.epochs)
        minutes = 2 * weights * tokens * passes * settings.steps_per_rollout / _FLOPS_OF_A_CORE / 60
        if minutes > _MINUTES_WORTH_A_WARNING:
            self.job.note(
                f"each of the {self.updates:,} updates may take {minutes:,.0f} minutes of a CPU core. "
                "Use a GPU, or the sizes of experiment=looped_actor_cpu."
            )

    def _network(self, planes_shape: tuple[int, ...]) -> GridNetwork:
        rules = self._rules
        if len(planes_shape) != 3:
            raise InputError(f"this problem's planes have the shape {planes_shape}. Give rows, columns and planes.")
        rows, columns, _ = planes_shape
        if rules.actions_per_cell and rules.actions_per_cell * rows * columns != rules.n_actions:
            raise InputError(
                f"this problem has {rules.n_actions} actions, which is not {rules.actions_per_cell} for each of "
                f"{rows} by {columns} cells. Correct `actions_per_cell` in its BatchedRules."
            )
        agent_plane = rules.agent_plane if rules.planes and self._settings.readout == "agent" else None
        trunk = trunk_of(self.job.settings, (rows, columns))
        return GridNetwork(trunk, rules.n_actions, rules.actions_per_cell, agent_plane, self._settings.token_radius)

    def _new_model(self, key: Any, pool: Episode, planes_shape: tuple[int, ...]) -> Model:
        params, moments = self._update.network.init(key, planes_shape[-1]), Moments.unit(planes_shape)
        if self._settings.normalise == "after_update":
            moments = moments.including(self._update.planes(pool.state))
        return Model(params, moments, self._update.adam.init(params))

    def _new_episodes(self, key: Any) -> Any:
        return self.sharded(_drawn_many(self._pool, jax.random.split(key, self._settings.envs)))

    def _starts(self, draw: int) -> Episode:
        job, settings = self.job, self._settings
        starts = job.training_starts(settings.starts, draw)
        most = min(job.step_limit, settings.episode_steps or job.step_limit)
        limits = jnp.array([min(job.problem.steps_allowed(start), most) for start in starts], jnp.int32)
        pool: Episode = self.replicated(Episode(self._rules.stack(starts), limits, jnp.zeros(len(starts))))
        return pool

    def _use_draw(self, draw: int) -> None:
        if draw == self._draw:
            return
        self._draw, self._pool = draw, self._starts(draw)
        if jax.tree.map(jnp.shape, self._pool) != jax.tree.map(jnp.shape, self._first_pool):
            self.job.note("the new starts are of another size, so the first are used again. Raise agent.ppo.starts.")
            self._pool = self._first_pool


_drawn_many = jax.jit(jax.vmap(drawn, in_axes=(None, 0)))
