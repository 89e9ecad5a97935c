"""Sandboxed scoring beside a bare loop over the same rules, levels and trivial controller."""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from benchmarks.common import Figure, final_summary, generated_levels, playfield, sized, spread, write_levels
from harness.engine.playing import default_workers
from harness.sandbox._inside.observation import Obs
from problems.boxoban.rules import Sokoban


class Case(NamedTuple):
    method: str
    source: str
    episodes: int
    slowdown: int


CASES = (
    Case("act", "def act(self, obs): return 0", sized(2000, 20), 20),
    Case("act_batch", "def act_batch(self, observations): return [0] * len(observations)", sized(10_000, 20), 3),
)
STEPS, ROUNDS = 120, sized(5, 1)


class Trivial:
    def act(self, obs: object) -> int:
        return 0


def bare_rate(levels: list[list[str]]) -> float:
    """The rules, the observation that a controller is promised, and the controller. No record or check."""
    began, steps = time.perf_counter(), 0
    for number, level in enumerate(levels):
        game, controller, reward, over = Sokoban(level), Trivial(), None, False
        for steps_left in range(STEPS, 0, -1):
            frame, actions, info = game.observe()
            info["steps_left"] = steps_left
            obs = Obs(
                {
                    "frame": frame,
                    "reward": reward,
                    "is_done": over,
                    "available_actions": actions,
                    "info": info,
                    "episode": number,
                }
            )
            reward, over, _ = game.step(controller.act(obs))
            steps += 1
            if over:
                break
    return steps / (time.perf_counter() - began)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    levels = generated_levels(max(case.episodes for case in CASES))
    data = write_levels(folder / "levels.txt", levels)
    for case in CASES:
        solution = folder / f"{case.method}.py"
        solution.write_text(f"class Controller:\n    {case.source}\nget_controller = Controller\n")
        arguments = [f"problem.data={data}", "controller.split=all", "controller.n_videos=0"]
        arguments += [f"controller.n_episodes={case.episodes}"]
        # A shared machine's speed drifts, so each scoring is compared with the loops on either side.
        loops, rates = [bare_rate(levels[:2000])], []
        for _ in range(ROUNDS):
            summary = final_summary(playfield(folder, "score", str(solution), *arguments)[0])
            assert (summary["method"], summary["steps"]) == (case.method, summary["episodes"] * STEPS)
            rates.append(summary["steps"] / summary["seconds"])
            loops.append(bare_rate(levels[:2000]))
        ratios = [mean(loops[number : number + 2]) / rate for number, rate in enumerate(rates)]
        yield Figure(
            f"`{case.method}` on Boxoban, {default_workers()} workers",
            f"{median(rates):,.0f} steps/s",
            f"Bare loop: {median(loops):,.0f}",
            spread(ratios, "1/{:.1f}"),
            f"at least 1/{case.slowdown}",
            median(ratios) <= case.slowdown,
        )
