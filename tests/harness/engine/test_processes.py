"""A score and its verification spread over the cores, and come out as they would on one."""

import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness.engine import lanes, processes, replays
from harness.engine.evaluator import Evaluator
from harness.engine.processes import Backlog, EngineProcess
from harness.engine.segment import Segment
from harness.errors import PlayfieldError
from harness.runner.resume import resume_run
from harness.runner.run import score_controller
from harness.settings import ControllerSettings
from harness.store import verify as verifying
from harness.util import machine
from support import Outcome, controller, generated_levels, level_text, wait_until

MIXED = """
    if obs.episode % 5 == 4 and obs.info["steps_left"] == 9:
        raise ValueError(random.random())
    print(obs.episode)
    return {"action": random.randrange(4), "notes": obs.array.sum()}
"""
ALWAYS_BUSY = """
import sys, runpy, harness.engine.lanes
harness.engine.lanes._BUSY, sys.argv = -1, sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
GAME = """
import os, signal, gymnasium

class Walk(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1000), gymnasium.spaces.Discrete(100_000)
    reward = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.np_random.integers(1000)), {}

    def step(self, action):
        if action == 77777:
            raise KeyError("a bug in the game")
        if action == 88888 and os.getpid() != int(os.environ["HARNESS"]):
            os.kill(os.getpid(), int(os.environ["ENDING"]))
        return 0, self.reward, False, False, {}
