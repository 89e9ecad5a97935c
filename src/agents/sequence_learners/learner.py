"""The off-policy loop as a `Learner`: it draws the starts, holds the state, validates, and exports the controller."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, SupportsFloat

import jax
import jax.numpy as jnp
import numpy as np

from harness import InputError, Json, TrainingJob, python_files

from ..training.jax_learner import JaxLearner, count_parameters, save_weights
from .loop import Algorithm, EnvState, EpisodeStats, Loop, TrainState, VectorEnv
from .model.controller import FORMAT, POLICIES
from .model.networks import NetworkSpec, Params
from .settings import SequenceSettings

_MIN_DRAW_SIZE = 256
_EXHAUSTED_SHARE = 0.002
"""When no more than this share of a draw is new, `train` is taken to have no more distinct starts."""
_SOLUTION = '''"""Plans moves with a trained network. `controller.options` overrides the options in settings.json."""

from pathlib import Path

from model.controller import Controller
from planes import planes


def get_controller():
    return Controller(Path(__file__).parent, planes)
'''


class SequenceLearner(JaxLearner):
    """Runs `Loop` for the harness. One of its updates is one compiled call of about `steps_per_call` steps."""

    renamed_since_format_1 = (
        ("^model/online/", "train_state/params/"),
        ("^model/target/", "train_state/target_params/"),
        ("^model/moments/", "train_state/opt_state/"),
        (r"^play/(games|trails|replays/\w+/entries)/seen/", r"play/\1/obs/"),
        (r"^play/(trails/plan|replays/\w+/entries)/choice$", r"play/\1/action"),
        (r"^play/(replays/\w+/entries)/carry$", r"play/\1/discount"),
        (r"^play/(replays/\w+/entries)/following/", r"play/\1/next_obs/"),
        ("^play/replays/choices/", "play/replays/actions/"),
        (r"^play/replays/(\w+)/entries/", r"play/replays/\1/transitions/"),
        ("^play/replays/", "play/buffers/"),
        ("^play/games/total_reward$", "play/games/episode_return"),
        ("^play/games/", "play/env_state/"),
        ("^play/trails/played$", "play/trails/moves_played"),
        ("^play/trails/", "play/progress/"),
        ("^play/", "collector/"),
    )

    def __init__(self, job: TrainingJob[Any], algorithm: type[Algorithm[Any]]) -> None:
        super().__init__(job)
        self._settings: SequenceSettings = job.settings
        settings = self._settings
        self.check_divisible(settings.batch_size, "agent.batch_size")
        rounds = max(1, min(settings.steps_per_call, settings.steps) // settings.steps_per_round)
        self.steps_per_update = self.actions_per_update = rounds * settings.steps_per_round
        self.updates = settings.steps // self.steps_per_update

        train_starts, valid_starts = draw_starts(job)
        env = make_env(job, train_starts[0])
        self.loop = Loop(algorithm(settings, env.spec), env, self.sharded)
        self.starts, self._valid_starts = self._to_devices(train_starts, valid_starts)
        sizes = {"train_starts": len(train_starts), "valid_starts": len(valid_starts)}
        self._facts = sizes | self.loop.algorithm.pretrain(job)

        init_key, self._train_key, self._validation_key = jax.random.split(self.key, 3)
        train_state, collector = jax.jit(self.loop.init)(init_key, self.starts)
        self.state = {
            "train_state": self.replicated(train_state),
            "collector": self.replicated(collector),
            "best": {"params": self._copy_to_host(train_state), "score": np.full(2, -np.inf), "step": 0},
        }
        self._train = jax.jit(partial(self.loop.train, rounds=rounds), donate_argnums=(0, 1))
        self._validate = jax.jit(self.loop.validate)

    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        state, key = self.state, jax.random.fold_in(self._train_key, number)
        # The loop's schedules go by its count of steps, which therefore skips those that a time limit has cut.
        planned = self.schedule.planned
        scheduled_step = min(round(self.fit_schedule(number) * planned), planned - 1) * self.steps_per_update
        state["collector"] = state["collector"]._replace(step=self.replicated(jnp.int32(scheduled_step)))
        state["train_state"], state["collector"], *results = self._train(
            state["train_state"], state["collector"], self.starts, key
        )
        stats, metric_sums = jax.device_get(results)
        n_updates = metric_sums.pop("updates")
        metrics = _averages(stats) | {"decisions_per_step": stats.decisions / self.steps_per_update}
        metrics |= {name: total / n_updates for name, total in metric_sums.items() if n_updates}
        step, every = (number + 1) * self.steps_per_update, self._settings.validation.every
        is_validation_due = step // every > (step - self.steps_per_update) // every or number + 1 == self.updates
        if self._valid_starts and is_validation_due:
            metrics = self._run_validation(step) | metrics
        return metrics

    def export(self, folder: Path) -> None:
        algorithm, env, best = self.loop.algorithm, self.loop.env, self.state["best"]
        uses_best = self._settings.validation.keep_best and best["step"]
        last_step = self.updates * self.steps_per_update
        settings = {
            "format": FORMAT,
            "kind": next(kind for kind, policy_class in POLICIES.items() if isinstance(algorithm.policy, policy_class)),
            "policy": asdict(algorithm.policy),
            "frame_shape": jax.eval_shape(jax.vmap(env.rules.frame), self.starts.state).shape[1:],
            "step": best["step"] if uses_best else min(int(self.state["collector"].step), last_step),
            "options": self._settings.play.model_dump(),
        }
        files = {f"model/{name}": text for name, text in python_files(Path(__file__).with_name("model")).items()}
        files |= {"solution.py": _SOLUTION, "planes.py": inspect.getsource(env.planes)}
        files["settings.json"] = json.dumps(settings, indent=2) + "\n"
        (folder / "model").mkdir()
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        params = best["params"] if uses_best else algorithm.eval_params(self.state["train_state"])
        save_weights(folder / "weights.safetensors", params)

    def facts(self) -> dict[str, Json]:
        return super().facts() | self._facts | {"parameters": count_parameters(self.state["train_state"].params)}

    def _to_devices(self, train_starts: list[Json], valid_starts: list[Json]) -> tuple[EnvState, EnvState | None]:
        """Turn both lists into first states. They are stacked together, so that both are padded to one shape."""
        starts, job, n_train = train_starts + valid_starts, self.job, len(train_starts)
        step_limits = [min(job.problem.steps_allowed(start), job.step_limit) for start in starts]
        env_state = jax.device_get(self.loop.env.reset(starts, step_limits))
        train = self.replicated(jax.tree.map(lambda x: x[:n_train], env_state))
        return train, self.replicated(jax.tree.map(lambda x: x[n_train:], env_state)) if valid_starts else None

    def _run_validation(self, step: int) -> dict[str, float]:
        """Validate, and keep the weights if they are the best so far. The key is fixed, so the scores compare."""
        train_state = self.state["train_state"]
        stats = self._validate(self.loop.algorithm.eval_params(train_state), self._valid_starts, self._validation_key)
        metrics = _averages(jax.device_get(stats))
        score = metrics["solve_rate"], metrics["return"]
        if score >= tuple(self.state["best"]["score"]):
            self.state["best"] = {"params": self._copy_to_host(train_state), "score": np.array(score), "step": step}
        return {f"validation/{name}": value for name, value in metrics.items()}

    def _copy_to_host(self, train_state: TrainState) -> Params:
        """Copy the weights off the device, where the compiled loop overwrites the arrays that it is given."""
        params: Params = jax.tree.map(lambda x: np.array(x, np.float32), self.loop.algorithm.eval_params(train_state))
        return params


def draw_starts(job: TrainingJob[Any]) -> tuple[list[Json], list[Json]]:
    """Return distinct starts for training and for validation. Both lists come from the split `train`."""
    wanted = job.settings.train_starts + job.settings.valid_starts
    draw_size, distinct = max(wanted, _MIN_DRAW_SIZE), dict[bytes, Json]()
    for draw in count():
        before = len(distinct)
        for start in job.training_starts(draw_size, draw):
            distinct.setdefault(job.problem.identity(start), start)
        if len(distinct) >= wanted or len(distinct) - before <= _EXHAUSTED_SHARE * draw_size:
            break
    starts = list(distinct.values())[:wanted]
    n_valid = len(starts) * job.settings.valid_starts // wanted
    if len(starts) < wanted:
        job.note(
            f"found {len(starts):,} distinct starts in train, not {wanted:,}: "
            f"{len(starts) - n_valid:,} are for training and {n_valid:,} for validation"
        )
    return starts[n_valid:], starts[:n_valid]


def make_env(job: TrainingJob[Any], start: Json) -> VectorEnv:
    """Return the environment of the job's problem, whose frames have the size of that of `start`."""
    rules, network = job.problem.batched(), job.settings.network
    if rules is None or rules.planes is None or rules.agent_plane is None:
        raise InputError(f"the JAX form of the task {job.problem.task!r} marks no agent. Set problem=maze.")
    planes = rules.planes.planes
    _, rows, columns, _ = jax.eval_shape(jax.vmap(lambda state: planes(rules.frame(state))), rules.stack([start])).shape
    if len(network.channels) >= min(rows, columns):
        raise InputError(f"a frame of {rows} by {columns} cells is too small for agent.network.channels. Give fewer.")
    layout = rules.agent_plane, rules.goal_plane, rules.wall_plane, rules.has_fixed_walls
    layers = network.model_dump() | {"channels": tuple(network.channels), "dense": tuple(network.dense)}
    return VectorEnv(rules, NetworkSpec(rows, columns, *layout, **layers), rules.planes)


def _averages(stats: EpisodeStats) -> dict[str, float]:
    fractions = {
        "solve_rate": (stats.solved, stats.episodes),
        "return": (stats.total_return, stats.episodes),
        "plan_length": (stats.planned_moves, stats.decisions),
    }
    return {name: float(total) / float(n) for name, (total, n) in fractions.items() if n}
