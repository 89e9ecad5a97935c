"""`make gpu-check`: every path that uses a GPU, at a small size, to a verified score. It needs no network."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import machine
from benchmarks.common import PLAYFIELD, QUICK_VARIABLE, ROOT, duration
from harness.console import note
from harness.sandbox import mounts
from harness.sandbox._inside import kernel
from harness.sandbox.landlock import OLDEST_ABI

RESULTS = ROOT / "experiments" / ".gpu-check"  # Hidden, so that its runs stay out of the user's reports.

TRAIN, SCORE = "agent.device={device} controller.gpu={gpu}", "controller.gpu={gpu}"
MAZE = f"run experiment=mazes_8x8 {TRAIN} agent.steps=12000"
PPO = f"run experiment=looped_actor_cpu {TRAIN} agent.ppo.steps=8192 agent.ppo.starts=128"
SHORT_PLAY = "problem.play_episodes=2 controller.max_moves=20"
GCIQL = f"run experiment=looped_actor_cpu_ogbench {TRAIN} {SHORT_PLAY}"
LANGUAGE = f"run experiment=llm_sokoban_grpo_cpu {TRAIN} agent.validation_boards=16 agent.sft.updates=20"
GRPO = f"{LANGUAGE} agent.grpo.updates=4 agent.grpo.groups=4 agent.grpo.reward=return agent.grpo.validations=1"
RECIPE = (
    f"run experiment=recipe_cpu {SCORE} protocol.gpu={{gpu}} agent.script=baseline.sh +protocol.trainer.sft.updates=8 "
    "+protocol.trainer.validation_boards=4 protocol.trainer.sft.validations=1"
)

# The arguments of `playfield` for each path. The slowest come first, since several run at once.
PATHS = {
    "vllm": f"{GRPO} agent.generation.engine=vllm limits.agent_memory_mb=32768",
    "recipe": RECIPE,
    "gciql": f"{GCIQL} agent.gciql.updates=300",
    "hierarchical": f"run experiment=ogbench_cpu {TRAIN} {SHORT_PLAY} agent.hierarchical.updates=300",
    "ppo": PPO,
    "ppo_boxoban": f"run experiment=looped_actor_cpu_boxoban {TRAIN} agent.ppo.steps=8192 agent.ppo.starts=128",
    "imitation": f"run experiment=boxoban_cpu {TRAIN} agent.imitation.updates=200 agent.imitation.starts=64",
    "gps": f"{MAZE} agent=gps",
    "grpo": GRPO,
    "sft": f"run experiment=llm_sokoban_cpu {TRAIN} agent.validation_boards=16 agent.sft.updates=20",
    "dqn": f"{MAZE} agent=dqn",
    "dar": f"{MAZE} agent=dar",
    "temporl": f"{MAZE} agent=temporl",
    "jax_controller": f"score with_jax.py {SCORE} problem=maze +controller.options.device={{device}}",
    "torch_controller": f"score with_torch.py {SCORE} problem=maze +controller.options.device={{device}}",
    "landlock": f"score with_jax.py {SCORE} problem=maze +controller.options.device={{device}} sandbox=landlock",
}
COMPACT_LOOP = "compact_loop"
EPISODES = 64, 8
"""The number of episodes in a score, on a GPU and in a rehearsal."""
FAULTS = ("invalid_action", "crash", "timeout", "memory")

# Libraries fall back to the CPU in silence, so these controllers crash unless they compute on the device.
_CONTROLLER = """import json
import os

import {library}

DEVICE = json.loads(os.environ["PLAYFIELD_OPTIONS"])["device"]


class Controller:
    def act_batch(self, observations):
        numbers = {put}
        return (numbers % 4).tolist()


