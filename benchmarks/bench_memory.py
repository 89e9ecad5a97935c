"""The harness's peak memory, as the number of episodes grows tenfold."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, final_summary, playfield, scattered_levels, write_levels

SOLUTION = """
class Controller:
    def act_batch(self, observations): return [0] * len(observations)
get_controller = Controller
"""


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    (folder / "solution.py").write_text(SOLUTION)
    data = write_levels(folder / "levels.txt", scattered_levels(100_000))
    peaks = {}
    for episodes in (1, 10_000, 100_000):  # The first builds the index, which would hide the difference.
        arguments = [f"problem.data={data}", "controller.split=all", f"controller.n_episodes={episodes}"]
        result, peaks[episodes] = playfield(folder, "score", "solution.py", *arguments)
        assert final_summary(result)["steps"] == episodes * 120
    growth = peaks[100_000] / peaks[10_000]
    value = f"{peaks[100_000]:.0f} MB against {peaks[10_000]:.0f} MB: {growth:.2f} times"
    yield Figure("100,000 episodes against 10,000", value, "at most 1.5 times", growth <= 1.5)
