"""What the JAX trainers share: a schedule that fits the time limit, new starts that never stall, and a cache."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from harness import TrainerSettings
from playfield.agents.training import JaxTrainer
from playfield.agents.training.schedule import Schedule
from playfield.agents.training.starts import PATIENCE_SECONDS, RenewedStarts


def followed(schedule, seconds_left, duration_of, number=0, until=None):
    """The progress before each update, and the time that is left after the last."""
    progress = []
    while number < schedule.updates and number != until:
        schedule.fit(number, seconds_left)
        progress.append(schedule.progress(number))
        seconds_left = seconds_left and seconds_left - duration_of(number)
        number += 1
    return progress, seconds_left


@pytest.mark.parametrize("seconds", [None, 500])
def test_a_plan_that_fits_is_followed_exactly(seconds):
    progress, _ = followed(Schedule(100), seconds, lambda number: 60 if number in (0, 50) else 1)
    assert progress == [number / 100 for number in range(100)]


@pytest.mark.parametrize(
    "duration_of",
    [lambda n: 30 if n == 0 else 1, lambda n: 1 if n < 100 else 3, lambda n: 3 if n < 50 else 1, lambda n: 21 if n in (50, 150) else 1],
    ids=["compiling", "slowing", "quickening", "submitting"],
)  # fmt: skip
def test_a_plan_that_is_too_long_rises_steadily_to_its_end_as_the_time_runs_out(duration_of):
    schedule = Schedule(1_000_000)
    progress, seconds_left = followed(schedule, 400, duration_of)
    assert 0 <= seconds_left < 3
    assert schedule.progress(len(progress)) == pytest.approx(1)
    assert all(0 < later - earlier < 0.05 for earlier, later in pairwise([*progress, 1]))


def test_a_schedule_that_knows_of_rare_long_pauses_is_halfway_at_half_time():
    schedule, seconds_left, number = Schedule(1_000_000), 4000, 0
    while seconds_left > 2000:
        schedule.fit(number, seconds_left, paused_share=0.75)
        seconds_left, number = seconds_left - (61 if number % 20 == 19 else 1), number + 1
    assert schedule.progress(number) == pytest.approx(0.5, abs=0.03)


def test_a_resumed_schedule_goes_on_from_its_progress():
    first, second = Schedule(1_000_000), Schedule(1_000_000)
    _, seconds_left = followed(first, 200, lambda number: 1, until=100)
    second.restore(first.state())
    progress, seconds_left = followed(second, seconds_left, lambda number: 2, number=100)
    assert progress[0] == first.progress(100) == pytest.approx(0.5, abs=0.02)
    assert (len(progress), seconds_left) == (50, 0)


def job_whose_draws_take(polls):
    job = SimpleNamespace(asked=[], notes=[], training_starts=lambda count, draw: [draw] * count)

    def poll(count, draw, seconds=0):
        job.asked.append((draw, seconds))
        return [draw] * count if sum(one == draw for one, _ in job.asked) > polls else None

    job.poll_training_starts, job.note = poll, job.notes.append
    return job


@pytest.mark.parametrize("first", [0, 4, 6])
def test_starts_that_come_in_time_depend_on_the_update_alone(first):
    starts, in_use = RenewedStarts(job := job_whose_draws_take(1), 1, every=3), [0]
    for number in range(first, 12):
        in_use = starts.renewed(number) or in_use
        assert in_use == [number // 3]
    assert not job.notes


def test_training_waits_once_for_slow_starts_and_then_goes_on_with_the_old_ones():
    starts = RenewedStarts(job := job_whose_draws_take(5), 1, every=2)
    given = {number: new for number in range(13) if (new := starts.renewed(number))}
    assert given == {6: [1], 12: [4]}
    assert [seconds for _, seconds in job.asked if seconds] == [PATIENCE_SECONDS]
    assert len(job.notes) == 1


def test_compilations_are_cached_in_the_users_cache_unless_a_folder_is_given(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    for device in ("cpu", "auto"):
        variables = JaxTrainer.environment(TrainerSettings(name="any", device=device))
        assert variables["JAX_COMPILATION_CACHE_DIR"].startswith(f"{tmp_path}/playfield/jax/")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "elsewhere")
    assert not any("CACHE" in name for name in JaxTrainer.environment(TrainerSettings(name="any")))
