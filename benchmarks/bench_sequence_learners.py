"""The compiled loop beside a plain one over one game, with the same network, batch and updates for each step."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import median
from types import SimpleNamespace
from typing import Any

from benchmarks.bench_mazes import LEARNERS
from benchmarks.common import Figure, in_child, sized, spared, spread, timed

TASK, STEPS, ROUNDS = "16x16_rooms_v1", 4000, sized(3, 1)
VARIANTS = {
    "with a dense layer on all planes": (False, {}),
    "with one game": (True, {"envs": 1}),
    "without updates": (True, {"learning_starts": 10**9}),
}


def new_learner(name: str, **changes: Any) -> Any:
    from playfield.agents.sequence_learners import Dar, Dqn, Gps, TempoRl
    from playfield.problems.maze import Maze
    from playfield.problems.maze.rules import MazeSettings

    agent: Any = {"dqn": Dqn, "dar": Dar, "temporl": TempoRl, "gps": Gps}[name]
    maze = Maze(MazeSettings(name="maze"), TASK)
    source: Any = maze.source()
    rng = Random(0)
    starts = [source.draw(rng, lambda _: True) for _ in range(1000)]
    settings = agent.settings_class(name=name, steps_per_call=STEPS, train_starts=500, valid_starts=0, **changes)
    job = SimpleNamespace(settings=settings, seed=0, problem=maze, step_limit=maze.max_steps, note=lambda _: None)
    job.training_starts = lambda count, draw: starts[:count]
    return agent.learner(job)


class PlainLoop:
    """As a script would have it: the game and the replay in Python, with the policy and the update compiled."""

    def __init__(self, learner: Any) -> None:
        import jax
        import numpy as np

        self.algorithm, self.env, self.problem = learner.loop.algorithm, learner.loop.env, learner.job.problem
        self.settings, self.rng, self.step = self.algorithm.settings, np.random.default_rng(0), 0
        self.model = jax.tree.map(lambda part: part.copy(), learner.state["train_state"])
        self.starts = learner.job.training_starts(self.settings.train_starts, 0)
        # It begins with the same replays, so that it makes updates from its first step.
        replays = jax.tree.map(np.array, learner.state["collector"].buffers)
        self.replays = {name: (replay.transitions, int(replay.size)) for name, replay in replays.items()}
        self.columns = {name: jax.tree.leaves(replay.transitions) for name, replay in replays.items()}

        def decide(params: Any, obs: Any, step: Any) -> Any:
            batch = jax.tree.map(lambda part: part[None], obs)
            return self.algorithm.policy.explore(params, batch, jax.random.key(step), self.settings.exploration.last)

        def learn(model: Any, batches: Any, step: Any) -> Any:
            return self.algorithm.update(model, batches, jax.random.key(step), step)[0]

        self.decide, self.learn = jax.jit(decide), jax.jit(learn, donate_argnums=0)
        self.steps = self.playing()

    def see(self, game: Any) -> Any:
        import numpy as np

        from playfield.agents.sequence_learners.model.networks import Obs
        from playfield.problems.maze.planes import AGENT, GOAL

        codes = np.array(game.observe()[0])[..., 0]
        return Obs(None, np.int32((codes == AGENT).argmax()), np.int32((codes == GOAL).argmax()))

    def playing(self) -> Iterator[None]:
        """It stores one entry for each move. Cutting plans into segments would slow it further."""
        import jax

        from playfield.agents.sequence_learners.model.policies import END

        while True:
            game = self.problem.new_game(self.starts[self.rng.integers(len(self.starts))], 0)
            obs, moves = self.see(game), []
            for _ in range(self.problem.max_steps):
                if not moves:
                    plan = jax.device_get(self.decide(self.model.params, obs, self.step))
                    moves = [move for move in plan.moves[0].tolist() if move != END]
                reward, over, _ = game.step(moves.pop(0))
                before, obs = obs, self.see(game)
                entry = (*before[1:], plan.action[0], reward, 0 if over else self.settings.discount, *obs[1:])
                for name, columns in self.columns.items():
                    for column, value in zip(columns, entry, strict=True):
                        column[self.step % self.replays[name][1]] = value
                self.step += 1
                if self.step % self.settings.update_every == 0:
                    self.model = self.learn(self.model, {name: self.sample(name) for name in self.replays}, self.step)
                yield
                if over:
                    break

    def sample(self, name: str) -> Any:
        import jax

        entries, size = self.replays[name]
        places = self.rng.integers(size, size=self.settings.batch_size)
        return jax.tree.map(lambda rows: rows[places], entries)

    def run(self) -> None:
        import jax

        for _ in range(STEPS):
            next(self.steps)
        jax.block_until_ready(self.model)


def compared(name: str) -> list[tuple[float, float]]:
    """Steps a second. The two take turns, so that a change in the machine's speed meets both."""
    learner = new_learner(name)
    learner.update(0)
    plain = PlainLoop(learner)
    plain.run()
    return [(rate_of(learner, number), STEPS / timed(plain.run)[1]) for number in range(1, ROUNDS + 1)]


def rate_of(learner: Any, call: int) -> float:
    return STEPS / timed(lambda: learner.update(call))[1]


def of_a_variant(embeds_cells: bool, changes: dict[str, Any]) -> float:
    """DQN's steps a second. It runs in a process of its own, so the class may be changed."""
    from playfield.agents.sequence_learners.model.networks import NetworkSpec

    NetworkSpec.embeds_cells = embeds_cells
    learner = new_learner("dqn", **changes)
    learner.update(0)
    return median(rate_of(learner, number) for number in range(1, ROUNDS + 1))


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    rates = {}

    def learner(name: str) -> Iterator[Figure]:
        rounds = in_child(compared, name)
        (rates[name], plain), ratios = map(median, zip(*rounds, strict=True)), [ours / other for ours, other in rounds]
        value, baseline = f"{rates[name]:,.0f} steps/s", f"Plain loop: {plain:,.0f}"
        yield Figure(LEARNERS[name], value, baseline, spread(ratios, "{:.1f}"), "above 1", median(ratios) > 1)

    for name in ("dqn", "dar", "temporl", "gps"):
        yield from spared(LEARNERS[name], learner(name))
    for what, variant in VARIANTS.items():
        rate, usual = in_child(of_a_variant, *variant), rates["dqn"]
        yield Figure(f"DQN {what}", f"{rate:,.0f} steps/s", f"DQN: {usual:,.0f}", f"{rate / usual:.2f}")
