"""Sandboxed scoring of MiniGrid beside the bare Gymnasium loop, with the same view and trivial controller."""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

from benchmarks.common import Figure, final_summary, playfield, sized, spread
from problems.minigrid.problem import DEFAULT

EPISODES, BARE_EPISODES, ROUNDS = sized((30, 10, 3), (2, 1, 1))
STEPS = 640
LEAST_RATIO = 0.5


class Trivial:
    def act(self, obs: object) -> int:
        return 0


def bare_rate(fully_obs: bool) -> float:
    import gymnasium
    from minigrid.wrappers import FullyObsWrapper

    env = FullyObsWrapper(gymnasium.make(DEFAULT)) if fully_obs else gymnasium.make(DEFAULT)
    began, steps = time.perf_counter(), 0
    for seed in range(BARE_EPISODES):
        controller, (obs, _), over = Trivial(), env.reset(seed=seed), False
        while not over:
            obs, _, terminated, truncated, _ = env.step(controller.act(obs))
            over = terminated or truncated
            steps += 1
    return steps / (time.perf_counter() - began)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    solution = folder / "solution.py"
    solution.write_text("class Controller:\n    def act(self, obs): return 0\nget_controller = Controller\n")
    for view, fully_obs in (("full", True), ("partial", False)):
        arguments = ["problem=minigrid", f"problem.kwargs.fully_obs={fully_obs}"]
        arguments += [f"controller.n_episodes={EPISODES}", "controller.n_videos=0"]
        # A shared machine's speed drifts, so each scoring is compared with the loops on either side.
        loops, rates = [bare_rate(fully_obs)], []
        for _ in range(ROUNDS):
            summary = final_summary(playfield(folder, "score", str(solution), *arguments)[0])
            assert (summary["method"], summary["steps"]) == ("act", EPISODES * STEPS)
            rates.append(summary["steps"] / summary["seconds"])
            loops.append(bare_rate(fully_obs))
        ratios = sorted(rate / mean(loops[number : number + 2]) for number, rate in enumerate(rates))
        yield Figure(
            f"`act` on DoorKey-8x8, {view} view",
            f"{median(rates):,.0f} steps/s",
            f"Gymnasium's loop: {median(loops):,.0f}",
            spread(ratios),
            f"at least {LEAST_RATIO}",
            median(ratios) >= LEAST_RATIO,
        )
