"""PPO's parts, and its learner and controller in this process."""

import json
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("flax")

import jax
import jax.numpy as jnp

from harness import BatchedRules, InputError, plugins
from harness.config import load_settings
from playfield.agents.looped_actor.envs import Env, EnvState, RunningMeanStd, StepResult, make_encoder
from playfield.agents.looped_actor.model.controllers import GridController
from playfield.agents.looped_actor.model.networks import Prediction
from playfield.agents.looped_actor.ppo import Batch, PpoLearner, compute_gae, ppo_loss
from playfield.agents.looped_actor.settings import PpoSettings
from playfield.problems.rush_hour import planes
from playfield.problems.rush_hour.problem import RushHour


class Corridor(BatchedRules):
    """Walk from a cell to the last of four. The walker's code changes once it has moved."""

    n_actions = 2

    def stack(self, starts):
        return jnp.array([[start, 1] for start in starts])

    def step(self, state, action, rng):
        place = jnp.clip(state[0] + 2 * action - 1, 0, 3)
        return jnp.array([place, 7]), 1.0 * (place == 3), place == 3, place == 3

    def frame(self, state):
        return (jnp.arange(4) == state[0]) * state[1]

    def legal(self, state):
        return jnp.array([state[0] > 0, True])

    def potential(self, state):
        return 10.0 + state[0]


class Twisted(Corridor):
    """The actions swap in one cell, so that no constant policy gets through."""

    def step(self, state, action, rng):
        return super().step(state, action ^ (state[0] == 2), rng)


def learner_of(rules, starts, *overrides):
    tiny = "network={width:8,heads:1,blocks:1,hidden:8} halting.cap=4 ppo={envs:16,rollout:8,epochs:1,minibatches:2}"
    run = load_settings(["agent=looped_actor", *(f"agent.{one}" for one in [*tiny.split(), *overrides])])
    draws, notes = [], []

    def training_starts(count, draw):
        draws.append(draw)
        return starts(draw)

    problem = SimpleNamespace(steps_allowed=lambda start: 99)
    job = SimpleNamespace(settings=run.agent, seed=0, problem=problem, step_limit=4, note=notes.append)
    job.seconds_to_train = lambda: None
    job.poll_training_starts = lambda count, draw, seconds=0: training_starts(count, draw) if seconds else None
    job.training_starts, job.draws, job.notes = training_starts, draws, notes
    return PpoLearner(job, rules)


@pytest.mark.parametrize(
    ("time_limit", "returns", "advantages"),
    [("bootstrap", [4, 2, 8, 8, 9], [1, -8, -12, 4, -1]), ("drop", [4, 2, 20, 8, 9], [1, -8, 0, 4, -1])],
)
def test_targets_match_a_hand_worked_rollout(time_limit, returns, advantages):
    """Step 1 solves, and the limit cuts step 2 off in a state that is worth 10."""
    settings = PpoSettings(discount=0.5, trace_decay=0.5, time_limit=time_limit)
    step = np.arange(5)
    outcome = StepResult(jnp.array([1.0, 2, 3, 3.25, 5]), step == 1, step == 2, step == 1, None)
    target, advantage = compute_gae(settings, outcome, jnp.array([1.0, 10, 20, 3.75, 10]), jnp.full(5, 10.0), 8.0)
    assert (target.tolist(), advantage.tolist()) == (returns, advantages)


def test_the_loss_clips_only_what_would_gain_from_moving_further():
    prediction = Prediction(jnp.zeros((2, 2)), jnp.array([1.0, 3.0]), None)
    batch = Batch(None, None, jnp.array([0, 1]), jnp.log(jnp.full(2, 0.25)), jnp.zeros(2), jnp.array([1, -1]))
    total, parts = ppo_loss(PpoSettings(), prediction, batch)
    assert parts["policy_loss"] == pytest.approx(-(1.3 - 2) / 2)
    assert total == pytest.approx(0.35 + 0.25 * 5 - 0.01 * np.log(2))


@pytest.mark.parametrize(
    ("shaping", "midway", "solving"), [("discounted", 6 - 11, 1 - 12), ("undiscounted", 1, 2), ("none", 0, 1)]
)
def test_a_step_is_shaped_and_an_ended_episode_begins_anew(shaping, midway, solving):
    rules = Corridor()
    step = Env(rules, PpoSettings(shaping=shaping, discount=0.5), None).step
    pool = EnvState(rules.stack([0]), jnp.array([9]), jnp.zeros(1))

    def right(place, steps_left):
        env_state, reached, outcome = step(pool, EnvState(jnp.array([place, 1]), steps_left, 5.0), 1, jax.random.key(0))
        return [float(part) for part in (env_state.state[0], env_state.steps_left, reached[0], *outcome)]

    assert right(1, 2) == [2, 1, 2, midway, False, False, False, 5]
    assert right(1, 1) == [0, 9, 2, midway, False, True, False, 5]
    assert right(2, 1) == [0, 9, 3, solving, True, False, True, 6]


