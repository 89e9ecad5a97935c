"""The harness's peak memory, as the number of episodes grows tenfold."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, final_summary, playfield, scattered_levels, sized, write_levels

FEW, MANY = sized((10_000, 100_000), (20, 200))
SOLUTION = """
class Controller:
    def act_batch(self, observations): return [0] * len(observations)
get_controller = Controller
"""


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    (folder / "solution.py").write_text(SOLUTION)
    data = write_levels(folder / "levels.txt", scattered_levels(MANY))
    peaks = {}
    for episodes in (1, FEW, MANY):  # The first builds the index, which would hide the difference.
        arguments = [f"problem.data={data}", "controller.split=all", f"controller.n_episodes={episodes}"]
        result, peaks[episodes] = playfield(folder, "score", "solution.py", *arguments)
        assert final_summary(result)["steps"] == episodes * 120
    what, growth = f"Peak memory of scoring {MANY:,} episodes", peaks[MANY] / peaks[FEW]
    baseline = f"Of {FEW:,}: {peaks[FEW]:.0f} MB"
    yield Figure(what, f"{peaks[MANY]:.0f} MB", baseline, f"{growth:.2f}", "at most 1.5", growth <= 1.5)
