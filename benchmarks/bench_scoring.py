"""Sandboxed scoring beside a bare loop over the same rules, levels and trivial controller."""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Figure, final_summary, generated_levels, playfield, write_levels
from problems.boxoban.rules import Sokoban

EPISODES, STEPS, ROUNDS = 4096, 120, 3
CONTROLLERS = {
    "act": "def act(self, obs): return 0",
    "act_batch": "def act_batch(self, observations): return [0] * len(observations)",
}
TARGETS = {"act": 20, "act_batch": 3}


class Trivial:
    def act(self, obs: object) -> int:
        return 0


def bare_rate(levels: list[list[str]]) -> float:
    """The rules and the controller, and nothing else: no record, no checks, no process."""
    began, steps = time.perf_counter(), 0
    for level in levels:
        game, controller, reward = Sokoban(level), Trivial(), None
        for _ in range(STEPS):
            frame, actions, info = game.observe()
            obs = {"frame": frame, "reward": reward, "is_done": False, "available_actions": actions, "info": info}
            reward, over, _ = game.step(controller.act(obs))
            steps += 1
            if over:
                break
    return steps / (time.perf_counter() - began)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    levels = generated_levels(EPISODES)
    data = write_levels(folder / "levels.txt", levels)
    settings = [f"problem.data={data}", "controller.split=all", f"controller.n_episodes={EPISODES}"]
    for method, source in CONTROLLERS.items():
        solution = folder / f"{method}.py"
        solution.write_text(f"class Controller:\n    {source}\nget_controller = Controller\n")
        for workers in (1, 2):
            pairs = []
            for _ in range(ROUNDS):
                bare = bare_rate(levels)
                arguments = [*settings, f"controller.workers={workers}", "controller.n_videos=0"]
                summary = final_summary(playfield(folder, "score", str(solution), *arguments)[0])
                assert summary["method"] == method
                assert summary["outcomes"]["unsolved"] == summary["episodes"]
                pairs.append((summary["steps"] / summary["seconds"], bare))
            slowdown = median(bare / scored for scored, bare in pairs)
            scored, bare = (median(rates) for rates in zip(*pairs, strict=True))
            yield Figure(
                f"{method}, {workers} worker{'s' * (workers > 1)}",
                f"{scored:,.0f} steps/s; bare loop {bare:,.0f}; 1/{slowdown:.1f}",
                f"1/{TARGETS[method]}",
                slowdown <= TARGETS[method],
            )
