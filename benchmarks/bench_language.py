"""What GRPO adds to a weak language model, beside more SFT in the same time."""

from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import Figure, playfield

_PRESET = "experiment=llm_sokoban_grpo_cpu"


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    if not find_spec("torch"):
        yield Figure("SFT and GRPO", "not measured: run `make install-torch`")
        return
    seconds = {}

    def run(name: str, *overrides: str) -> Figure:
        (task,) = playfield(folder, "run", _PRESET, f"experiment_name={name}", *overrides)[0]["tasks"].values()
        final, seconds[name] = task["final"], task["spent"]["seconds"]
        low, high = final["interval"]
        solved = f"{final['solved']} of {final['episodes']} ({low:.1%} to {high:.1%})"
        return Figure(name, f"{solved}; {seconds[name]:.0f} s, {task['agent']['updates']} updates")

    yield run("base", "agent.sft.updates=0", "agent.grpo.updates=0")
    yield run("sft", "agent.grpo.updates=0")
    yield run("sft_then_grpo")
    budget = f"limits.max_seconds_per_task={seconds['sft_then_grpo']}"
    yield run("sft_for_as_long", "agent.sft.updates=null", "agent.grpo.updates=0", budget)
    for pair in playfield(folder, "report", "experiments", "--by", "experiment")[0]["pairs"]:
        if "sft_then_grpo" in (names := [Path(pair[side]).name for side in "ab"]):
            sign, other = (1, names[1]) if names[0] == "sft_then_grpo" else (-1, names[0])
            low, high = sorted(sign * end for end in pair["interval"])
            value = f"{sign * pair['difference']:+.1%} ({low:+.1%} to {high:+.1%})"
            verdict = ("above zero", low > 0) if other == "sft" else ()
            yield Figure(f"sft_then_grpo less {other}, paired", value, *verdict)