def test_running_statistics_are_those_of_all_inputs_and_a_constant_one_stays_bounded():
    inputs = np.random.default_rng(0).random((30, 2)) * [5, 0]
    obs_rms = RunningMeanStd.create((2,)).update(inputs[:7]).update(inputs[7:])
    assert np.array(obs_rms.mean) == pytest.approx(inputs.mean(0), rel=1e-5)
    assert np.array(obs_rms.std(PpoSettings().std_floor)) == pytest.approx([inputs[:, 0].std(), 0.1], rel=1e-5)


def test_a_problem_without_planes_gets_one_for_each_code_even_those_that_no_start_has():
    encode, codes = make_encoder(Corridor(), Corridor().stack([0, 1]))
    assert codes == [(0, 0), (0, 1), (0, 7)]
    assert encode(jnp.array([0, 7])).tolist() == [[[True, False, False], [False, False, True]]]


def test_cells_that_do_not_make_up_the_actions_are_refused():
    rules = Corridor()
    rules.actions_per_cell = 1
    with pytest.raises(InputError, match="2 actions, which is not 1 for each of 1 by 4 cells"):
        learner_of(rules, lambda draw: [0])


@pytest.mark.slow
def test_a_size_that_would_take_a_cpu_hours_is_warned_of_at_once():
    learner = learner_of(Corridor(), lambda draw: [0], "ppo={rollout:1000000,epochs:100}")
    assert "minutes of a CPU core" in learner.job.notes[-1]


def observation(frame, available, episode=0):
    return {"frame": frame, "available_actions": available, "episode": episode}


