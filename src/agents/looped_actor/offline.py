"""What the two learners from recorded play share: the data's checks, their value network, and their controller."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from harness import InputError, Json, TrainingJob

from ..training.jax_learner import JaxLearner, count_parameters
from .building import write_controller
from .model.core import Params
from .model.goals import Actor, Hierarchy
from .settings import LoopedActorSettings

Play = Mapping[str, NDArray[Any]]

_MIN_STD = 0.05
"""A number that hardly varies in the data must not become huge when it does vary in play."""
_DATASET_HASH_FILE = "play.sha256"
_SOLUTION = '''"""A goal-conditioned policy. `model/options.py` has what can be changed at scoring time."""

from pathlib import Path

from model.controllers import GoalController


def get_controller():
    return GoalController(Path(__file__).parent)
'''


def obs_statistics(obs: NDArray[Any], *, standardise: bool) -> dict[str, NDArray[np.float32]]:
    """Return the mean and standard deviation that observations are normalised with, or else 0 and 1."""
    size = obs.shape[1]
    mean = obs.mean(0, np.float64) if standardise else np.zeros(size)
    std = np.maximum(obs.std(0, np.float64), _MIN_STD) if standardise else np.ones(size)
    return {"mean": mean.astype(np.float32), "std": std.astype(np.float32)}


class ValueMlp(nn.Module):
    """An MLP with LayerNorm that maps its concatenated inputs to one number. It serves as V and as Q."""

    hidden: Sequence[int]

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        x, kernel_init = jnp.concatenate(inputs, -1), nn.initializers.glorot_uniform()
        for size in self.hidden:
            x = nn.LayerNorm()(nn.gelu(nn.Dense(size, kernel_init=kernel_init)(x)))
        return nn.Dense(1, kernel_init=kernel_init)(x)[..., 0]


class OfflineLearner(JaxLearner):
    """A learner from recorded play. Its `state.params["actor"]` are the weights of its `policy`."""

    unit = "updates"
    policy: Actor | Hierarchy
    noise: float
    """The standard deviation of the actions, in play that is not greedy."""

    def load_play(self, *, standardise: bool) -> Play:
        """Return the recorded play, and set `obs_statistics` and `goal_mask` from it."""
        job = self.job
        if (play := job.problem.play_data()) is None:
            raise InputError(f"the task {job.problem.task} has no recorded play. Choose one that has.")
        obs_size, self.action_size = play["observations"].shape[1], play["actions"].shape[1]
        _check_observations(job, obs_size)
        self.obs_statistics = obs_statistics(play["observations"], standardise=standardise)
        features = job.goal_features() if job.settings.goal_features == "oracle" else range(obs_size)
        self.goal_mask = np.isin(np.arange(obs_size), features)
        """Which numbers of a goal the learner may read."""
        return play

    def hash_dataset(self, arrays: Iterable[Any]) -> None:
        """Remember what is learned from, so that the run does not resume on other data."""
        self._dataset_sha256 = hashlib.sha256(b"".join(hashlib.sha256(x).digest() for x in arrays)).hexdigest()

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / _DATASET_HASH_FILE).write_text(self._dataset_sha256)

    def restore(self, folder: Path) -> None:
        if (folder / _DATASET_HASH_FILE).read_text() != self._dataset_sha256:
            raise InputError("the play data is not what this run began with. Put that back, or start a new run.")
        super().restore(folder)

    def export(self, folder: Path) -> None:
        play = {"action_size": self.action_size, "greedy": self.job.settings.play.greedy, "noise": self.noise}
        inputs = self.obs_statistics | {"goal_mask": self.goal_mask}
        weights: Params = {"actor": self.state.params["actor"], "inputs": inputs}
        write_controller(folder, {"solution.py": _SOLUTION}, {"actor": asdict(self.policy), **play}, weights)

    def facts(self) -> dict[str, Json]:
        arm = {"arm": self.job.settings.arm} if self.job.settings.loops_offline else {}
        parameters = count_parameters(self.state.params["actor"])
        return super().facts() | arm | {"parameters": parameters, "play_sha256": self._dataset_sha256}


def _check_observations(job: TrainingJob[LoopedActorSettings], size: int) -> None:
    """Refuse a game whose observations don't match the data. The controller would fail only after all the training."""
    (start,) = job.training_starts(1, draw=0)
    with closing(job.problem.new_game(start, 0)) as game:
        frame, _, info = game.observe()
    if not all(isinstance(vector, list) and len(vector) == size for vector in (frame, info.get("goal"))):
        raise InputError(f"GCIQL needs `frame` and `info['goal']` to be lists of {size} numbers, as in the play data.")
