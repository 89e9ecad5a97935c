"""The learner with two levels: the events that it finds, its batches, and whole runs."""

import json

import numpy as np
import pytest

from harness import InputError
from support import Outcome

jax = pytest.importorskip("jax")
pytest.importorskip("flax")

from playfield.agents.looped_actor.events import find_events
from playfield.agents.looped_actor.hierarchical import Hierarchical, make_dataset
from playfield.agents.looped_actor.model.goals import Hierarchy
from playfield.agents.looped_actor.settings import HierarchicalSettings

ROWS, PERIOD = 400, 20
ARM, SWITCH, TWITCH, X, Y = range(5)


def recorded(seed, episodes=3):
    """An arm that never rests flips a switch, or carries a block for five steps. Returns the events too."""
    rng, obs, events = np.random.default_rng(seed), [], []
    for episode in range(episodes):
        rows = np.tile([0, 1, 0, *rng.normal(size=2)], (ROWS, 1))
        rows[:, ARM] = rng.normal(size=ROWS)
        for row in range(PERIOD, ROWS, PERIOD):
            moved = [[SWITCH], [X, Y], [X, Y], [X]][rng.integers(4)]
            if moved == [SWITCH]:
                rows[row:, SWITCH] *= -1
                rows[row : row + 3, TWITCH] = 3, 2, 1
            else:
                rows[row - 4 :, moved] += np.minimum(np.arange(1, ROWS - row + 5), 5)[:, None] * rng.choice([-0.2, 0.2])
            events.append((episode * ROWS + row, moved[0]))
        obs.append(rows)
    return np.concatenate(obs), np.arange(episodes * ROWS) % ROWS == ROWS - 1, events


@pytest.mark.parametrize("seed", range(5))
def test_events_are_the_lasting_changes_of_what_rests(seed):
    obs, is_final, expected = recorded(seed)

    events = find_events(obs, is_final, np.ones(5, bool))

    assert events.features.tolist() == [SWITCH, X, Y]
    assert sorted(events.kinds.tolist()) == [[False, True, True], [True, False, False]]
    first_changed = events.features[events.kinds[events.kind].argmax(1)]
    assert list(zip(events.rows, first_changed, strict=True)) == expected


def test_only_the_given_numbers_can_be_features_and_play_without_events_is_refused():
    obs, is_final, _ = recorded(0)
    assert find_events(obs, is_final, np.arange(5) == SWITCH).features.tolist() == [SWITCH]
    for candidates in ([ARM], [TWITCH]):
        with pytest.raises(InputError, match="has no subgoals"):
            find_events(obs, is_final, np.isin(np.arange(5), candidates))


def test_a_batch_has_the_next_event_and_the_next_actions_of_its_own_episode():
    obs, is_final, _ = recorded(0)
    events, numbers = find_events(obs, is_final, np.ones(5, bool)), np.arange(len(obs), dtype=np.float32)[:, None]
    dataset = make_dataset(numbers, {"actions": numbers, "terminals": is_final}, events, chunk=3)
    algorithm = Hierarchical(HierarchicalSettings(batch_size=20_000, chunk=3), Hierarchy(None, None, [0], []))

    batch = jax.device_get(jax.jit(algorithm.sample_batch)(dataset, jax.random.key(0)))

    assert (batch.actions == batch.obs + np.arange(3)).all()
    assert (batch.next_obs == (batch.obs // PERIOD + 1) * PERIOD).all()
    assert set(batch.obs.ravel() % ROWS) == set(range(ROWS - PERIOD))
    assert (batch.kind == events.kind[np.searchsorted(events.rows, batch.next_obs.ravel())]).all()
    assert np.isin(batch.goal, events.rows).all()
    assert np.mean(batch.goal == batch.next_obs) == pytest.approx(0.2 + 0.5 / len(events.rows), abs=0.01)


def test_the_low_level_gets_the_values_of_the_chosen_kind_alone():
    def high(params, features, goal, row_mask):
        return np.float32([[0, 1, 7, 8, 9], [1, 0, 7, 8, 9]]), np.array([2, 5])

    policy = Hierarchy(
        high, lambda params, obs, subgoal, row_mask: (subgoal, np.array([3, 3])), [1, 3, 4], np.eye(2, 3)
    )
    obs = jax.numpy.ones((2, 5))

    subgoals, depths = policy({"high": None, "low": None}, obs, obs)

    assert (subgoals.tolist(), depths.tolist()) == ([[1, 1, 1, 8, 1], [1, 7, 1, 1, 1]], [3, 5])


SMALL = ["agent=looped_actor", "agent.device=cpu", "problem=lamps", "controller.n_episodes=40"]
TWO_LEVELS = "agent={algorithm:hierarchical,hierarchical:{updates:1500,batch_size:64,hidden:[48,48],chunk:2}}"


@pytest.mark.slow
def test_it_reaches_goals_that_are_several_events_away(bench):
    run = bench.run(*SMALL, TWO_LEVELS)

    summary, facts = run.summary(), run.task_record["agent"]
    assert summary["solved"] >= 36, summary
    assert summary["decisions"] < summary["steps"]
    assert (facts["features"], facts["kinds"], "oracle_goals" in summary) == ([2, 3, 4], 3, False)


@pytest.mark.exhaustive
@pytest.mark.parametrize("level", ["high", "low"])
def test_either_level_can_loop(bench, level):
    network = "agent={network:{width:16,heads:2,blocks:1,hidden:32},halting:{cap:3}}"
    run = bench.run(*SMALL, TWO_LEVELS, network, f"agent.hierarchical.{level}=looped")

    assert run.summary()["solved"] >= 30
    assert {note["depth"] for row in run.rows() for _, note in row["notes"]} <= {2, 3}


@pytest.mark.slow
def test_a_run_that_is_told_the_goals_features_is_marked_and_so_is_its_controller(bench):
    from safetensors.numpy import load_file

    flat = "agent={goal_features:oracle,gciql:{actor:mlp,updates:100,batch_size:16,hidden:[8]}}"
    run = bench.run(*SMALL, flat)
    controller = run.task / "final/controller"
    again = json.loads(bench.cli("score", controller, "problem=lamps", "controller.n_episodes=4", "--json").stdout)

    assert load_file(controller / "weights.safetensors")["inputs/goal_mask"].tolist() == [0, 0, 1, 1, 1]
    assert run.summary()["oracle_goals"]
    assert Outcome(again["run"]).summary()["oracle_goals"]
    assert "told which numbers" in bench.cli("report", run.path).stdout
