from types import SimpleNamespace

import pytest

from playfield.agents.sequence_learners import Dar, Dqn, Gps, TempoRl
from playfield.problems.maze import Maze
from playfield.problems.maze.rules import MazeSettings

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
            seconds_to_train=lambda: None,
            notes=notes,
            note=notes.append,
            training_starts=lambda count, draw: [starts[(draw + n) % len(starts)] for n in range(count)],
        )

    def learner(self, name, **settings):
        return AGENTS[name].learner(self.job(name, **settings))

    def loop(self, name, **settings):
        from playfield.agents.sequence_learners.baselines import DarAlgorithm, DqnAlgorithm, TempoRlAlgorithm
        from playfield.agents.sequence_learners.gps import GpsAlgorithm
        from playfield.agents.sequence_learners.learner import make_env
        from playfield.agents.sequence_learners.loop import Loop

        job = self.job(name, **settings)
        env = make_env(job, self.start(0))
        algorithm = {"dqn": DqnAlgorithm, "dar": DarAlgorithm, "temporl": TempoRlAlgorithm, "gps": GpsAlgorithm}[name]
        return Loop(algorithm(job.settings, env.spec), env)

    def obs(self, count):
        import numpy as np

        from playfield.agents.sequence_learners.model.networks import Obs

        return Obs(np.zeros((count, 3, 4, 1), bool), np.arange(count, dtype=np.int32) % 11, np.full(count, 11))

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
