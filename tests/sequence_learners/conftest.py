from types import SimpleNamespace

import pytest

from agents.sequence_learners import Dar, Dqn, Gps, TempoRl
from problems.maze import Maze
from problems.maze.settings import MazeSettings

AGENTS = {"dqn": Dqn, "dar": Dar, "temporl": TempoRl, "gps": Gps}
# Cells are numbered along the rows, so the wall is 2 and the goal 11. A move costs 0.1, and a blocked one 0.3.
LAYOUT = ["..#.", "....", "...."]


class Yard:
    """Builds learners on a maze of 3 by 4 cells, without a run."""

    def start(self, cell, goal=11):
        return {"layout": LAYOUT, "start": list(divmod(cell, 4)), "goal": list(divmod(goal, 4))}

    def job(self, name, problem=(), **settings):
        small = {"envs": 1, "replay_size": 32, "discount": 0.5, "network": {"dense": [4], "position_codes": 4}}
        starts, notes = [self.start(cell) for cell in (0, 1, 3, 4, 5, 6, 7, 8, 9, 10)], []
        return SimpleNamespace(
            settings=AGENTS[name].settings_class(name=name, **small | settings),
            problem=Maze(MazeSettings(name="maze", max_level=10, **dict(problem)), "file"),
            seed=0,
            step_limit=20,
            notes=notes,
            note=notes.append,
            training_starts=lambda count, draw: [starts[(draw + n) % len(starts)] for n in range(count)],
        )

    def learner(self, name, **settings):
        return AGENTS[name].learner(self.job(name, **settings))

    def loop(self, name, **settings):
        from agents.sequence_learners.dar import DarMethod
        from agents.sequence_learners.dqn import DqnMethod
        from agents.sequence_learners.gps import GpsMethod
        from agents.sequence_learners.learner import games_of
        from agents.sequence_learners.loop import Loop
        from agents.sequence_learners.temporl import TempoRlMethod

        job = self.job(name, **settings)
        games = games_of(job, self.start(0))
        method = {"dqn": DqnMethod, "dar": DarMethod, "temporl": TempoRlMethod, "gps": GpsMethod}[name]
        return Loop(method(job.settings, games.shape), games)

    def seen(self, count):
        import numpy as np

        from agents.sequence_learners.model.networks import Seen

        return Seen(np.zeros((count, 3, 4, 1), bool), np.arange(count, dtype=np.int32) % 11, np.full(count, 11))

    def zeros(self, function, *arguments):
        """What the function would return, as writable zeros. Nothing is compiled."""
        import jax
        import numpy as np

        return jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), jax.eval_shape(function, *arguments))


@pytest.fixture(scope="module")
def yard():
    """These networks are tiny, so nearly all their time is the compiler's."""
    jax = pytest.importorskip("jax")
    pytest.importorskip("flax")
    jax.config.update("jax_disable_most_optimizations", True)
    yield Yard()
    jax.config.update("jax_disable_most_optimizations", False)
