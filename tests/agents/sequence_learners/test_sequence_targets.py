"""Targets, losses and schedules, on networks whose weights are set so that the figures can be worked by hand."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("flax")

from playfield.agents.sequence_learners.buffer import Transition
from playfield.agents.sequence_learners.model.networks import Obs
from playfield.agents.sequence_learners.settings import TargetSettings

KEY = jax.random.key(0)
UP, DOWN, LEFT, RIGHT, END = range(5)


def blank(yard, name, **settings):
    algorithm = yard.loop(name, **settings).algorithm
    return algorithm, yard.zeros(algorithm.init, KEY, yard.obs(2))


def batch(yard, choice):
    """One entry that goes on after three moves, and one that reached the goal."""
    return Transition(yard.obs(2), np.array(choice), np.float32([-0.25, 1]), np.float32([0.125, 0]), yard.obs(2))


@pytest.mark.parametrize(
    ("settings", "following"), [({"double": False}, 6), ({"double": True}, 2), ({"least_value": -1.0}, 1)]
)
def test_dqn_builds_on_the_target_networks_value_of_the_best_move(yard, settings, following):
    algorithm, model = blank(yard, "dqn", **settings)
    model.params["Head_0"]["Dense_0"]["bias"][:] = [0, 0, 9, 0]
    model.target_params["Head_0"]["Dense_0"]["bias"][:] = [1, 6, 2, 3]

    assert jax.jit(algorithm.targets)(model, batch(yard, [0, 0])).tolist() == [-0.25 + following / 8, 1]


def test_dar_values_every_pair_of_a_move_and_a_count_and_plays_exactly_that_count(yard):
    algorithm, model = blank(yard, "dar", repeats=3, double=False, learning_rate=0.01)
    model.params["Head_0"]["Dense_0"]["bias"][7] = 3
    model.target_params["Head_0"]["Dense_0"]["bias"][11] = 10

    plan = jax.jit(algorithm.policy.explore)(model.params, yard.obs(1), KEY, 0.0)
    learned, losses = jax.jit(algorithm.update)(model, {"actions": batch(yard, [7, 2])}, KEY, 16)

    assert plan.moves.tolist() == [[LEFT, LEFT, END]]
    assert losses["loss/value"] == ((3 - 1) ** 2 + (0 - 1) ** 2) / 2
    # Adam's first step is as long as its rate, and the target network then goes a twentieth of the way.
    after = np.zeros(12)
    after[[2, 7]] = 0.01, 2.99
    np.testing.assert_allclose(learned.params["Head_0"]["Dense_0"]["bias"], after, atol=1e-6)
    assert learned.target_params["Head_0"]["Dense_0"]["bias"][11] == pytest.approx(9.5)


def test_temporl_trains_both_heads_towards_the_value_of_a_move(yard):
    algorithm, model = blank(yard, "temporl", max_repeat=3, loss="huber", learning_rate=1e-9)
    model.params["move_head"]["Dense_0"]["bias"][:] = [0, 0.5, 0, 0]
    model.target_params["move_head"]["Dense_0"]["bias"][:] = [50, 10, 0, 0]
    model.params["skip_head"]["Dense_0"]["bias"][:] = [0, 1, 4]
    model.target_params["skip_head"]["Dense_0"]["bias"][:] = 99
    batches = {"actions": batch(yard, [DOWN, UP]), "skips": batch(yard, [[DOWN, 2], [UP, 1]])}

    _, losses = jax.jit(algorithm.update)(model, batches, KEY, 16)

    # Both targets are 1: -0.25 + 10 / 8, and the goal's reward.
    assert losses["loss/skip"] == pytest.approx((2.5 + 0) / 2)
    assert losses["loss/value"] == pytest.approx((0.125 + 0.5) / 2)
    assert jax.jit(algorithm.policy.explore)(model.params, yard.obs(1), KEY, 0.0).moves.tolist() == [[DOWN] * 3]


def test_with_the_skip_as_an_input_one_network_gives_both_choices(yard):
    algorithm, model = blank(yard, "temporl", max_repeat=3, skip="input")
    model.params["first"]["extra"]["kernel"][:, :3] = np.eye(3)
    model.params["move_head"]["Dense_0"]["kernel"][:3] = [[0, 0, 1, 0], [0, 0, 2, 0], [9, 0, 0, 0]]

    assert model.params.keys() == {"first", "move_head"}
    assert jax.jit(algorithm.policy.explore)(model.params, yard.obs(1), KEY, 0.0).moves.tolist() == [[LEFT, LEFT, END]]
    assert jax.jit(algorithm.policy.skip_q)(model.params, yard.obs(2), *np.array([[UP, LEFT], [2, 1]])).tolist() == [
        9,
        2,
    ]


def two_plans(yard, **settings):
    """A positive latent decodes to three moves right, and a negative one to right and up. The critic counts rights."""
    algorithm, model = blank(yard, "gps", slots=3, vae={"latent": 1, "hidden": [2]}, **settings)
    decoder = model.params["decoder"]
    decoder["Dense_0"]["kernel"][:] = [[1, -1]]
    decoder["Dense_1"]["kernel"][:] = 100 * np.eye(5)[[[RIGHT, RIGHT, RIGHT], [RIGHT, UP, END]]].reshape(2, 15)
    for critic, worth in ((model.params["critic"], 1), (model.target_params["critic"], 4)):
        critic["FirstLayer_0"]["extra"]["kernel"][RIGHT::5, 0] = 1
        critic["Head_0"]["Dense_0"]["kernel"][0, [END, RIGHT, UP]] = 0.75 * worth, 0.25 * worth, 99
    return algorithm, model


def test_gps_builds_on_the_target_critics_value_of_the_target_actors_plan(yard):
    algorithm, model = two_plans(yard)
    model.params["actor"]["Head_0"]["Dense_0"]["bias"][:] = 1
    model.target_params["actor"]["Head_0"]["Dense_0"]["bias"][:] = -1

    assert jax.jit(algorithm.targets)(model, batch(yard, [0, 0]), KEY).tolist() == [-0.25 + 4 * 1 / 8, 1]


def test_of_several_heads_the_best_is_played_and_built_on_and_all_are_in_the_loss(yard):
    penalties = {"latent": 0.5, "similarity": 0.25, "length": 0.1, "length_bands": [[3, 3], [1, 1]]}
    actor = {"heads": 2, "head_temperature_first": 3.0, "head_temperature_last": 1.0, "head_temperature_steps": 100}
    algorithm, model = two_plans(yard, actor=actor, penalties=penalties)
    for params in (model.params, model.target_params):
        params["actor"]["Head_0"]["Dense_0"]["bias"][:] = -1
        params["actor"]["Head_1"]["Dense_0"]["bias"][:] = 1

    @jax.jit
    def results():
        plan = algorithm.policy.act(model.params, yard.obs(1), KEY, True, 0.0)
        targets = algorithm.targets(model, batch(yard, [0, 0]), KEY)
        return plan.moves, targets, algorithm.actor_loss(model.params, yard.obs(2), KEY, 50)

    moves, targets, loss = results()
    assert moves.tolist() == [[RIGHT] * 3]
    assert targets.tolist() == [-0.25 + 4 * 3 / 8, 1]
    # The values are 1 and 3 at a temperature of 2, and the plans are 1 too short and 2 too long.
    assert loss == pytest.approx(-(1 + 3 * np.e) / (1 + np.e) + 0.5 + 0.25 + 0.1 * (1 + 2) / 2)


def test_the_schedules_count_in_steps(yard):
    loop = yard.loop("dqn", steps=1000, learning_starts=100, update_every=4, exploration={"share": 0.5, "last": 0.2})
    steps = np.array([4, 8, 12, 96, 100, 252, 500, 900])

    @jax.jit
    def at(steps):
        rates = [
            loop.algorithm.polyak_update(0.0, 1.0, steps, TargetSettings(rate=0.5, every=every)) for every in (10, 2)
        ]
        return loop.epsilon(steps), *rates

    epsilon, seldom, often = at(steps)
    np.testing.assert_allclose(epsilon, [1, 1, 1, 1, 0.84, 0.5968, 0.2, 0.2], atol=1e-6)
    assert seldom.tolist() == [0, 0, 0.5, 0, 0.5, 0.5, 0.5, 0.5]
    assert set(often.tolist()) == {0.75}


def test_a_gradient_is_clipped_and_then_gets_its_share_of_the_weights(yard):
    import optax

    algorithm, weights = yard.loop("dqn", steps=160, clip_gradient=2.0).algorithm, np.float32([10, 10, 30])

    @jax.jit
    def halfway():
        return algorithm.apply_gradients(
            weights, np.float32([5, -5, -5]), optax.scale_by_adam().init(weights), 96, 1.0, 0.1
        )

    after, opt_state = halfway()
    np.testing.assert_allclose(opt_state.mu, [0.3, -0.1, 0.1], atol=1e-6)
    np.testing.assert_allclose(after, [9.5, 10.5, 29.5], atol=1e-4)


def test_a_local_view_gives_the_agents_code_again_when_the_goal_is_out_of_sight(yard):
    from playfield.agents.sequence_learners.model.networks import Trunk

    network = {"position_codes": 8, "position_base": 4.0}
    env = yard.loop("dqn", problem={"view": "LOCAL_VIEW", "view_radius": 1}, network=network).env
    obs = jax.device_get(env.reset([yard.start(1), yard.start(10)], [9, 9]).obs)

    assert (obs.agent.tolist(), obs.goal.tolist()) == ([4, 4], [9, 5])
    assert obs.grid[0, ..., 0].tolist() == [[1, 1, 1], [0, 0, 1], [0, 0, 0]]
    codes = jax.jit(Trunk(env.spec).apply)({}, Obs(None, obs.agent, obs.goal))
    one, two = ([*np.sin([place, place / 2]), *np.cos([place, place / 2])] for place in (1, 2))
    np.testing.assert_allclose(codes, [one * 4, one * 3 + two], atol=1e-6)


def test_the_bonus_falls_with_the_root_of_the_visits_and_is_earned_for_each_move(yard):
    loop = yard.loop("dqn", exploration={"bonus": 0.5})
    visits = np.zeros((12, 13), np.float32)
    visits[:2, 11] = 4

    rewards = jax.jit(loop.with_bonus)(batch(yard, [0, 0]), visits).reward

    assert rewards.tolist() == [-0.25 + 0.5 / 2 * (1 + 1 / 2 + 1 / 4), 1]


def test_goals_at_the_same_clipped_offset_share_an_index(yard):
    spec = yard.loop("dqn", network={"offset_radius": 1}).env.spec
    agents, goals = np.array([(0, 5), (6, 11), (0, 11), (5, 0), (3, 0), (3, 12)]).T

    assert jax.jit(spec.offset_index)(Obs(None, agents, goals)).tolist() == [8, 8, 8, 0, 3, 4]