@pytest.mark.slow
def test_it_learns_with_a_first_ratio_of_one_and_its_export_plays_what_it_learnt(tmp_path):
    options = ["ppo={learning_rate:0.01,shaping:none,discount:0.8,new_starts_every:30,token_radius:2}"]
    learner = learner_of(Twisted(), lambda draw: [0] * (4 + draw // 2), *options)
    curve = [learner.update(number) for number in range(80)]
    assert curve[0]["solve_rate"] < 0.6
    assert curve[-1]["solve_rate"] > 0.9
    assert max(point["first_kl"] for point in curve) < 1e-6
    assert learner.job.draws == [0, 1, 2]
    assert "another size" in learner.job.notes[-1]
    learner.export(tmp_path)
    seen = [observation(frame, [0, 1]) for frame in ([0, 7, 0, 0], [0, 0, 7, 0])]
    assert [answer["action"] for answer in GridController(tmp_path, None).act_batch(seen)] == [1, 0]


@pytest.mark.exhaustive
def test_the_published_order_of_normalising_moves_the_first_ratio():
    options = ["arm=iso_param", "ppo={normalise:before_update,time_limit:drop,shuffle:time,mask:false,reset_every:1}"]
    assert learner_of(Corridor(), lambda draw: [0], *options).update(0)["first_kl"] > 1e-4


def random_play(overrides):
    """A problem, its starts, and some frames of random play, each with whether every action changes it."""
    settings = load_settings(overrides.split()).problem
    problem, rng = plugins.load("problem", settings.name)(settings, settings.tasks[0]), Random(0)
    starts = list(filter(None, (problem.source().draw(rng, lambda _: True) for _ in range(6))))
    rules, positions = problem.batched(), []
    step = jax.jit(jax.vmap(jax.vmap(rules.step, (None, 0, None)), (0, None, None)))
    frame, states = jax.jit(jax.vmap(rules.frame)), rules.stack(starts)
    for _ in range(25):
        successors = jax.device_get(step(states, np.arange(4), jax.random.key(0))[0])
        by_action = [jax.tree.map(lambda x, action=action: x[:, action], successors) for action in range(4)]
        frames = np.array(frame(states))
        # A maze's local view can stay the same after a move, so there its position tells.
        places = [np.array(one.position if hasattr(one, "position") else one.player) for one in (states, *by_action)]
        moved = np.stack([(after != places[0]).reshape(len(starts), -1).any(1) for after in places[1:]], 1)
        positions.append((states, frames, moved | ~moved.any(1, keepdims=True)))
        states = rng.choice(by_action)
    return rules, starts, positions


MOVING = ["problem=boxoban problem.tasks=[small]", "problem=maze", "problem=maze problem.view=LOCAL_VIEW"]


@pytest.mark.slow
@pytest.mark.parametrize("overrides", MOVING)
def test_training_masks_exactly_the_moves_that_change_nothing(overrides):
    rules, _, positions = random_play(overrides)
    masked, unmasked = (jax.jit(jax.vmap(Env(rules, PpoSettings(mask=on), None).action_mask)) for on in (True, False))

    assert not all(moved.all() for _, _, moved in positions)
    for states, _, moved in positions:
        assert masked(states).tolist() == moved.tolist()
        assert unmasked(states).all()


@pytest.mark.slow
def test_a_masked_controller_never_walks_into_a_wall(tmp_path, monkeypatch):
    rules, starts, positions = random_play("problem=maze")
    learner_of(rules, lambda draw: starts, "play.greedy=false").export(tmp_path)
    seen = [observation(frame, [0, 1, 2, 3]) for _, frames, _ in positions for frame in frames]
    moved = np.concatenate([moved for _, _, moved in positions])
    np.random.seed(0)

    def all_move():
        return moved[np.arange(len(seen)), actions(GridController(tmp_path, rules.planes), seen)].all()

    assert all_move()
    monkeypatch.setenv("PLAYFIELD_OPTIONS", '{"mask": false}')
    assert not all_move()


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    """An untrained controller for Rush Hour, and a way to ask it about some boards."""
    problem = RushHour(load_settings(["problem=rush_hour", "problem.max_moves=3"]).problem, "generated")
    rng, folder = Random(0), tmp_path_factory.mktemp("controller")
    starts = [problem.source().draw(rng, lambda _: True) for _ in range(11)]
    learner_of(problem.batched(), lambda draw: starts).export(folder)
    seen = [observation(*problem.new_game(start, 0).observe()[:2], number) for number, start in enumerate(starts)]

    def player(**options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("os.environ", {"PLAYFIELD_OPTIONS": json.dumps(options)})
            return GridController(folder, planes)

    return SimpleNamespace(folder=folder, seen=seen, player=player)


def actions(player, seen):
    return [answer["action"] for answer in player.act_batch(seen)]


def are_legal(chosen, seen):
    return [action in obs["available_actions"] for action, obs in zip(chosen, seen, strict=True)]


@pytest.mark.exhaustive
def test_by_default_a_controller_is_greedy_and_masked_whatever_its_batch(traffic):
    player, seen = traffic.player(), traffic.seen
    answers = player.act_batch(seen)
    assert answers == [player.act_batch([obs])[0] for obs in seen]
    assert all(are_legal(actions(player, seen), seen))
    assert all(2 <= answer["notes"]["depth"] <= 4 for answer in answers)
    with pytest.raises(ValueError, match=r"trained on frames of \(6, 6\), and got \(8, 8\)"):
        player.act_batch([observation([[0] * 8] * 8, [0])])


@pytest.mark.slow
def test_options_change_the_depth_the_mask_and_the_sampling(traffic):
    player, seen = traffic.player(cap=9, threshold=0, greedy=False, mask=False), traffic.seen
    assert {answer["notes"]["depth"] for answer in player.act_batch(seen)} == {9}
    np.random.seed(0)
    chosen = actions(player, seen)
    assert chosen != actions(player, seen)
    assert not all(are_legal(chosen, seen))
    np.random.seed(0)
    assert chosen == actions(player, seen)


@pytest.mark.slow
def test_avoiding_cycles_tries_each_action_of_a_frame_in_each_episode(traffic):
    player, obs = traffic.player(avoid_cycles=True), traffic.seen[0]
    tried = actions(player, [obs] * len(obs["available_actions"]))
    assert sorted(tried) == obs["available_actions"]
    assert actions(player, [obs | {"episode": 99}]) == tried[:1]


def test_an_export_is_source_settings_and_safetensors_and_refuses_a_wrong_option(traffic):
    files = [path for path in traffic.folder.rglob("*") if path.is_file()]
    assert {path.name for path in files if path.suffix != ".py"} == {"settings.json", "weights.safetensors"}
    lines = [line.split() for path in files if path.suffix == ".py" for line in path.read_text().splitlines()]
    imported = {words[1].split(".")[0] for words in lines if words[:1] in (["import"], ["from"])}
    assert "jax" in imported
    assert not imported & {"harness", "playfield", "pickle"}
    with pytest.raises(ValueError, match=r"controller\.options\.caps is not an option"):
        traffic.player(caps=3)
