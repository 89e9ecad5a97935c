"""Many runs at once, long runs, and many runs in one process: memory and open files stay level."""

import gc
import os
import re
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.running.task import Task
from harness.store.verify import verify
from support import SUBMIT, Outcome, controller, generated_levels, level_text, wait_until, writes

pytestmark = pytest.mark.exhaustive
MOST_GROWTH_MB = 5
EXPLORER = """
import random, sys
from framework.make_env import make_env

env, left = make_env(), int(sys.argv[1])
for _ in range(50):
    env.step(random.randrange(4))
    env.reset()
left -= 50
while left:
    left -= len(env.steps(random.choices(range(4), k=min(left, 100))))
    env.reset()
"""


def usage(pid):
    """Resident megabytes, and open files."""
    resident = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return resident / 1024, len(os.listdir(f"/proc/{pid}/fd"))


def settled_usage(pid):
    """The least of a few looks, since run.json is open now and then."""
    return tuple(map(min, zip(*(usage(pid) for _ in range(20)), strict=True)))


def in_rounds(lab, runs, rounds, steps, **variables):
    """Each run explores, submits, and waits until all have been measured. Return the usage by round and run."""
    pause = "touch round$n; until [ -e go$n ]; do sleep 0.5; done"
    calls = [f"n={number}; python explore.py {steps} && {SUBMIT} && {{ {pause}; }}" for number in range(rounds)]
    calls[0] = writes("explore.py", EXPLORER) + writes("solution.py", controller("return 3")) + calls[0]
    script, levels = lab.write("script.sh", "\n# %%\n".join(calls)), level_text(generated_levels(200))
    arguments = ["run", f"agent.script={script}", f"problem.data={lab.write('levels.txt', levels)}"]
    arguments += ["controller.n_episodes=4", "controller.n_valid_episodes=2", "controller.n_videos=0"]
    measured = []
    with ExitStack() as cleanup:
        started = [lab.start(*arguments, "controller.workers=1", f"seed={seed}", **variables) for seed in range(runs)]
        for process in started:
            cleanup.enter_context(process)
            cleanup.callback(process.kill)

        def waiting(number):
            assert [process.stderr.read() for process in started if process.poll() is not None] == []
            marks = list(lab.folder.glob(f"experiments/dev/2*/*/workspace/round{number}"))
            return len(marks) == runs and marks

        for number in range(rounds):
            marks = wait_until(lambda number=number: waiting(number), 900)
            measured.append([settled_usage(process.pid) for process in started])
            for mark in marks:
                mark.with_name(f"go{number}").touch()
        assert [(process.communicate(timeout=900), process.returncode)[1] for process in started] == [0] * runs
    outcomes = [Outcome(path) for path in lab.folder.glob("experiments/dev/2*")]
    assert [outcome.task_record["spent"]["actions"] for outcome in outcomes] == [rounds * steps] * runs
    assert not any(outcome.events("error") or verify(outcome.path).failures for outcome in outcomes)
    return measured, outcomes


def assert_level(what, early, late):
    megabytes, files = (max(b[n] - a[n] for a, b in zip(early, late, strict=True)) for n in (0, 1))
    print(f"{what}: {early[0][0]:.0f} MB and {early[0][1]} files; at most {megabytes:+.1f} MB and {files:+} files")
    assert (megabytes <= MOST_GROWTH_MB, files <= 0) == (True, True)


def test_sixteen_runs_at_once_on_a_new_account(lab):
    """They race for the key, the index and their folders' names."""
    account = {f"XDG_{kind}_HOME": str(lab.folder / kind) for kind in ("CONFIG", "CACHE")}
    measured, outcomes = in_rounds(lab, 16, 3, 1000, PLAYFIELD_KEY=None, **account)
    assert all(outcome.rows() == outcomes[0].rows() for outcome in outcomes)
    assert_level("16 runs", measured[0], measured[-1])


def test_a_million_steps(lab):
    measured, _ = in_rounds(lab, 1, 10, 100_000)
    assert_level("from 200,000 steps to 1,000,000", measured[1], measured[-1])


def test_one_process_can_carry_out_run_after_run(lab):
    measured, levels = [], lab.write("levels.txt", level_text(generated_levels(40)))
    tasks_before = sum(type(one) is Task for one in gc.get_objects())
    for _ in range(8):
        lab.run(writes("solution.py", controller("return 3")) + SUBMIT, f"problem.data={levels}")
        gc.collect()
        measured.append((*usage(os.getpid()), threading.active_count()))
    assert sum(type(one) is Task for one in gc.get_objects()) <= tasks_before
    assert measured[-1][2] <= measured[2][2]
    assert_level("from 3 runs to 8", [measured[2]], [measured[-1]])