get_controller = Controller
"""
FILES = {
    "with_jax.py": _CONTROLLER.format(
        library="jax", put="jax.numpy.array([obs.episode for obs in observations], device=jax.devices(DEVICE)[0])"
    ),
    "with_torch.py": _CONTROLLER.format(
        library="torch", put='torch.tensor([obs.episode for obs in observations]).to(DEVICE.replace("gpu", "cuda"))'
    ),
    "baseline.sh": (ROOT / "examples/recipes/baseline.sh").read_text(),
}
_TIME_THE_LOOP = """import json, sys, jax
from benchmarks.bench_looped import at_the_published_width
assert jax.default_backend() == sys.argv[1], f"JAX computes on the {jax.default_backend()}"
print(json.dumps(at_the_published_width(halts=True)))
"""


class Failure(Exception):
    """A path did not reach a verified score without faults."""


class Row(NamedTuple):
    path: str
    result: str
    speed: str = ""
    seconds: float = 0.0


class Check:
    """Runs the paths in one folder, which keeps their runs and logs, until one deadline."""

    def __init__(self, folder: Path, *, on_gpu: bool, seconds: float) -> None:
        self._folder, self._on_gpu, self._device = folder, on_gpu, "gpu" if on_gpu else "cpu"
        self.deadline = time.monotonic() + seconds
        self._environment = os.environ | {"HF_HUB_OFFLINE": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if not on_gpu:
            self._environment |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", QUICK_VARIABLE: "1"}
            self._environment["OMP_WAIT_POLICY"] = "passive"  # Threads that spin would starve the other paths.
        folder.mkdir(parents=True)
        for name, text in FILES.items():
            (folder / name).write_text(text)

    def row(self, name: str) -> Row:
        if "engine=vllm" in PATHS.get(name, "") and not self._on_gpu:
            return Row(name, "Not run: vLLM needs a GPU")
        if "sandbox=landlock" in PATHS.get(name, "") and kernel.landlock_abi() < OLDEST_ABI:
            return Row(name, "Not run: this kernel's Landlock is too old")
        began = time.monotonic()
        try:
            result, speed = self._time_the_loop() if name == COMPACT_LOOP else self._score(name)
        except Failure as failure:
            result, speed = f"Failed: {failure}", ""
        note(f"{name}: {result}")
        return Row(name, result, speed, time.monotonic() - began)

    def _score(self, name: str) -> tuple[str, str]:
        episodes = EPISODES[not self._on_gpu]
        arguments = PATHS[name].format(device=self._device, gpu=json.dumps(self._on_gpu)).split()
        arguments += [f"controller.n_episodes={episodes}", "controller.n_valid_episodes=4", "controller.n_videos=0"]
        result = self._call(name, PLAYFIELD, *arguments, f"experiment_name={name}", "--json")
        self._call(name, PLAYFIELD, "verify", result["run"], "--strict", "--json")
        (task,) = result["tasks"].values()
        final, agent = task["final"], task.get("agent") or {}
        if faults := [f"{final['outcomes'][kind]} {kind}" for kind in FAULTS if final["outcomes"][kind]]:
            raise Failure(f"episodes ended in a fault ({', '.join(faults)})")
        if self._on_gpu and "cpu" in agent.get("devices", ()):
            raise Failure("it trained on the CPU")
        (transcript,) = (self._folder / result["run"]).glob("*/events.jsonl")
        events = [json.loads(line) for line in transcript.read_text().splitlines()]
        if cause := next((one["ended_by"] for one in _replays(events) if one["ended_by"] != "done"), None):
            raise Failure(f"the recipe's replay did not finish ({cause})")
        speeds = [f"replays in {replay['seconds']:.1f} s" for replay in _replays(events)]
        speeds += _training_speed(events, agent.get("unit"))
        speeds.append(f"scores {final['steps']:,} steps in {final['seconds']:.1f} s")
        return f"Verified: {final['solved']} of {final['episodes']} solved", "; ".join(speeds)

    def _time_the_loop(self) -> tuple[str, str]:
        timings = self._call(COMPACT_LOOP, sys.executable, "-c", _TIME_THE_LOOP, self._device, cwd=ROOT)
        speeds = []
        for work in ("inference", "training step"):
            compact, scan = (1000 * median(seconds) for seconds in zip(*timings[work], strict=True))
            speeds.append(f"{work} {compact:,.1f} ms, the scan's {scan:,.1f} ms")
        return f"Timed at a mean depth of {timings['depths'][0]:.1f}", "; ".join(speeds)

    def _call(self, name: str, *command: str | Path, cwd: Path | None = None) -> Any:
        """Run a command with its messages going to the path's log, and return the JSON that it prints."""
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise Failure("the time ran out")
        log_path = self._folder / f"{name}.log"
        with log_path.open("a") as log:
            print("$", shlex.join(map(str, command)), file=log, flush=True)
            try:
                done = subprocess.run(
                    command,
                    cwd=cwd or self._folder,
                    env=self._environment,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired:
                raise Failure("the time ran out") from None
            last_message = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            log.write(done.stdout)
        if done.returncode:
            raise Failure(f"status {done.returncode}: {last_message[:200]}")
        return json.loads(done.stdout)


def _replays(events: list[Any]) -> list[Any]:
    return [event for event in events if event["type"] == "replay" and event["state"] == "ended"]


def _training_speed(events: list[Any], unit: str | None) -> list[str]:
    """Return the speed of a trainer's last stage, from its first update on so that compiling is left out."""
    points = []
    for event in events:
        if event["type"] == "stage":
            points = []
        elif event["type"] == "training" and any("loss" in name for name in event["values"]):
            points.append((event["step"], event["seconds"]))
    if not points or (seconds := points[-1][1] - points[0][1]) <= 0:
        return []
    rate = (points[-1][0] - points[0][0]) / seconds
    return [f"trains at {rate:,.{0 if rate >= 100 else 2}f} {unit}/s"]


def parsed() -> argparse.Namespace:
    parser, names = argparse.ArgumentParser(prog="make gpu-check ARGS="), [*PATHS, COMPACT_LOOP]
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(names)}")
    add("--cpu", action="store_true", help="rehearse without a GPU")
    add("--at-once", type=int, metavar="N", help="how many run side by side; with 1, none slows another")
    add("--minutes", type=float, default=10, help="what has not ended by then has failed")
    add("--results", type=Path, metavar="FOLDER", help="a new folder for the runs and the logs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"unknown path {min(unknown)}. Choose from: {', '.join(names)}")
    if options.at_once is None:
        options.at_once = max(1, min(4, len(os.sched_getaffinity(0)) // 2))
    if options.at_once < 1 or not 0 < options.minutes < 10_000:
        parser.error("--at-once and --minutes must be above 0, and --minutes below 10000")
    if not options.cpu and not mounts.devices():
        parser.error("this machine shows no NVIDIA GPU. To rehearse without one, add --cpu")
    options.results = options.results or RESULTS / time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    if options.results.exists():
        parser.error(f"{options.results} exists. Name a new folder")
    options.names = [name for name in names if name in options.names or not options.names]
    return options


def main() -> int:
    options, began = parsed(), time.monotonic()
    check = Check(options.results.resolve(), on_gpu=not options.cpu, seconds=60 * options.minutes)
    note(f"Runs and logs go to {options.results}")
    # The loop is timed first and alone, since its two figures are compared.
    rows = [check.row(COMPACT_LOOP)] if COMPACT_LOOP in options.names else []
    with ThreadPoolExecutor(options.at_once) as pool:
        try:
            rows += pool.map(check.row, [name for name in options.names if name in PATHS])
        except KeyboardInterrupt:
            check.deadline = 0
            return 130
    gpus = "none, as this is a rehearsal" if options.cpu else machine.gpus()
    for what, value in {"GPUs": gpus, **machine.describe()}.items():
        print(f"{what}: {value}")
    print("\n| Path | Result | Speed | Wall time |\n|---|---|---|---|")
    for row in rows:
        print(f"| {row.path} | {row.result} | {row.speed} | {duration(row.seconds)} |")
    failed = [row.path for row in rows if row.result.startswith("Failed")]
    verdict = f"Failed: {', '.join(failed)}. The logs are in {options.results}." if failed else "Nothing failed."
    print(f"\n{verdict} It took {duration(time.monotonic() - began)}, {options.at_once} at once.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