"""


@pytest.fixture
def started(monkeypatch):
    """Has any work spread at once, and gives the engine processes that were started."""
    found, start = [], EngineProcess.__init__

    def start_and_wait(self, call, channels):
        start(self, call, channels)
        found.append(self)
        if channels > 1:
            self.channels[0].poll(120)

    def all_there_are(self, most, extra_seconds=0):
        self.look_ahead(1)
        return most if self._ahead else 1

    monkeypatch.setattr(EngineProcess, "__init__", start_and_wait)
    monkeypatch.setattr(Backlog, "processes_worth_having", all_there_are)
    monkeypatch.setattr(machine.CoreClaims, "raise_to", lambda self, wanted: wanted)
    monkeypatch.setattr(lanes, "_BUSY", -1)
    for module in (lanes, replays):
        monkeypatch.setattr(module, "core_count", lambda: 2)
    return found


@pytest.fixture
def played_here(monkeypatch):
    found, play = [], Segment.play
    monkeypatch.setattr(Segment, "play", lambda self, server: found.append(self) or play(self, server))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("sandbox", "cores"), [("bubblewrap", 2), ("landlock", 2), ("bubblewrap", 5)])
@pytest.mark.exhaustive_except("bubblewrap-2")
def test_engine_processes_play_the_rows_that_one_worker_does(lab, monkeypatch, started, played_here, sandbox, cores):
    monkeypatch.setattr(lanes, "core_count", lambda: cores)
    data = lab.write("levels.txt", level_text(generated_levels(20)))
    source, settings = controller(MIXED, "import random"), [f"problem.data={data}", f"sandbox={sandbox}"]
    alone = lab.score(source, *settings, "controller.max_moves=12").rows()
    assert (len(played_here), started) == (20, [])

    spread = lab.score(source, *settings, "controller.max_moves=12", "controller.workers=null")
    assert spread.rows() == alone
    assert len(played_here) < 40
    assert [process.wait(0) for process in started] == [0] * (1 if cores == 2 else cores)


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core gets no engine process")
@pytest.mark.parametrize(("quick_seconds", "cores_seen"), [(1, 1), (0, 2)], ids=["quick", "slow"])
def test_only_a_quick_controller_is_pinned_and_the_harness_is_let_go(
    lab, monkeypatch, started, quick_seconds, cores_seen
):
    monkeypatch.setattr(lanes, "QUICK_SECONDS", quick_seconds)
    monkeypatch.setattr(Backlog, "processes_worth_having", lambda self, *_: 2 if self.done else 1)
    monkeypatch.setattr(Backlog, "peek", lambda self: self.look_ahead(1) or self._ahead[0])
    data = lab.write("levels.txt", level_text(generated_levels(30)))
    source = controller("time.sleep(0.02); return {'action': 0, 'notes': sorted(os.sched_getaffinity(0))}")
    ours = os.sched_getaffinity(0)
    two = set(sorted(ours)[:2])
    after, close = [], lanes.Lanes.close
    monkeypatch.setattr(lanes.Lanes, "close", lambda self: after.append(close(self) or os.sched_getaffinity(0)))
    sharing, next_batch = set(), lanes.Lanes.next_batch
    monkeypatch.setattr(
        lanes.Lanes, "next_batch", lambda self, *given: sharing.update(*self._taking_turns) or next_batch(self, *given)
    )
    os.sched_setaffinity(0, two)
    try:
        run = lab.score(source, f"problem.data={data}", "controller.max_moves=1", "controller.workers=null")
    finally:
        os.sched_setaffinity(0, ours)

    last = [row["notes"][0][1] for row in run.rows()[-15:]]
    assert {len(cores) for cores in last} == {cores_seen}
    assert after == [two]
    assert len(sharing) == (2 if quick_seconds else 0)


@pytest.mark.slow
@pytest.mark.parametrize(("quick_seconds", "count"), [(1, 5), (0, 6)], ids=["quick", "slow"])
def test_a_harness_with_time_to_spare_opens_a_lane_for_each_core_and_starts_no_process(
    lab, monkeypatch, started, quick_seconds, count
):
    monkeypatch.setattr(lanes, "QUICK_SECONDS", quick_seconds)
    opened, start = [], lanes.Lane.__init__

    def open_with_known_pace(lane, player):
        opened.append(start(lane, player))
        lane.is_quick = bool(quick_seconds)

    monkeypatch.setattr(lanes.Lane, "__init__", open_with_known_pace)
    monkeypatch.setattr(lanes, "core_count", lambda: 5)
    monkeypatch.setattr(lanes, "memory_mb", lambda: 1 << 20)
    monkeypatch.setattr(lanes.Lanes, "_has_time_to_spare", lambda self, idle_seconds: True)
    settings = "controller.max_moves=1", "controller.n_episodes=24", "controller.workers=null"
    lab.score(controller("time.sleep(0.1); return 0"), *settings)
    assert (len(opened), started) == (count, [])


@pytest.mark.slow
def test_a_large_batch_for_one_lane_crosses_a_large_result_from_another(lab, monkeypatch, started):
    batches = Evaluator._batches

    def enlarged(*given):
        for batch in batches(*given):
            time.sleep(0.1)  # Meanwhile the other lane has a result to send.
            yield [entry._replace(origin="o" * 1_000_000) for entry in batch]

    monkeypatch.setattr(Evaluator, "_batches", enlarged)
    data = lab.write("levels.txt", level_text(generated_levels(20)))
    run = lab.score(controller("return 0"), f"problem.data={data}", "controller.max_moves=1", "controller.workers=null")
    assert ([len(row["origin"]) for row in run.rows()], len(started)) == ([1_000_000] * 20, 1)


@pytest.mark.slow
def test_verify_in_engine_processes_finds_what_it_finds_alone(lab, monkeypatch, started):
    run = lab.score(controller("return 3"))
    episodes = run.task / "final/episodes.jsonl"
    episodes.write_text(episodes.read_text().replace('"optimal_steps":4', '"optimal_steps":3'))
    run.reseal()
    replayed, replay = [], verifying.replay_difference
    monkeypatch.setattr(verifying, "replay_difference", lambda *given: replayed.append(given[2]) or replay(*given))

    spread = verifying.verify(run.path)
    assert (replayed, len(started)) == ([3], 2)
    assert "episode 3: optimal_steps is recorded as 3, and replays as 4" in " ".join(spread.failures)
    monkeypatch.setattr(replays, "core_count", lambda: 1)
    assert verifying.verify(run.path) == spread


@pytest.fixture
def walk(lab, monkeypatch):
    """Scores a controller that always takes one action, on a Gymnasium environment that this process registers."""
    gymnasium = pytest.importorskip("gymnasium")
    monkeypatch.syspath_prepend(lab.write("games/walking.py", GAME).parent)
    monkeypatch.setenv("HARNESS", str(os.getpid()))

    def score(action):
        settings = ["problem=gymnasium", "problem.id=Walk-v0", "controller.n_episodes=6", "controller.workers=2"]
        return score_controller(lab.write("solution.py", controller(f"return {action}")), lab.settings(*settings))

    gymnasium.register("Walk-v0", "walking:Walk", max_episode_steps=3)
    yield score
    del gymnasium.registry["Walk-v0"]
    sys.modules.pop("walking", None)


@pytest.mark.slow
def test_a_game_that_is_another_game_in_a_new_process_is_played_in_the_harness(walk, started, played_here, capfd):
    __import__("walking").Walk.reward = 2.0
    assert [row["return"] for row in Outcome(walk(0)["run"]).rows()] == [6] * 6
    assert (len(started), len(played_here)) == (1, 6)
    assert "goes differently there" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSEGV], ids=lambda ending: ending.name)
@pytest.mark.exhaustive_except("SIGKILL")
def test_a_killed_engine_process_costs_nothing_and_a_crashed_one_buys_no_second_try(walk, monkeypatch, started, ending):
    monkeypatch.setenv("ENDING", str(int(ending)))
    result = walk(88888)
    assert started[0].wait(0) == -ending
    if ending == signal.SIGKILL:
        assert [(row["outcome"], row["return"]) for row in Outcome(result["run"]).rows()] == [("unsolved", 3)] * 6
    else:
        assert "ended with status -11" in result["tasks"]["Walk-v0"]["error"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_breaking_the_game_in_an_engine_process_buys_no_second_try(walk, started, played_here):
    result = walk("77777 if obs.episode == 1 else 0")
    assert "a bug in the game" in result["tasks"]["Walk-v0"]["error"]
    assert 1 not in [segment.episodes[0].index for segment in played_here]
    played_here.clear()
    assert "a bug in the game" in resume_run(Path(result["run"]))["tasks"]["Walk-v0"]["error"]
    assert (len(started), played_here) == (1, [])


def below(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [one for child in " ".join(map(read, lists)).split() for one in (int(child), *below(child))]


def read(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


@pytest.mark.slow
@pytest.mark.skipif(machine.core_count() < 2, reason="one core gets no engine process")
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=lambda ending: ending.name)
@pytest.mark.exhaustive_except("SIGKILL")
def test_a_long_score_spreads_by_itself_and_nothing_outlives_it(lab, ending):
    def engine_with_a_worker():
        engines = [pid for pid in below(harness.pid) if processes.__name__ in read(f"/proc/{pid}/cmdline")]
        return any(len(below(pid)) >= 3 for pid in engines)

    solution = lab.write("solution.py", controller("time.sleep(0.01); return 0"))
    # On a loaded machine the harness never gets enough of a core to count as busy.
    busy = [sys.executable, "-c", ALWAYS_BUSY]
    with lab.start("score", solution, "controller.workers=2", "controller.n_videos=0", wrapper=busy) as harness:
        wait_until(engine_with_a_worker)
        everyone = below(harness.pid)
        harness.send_signal(ending)
        harness.communicate()
    wait_until(lambda: not any(read(f"/proc/{pid}/cmdline") for pid in everyone))


@pytest.mark.parametrize(("done", "left", "worth"), [(1, 0, 1), (100, 100, 1), (100, 400, 3), (0, 6, 4), (1, 99, 8)])
def test_a_process_is_started_for_each_second_and_a_half_of_work(monkeypatch, done, left, worth):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    backlog = Backlog(range(left))
    assert [look(monkeypatch, backlog, now, done * now) for now in (0, 1, 2)] == [1, 1, worth]
    assert list(backlog) == list(range(left))


def test_one_slow_piece_starts_no_process_and_pieces_that_never_end_do(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    quick, slow = Backlog(range(100)), Backlog(range(3))
    assert [look(monkeypatch, quick, now, done) for now, done in [(2, 1), (2.25, 26), (2.5, 51)]] == [1, 1, 1]
    assert [look(monkeypatch, slow, now, 0) for now in (2, 2.25)] == [1, 4]


def test_the_time_that_looking_ahead_takes_is_no_reason_for_a_process(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def slowly_drawn():
        for number in range(200):
            clock[0] += 0.01
            yield number

    backlog, worth = Backlog(slowly_drawn()), set()
    for _ in backlog:
        clock[0] += 0.001
        backlog.done += 1
        worth.add(backlog.processes_worth_having(8))
    assert worth == {1}


@pytest.mark.parametrize(("pieces", "expected", "worth"), [(900, 900, 7), (900, 100, 1), (0, 900, 1)])
def test_slowly_drawn_pieces_are_counted_by_what_is_expected_until_they_end(monkeypatch, pieces, expected, worth):
    clock, drawn = [0.0], []
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def slowly_drawn():
        for number in range(pieces):
            clock[0] += 1 / 64
            drawn.append(number)
            yield number

    backlog = Backlog(slowly_drawn(), expected)
    for _ in range(2):
        clock[0] += 1
        backlog.done += 88
        found = backlog.processes_worth_having(8)
    assert found == worth
    assert len(drawn) <= 2
    assert list(backlog) == list(range(pieces))


def test_the_last_batch_does_not_queue_behind_another_on_a_shared_sandbox():
    pool = object.__new__(lanes.Lanes)
    pool._cores, pool._taking_turns = 2, [{"first", "second"}]
    batches = Backlog("abc")
    asking = ["first", "second", "first", "second", "second"]
    assert [pool.next_batch(lane, batches) for lane in asking] == ["a", "b", None, "c", None]


def look(monkeypatch, backlog, now, done):
    monkeypatch.setattr(time, "monotonic", lambda: now)
    backlog.done = done
    return backlog.processes_worth_having(8)


def test_an_error_that_is_met_in_looking_ahead_waits_for_its_turn():
    backlog = Backlog(1 // number for number in (1, 0))
    assert backlog.take(5) == [1]
    with pytest.raises(ZeroDivisionError):
        next(backlog)


@pytest.mark.parametrize(
    ("files", "slurm", "cores", "workers"),
    [
        ({"job/cpu.max": "max 100000"}, "", 64, 65),
        ({"job/step/cpu.max": "max 100000", "job/cpu.max": "750000 100000"}, "", 8, 9),
        ({"cpu/cpu.cfs_quota_us": "1200000", "cpu/cpu.cfs_period_us": "100000"}, "", 12, 13),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "16", 16, 17),
        ({"job/memory.max": str(25 << 30)}, "", 64, 10),
    ],
)
def test_the_workers_follow_the_cores_and_the_memory_that_the_job_was_given(
    lab, monkeypatch, files, slurm, cores, workers
):
    for path, content in files.items():
        lab.write(f"cgroup/{path}", content)
    monkeypatch.setattr(machine, "_CGROUPS", lab.folder / "cgroup")
    monkeypatch.setattr(machine, "_MEMBERSHIPS", lab.write("own", "3:cpu,cpuacct:/docker/1\n0::/job/step\n"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr(os, "sysconf", lambda name: 1 << 20)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    assert (machine.core_count(), lanes.default_workers(ControllerSettings())) == (cores, workers)


def test_jobs_share_the_cores_and_take_over_those_of_a_job_that_ends(monkeypatch):
    monkeypatch.setattr(machine, "_usable_cores", lambda: [os.getpid() * 1000 + number for number in range(8)])
    with closing(machine.CoreClaims()) as first, closing(machine.CoreClaims()) as second:
        assert (first.raise_to(5), second.raise_to(8)) == (5, 3)
        first.close()
        assert second.raise_to(8) == 8


@pytest.mark.slow
def test_work_is_mapped_over_processes_whose_errors_and_deaths_are_one_line(monkeypatch):
    monkeypatch.setattr(processes, "core_count", lambda: 2)
    pieces = [f"({number}, __import__('os').getpid())" for number in range(5)]

    results = dict(processes.map_on_cores(eval, pieces, 1))

    assert [results[piece][0] for piece in pieces] == list(range(5))
    assert len({pid for _, pid in results.values()} - {os.getpid()}) == 2
    for piece, words in (("1 / 0", "ZeroDivisionError"), ("__import__('os')._exit(1)", "was killed")):
        with pytest.raises(PlayfieldError, match=words):
            list(processes.map_on_cores(eval, [piece, *pieces], 1))
