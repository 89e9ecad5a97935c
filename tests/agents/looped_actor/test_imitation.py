"""Imitation: its convolution, its loss, its slots, the search, and whole runs."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from harness import InputError
from support import Outcome

jax = pytest.importorskip("jax")
pytest.importorskip("flax")

from playfield.agents.looped_actor.building import check_fit, initial_weights, make_cell_network, make_symmetry
from playfield.agents.looped_actor.imitation import Batch, Imitation, LabelStream, imitation_loss
from playfield.agents.looped_actor.model.cells import CellOutputs
from playfield.agents.looped_actor.model.core import cross_conv
from playfield.agents.looped_actor.model.search import levin_tree_search
from playfield.agents.looped_actor.settings import ImitationSettings, LoopedActorSettings
from playfield.problems.boxoban import planes
from playfield.problems.boxoban.batched import BatchedSokoban

LEVEL = ["#######", "#@    #", "# $ $ #", "#  .. #", "#######"]
SMALL = [
    "experiment=boxoban_cpu",
    "problem.tasks=[small]",
    "agent.network.width=24",
    "agent.halting.cap=6",
    "agent.imitation={updates:600,batch_size:8,loops:6,starts:256}",
    "controller={n_episodes:60,n_valid_episodes:2,n_videos:0}",
    "limits.max_seconds_per_task=null",
]


def test_the_convolution_and_its_gradients_are_those_of_a_3x3_kernel_without_corners():
    x, kernel = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((2, 3, 4, 6), (30, 6)))

    def plain(x, kernel):
        square = jax.numpy.zeros((3, 3, 6, 6)).at[[1, 0, 2, 1, 1], [1, 1, 1, 0, 2]].set(kernel.reshape(5, 6, 6))
        return jax.lax.conv_general_dilated(x, square, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda *inputs, f=f: jax.numpy.sin(f(*inputs)).sum(), (0, 1)))(x, kernel)
        for f in (cross_conv, plain)
    )
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["looped", "iso_flops"])
def test_a_turned_frame_gets_the_turned_answer_also_after_an_update(arm):
    network = {"core": "conv", "width": 12}
    settings = LoopedActorSettings(name="looped_actor", arm=arm, network=network, halting={"cap": 3})
    parts = settings, BatchedSokoban(), (6, 6, 4)
    network, symmetry, rng = make_cell_network(*parts), make_symmetry(*parts), np.random.default_rng(0)
    optimiser, obs = Imitation(settings.imitation, network).optimiser(), rng.random((6, 6, 4)) < 0.4

    @jax.jit
    def logits(is_tied):
        params = network.init(jax.random.key(0), 4)
        grads = jax.tree.map(lambda x: rng.standard_normal(x.shape, np.float32), params)
        tied = symmetry.tie(params), symmetry.average(grads)
        params, grads = jax.tree.map(lambda *both: jax.numpy.where(is_tied, *both), tied, (params, grads))
        params = jax.tree.map(jax.numpy.add, params, optimiser.update(grads, optimiser.init(params), params)[0])
        return network.all_places(params, jax.numpy.stack([obs, obs[::-1], obs.swapaxes(0, 1)]))[0].logits.reshape(
            3, 4, 4, 4
        )

    for is_tied in (True, False):
        plain, flipped, transposed = np.asarray(logits(is_tied))
        assert np.allclose(flipped[::-1][..., [1, 0, 2, 3]], plain, atol=1e-4) == is_tied
        assert np.allclose(transposed.swapaxes(0, 1)[..., [2, 3, 0, 1]], plain, atol=1e-4) == is_tied


@pytest.mark.slow
def test_a_transposed_rush_hour_board_with_its_exit_below_gets_the_transposed_answer():
    from playfield.problems.rush_hour.batched import BatchedRushHour

    rules = BatchedRushHour(6, shaping=False)
    settings = LoopedActorSettings(name="looped_actor", network={"core": "conv", "width": 12}, halting={"cap": 3})
    network, symmetry = make_cell_network(settings, rules, (6, 6, 16)), make_symmetry(settings, rules, (6, 6, 16))

    @jax.jit
    def logits(frame):
        obs, transposed = (rules.planes.directed_planes(one) for one in (frame, frame.T))
        transposed = transposed.at[..., 4:8].set(transposed[..., [6, 7, 4, 5]])
        params = symmetry.tie(network.init(jax.random.key(0), 16))
        return network.all_places(params, jax.numpy.stack([obs, transposed]))[0].logits.reshape(2, 6, 6, 2)

    plain, transposed = np.asarray(logits(rules.stack([{"board": "BBBoooooCoooAACoooooDoooooDooxooDooo"}])[0]))
    np.testing.assert_allclose(transposed.swapaxes(0, 1), plain, atol=1e-5)
    assert not np.allclose(transposed, plain, atol=1e-3)


@pytest.mark.slow
def test_an_easier_level_keeps_one_loose_box_and_each_other_at_the_rate_of_its_difficulty():
    rules = BatchedSokoban()
    levels = rules.stack([["########", "#@$$$ *#", "#  ... #", "########"]] * 2000)
    simplified = jax.jit(jax.vmap(rules.simplified, in_axes=(0, None, 0)))
    for difficulty in (0.0, 0.3, 1.0):
        easier = jax.device_get(simplified(levels, difficulty, jax.random.split(jax.random.key(0), 2000)))
        is_removed = easier.cells != np.asarray(levels.cells)
        assert (easier.loose == (easier.cells == planes.BOX).sum((1, 2))).all()
        assert (easier.loose == 3 - is_removed.sum((1, 2))).all()
        assert easier.loose.min() >= 1
        np.testing.assert_allclose(is_removed.mean(0)[1, 2:5], 2 / 3 * (1 - difficulty), atol=0.04)


def test_the_loss_sums_the_optimal_actions_and_ignores_places_without_a_label():
    logits = np.log([[[0.5, 0.25, 0.25], [0.9, 0.05, 0.05], [0.9, 0.05, 0.05]]])
    outputs = CellOutputs(logits, None, np.array([[np.log(4) + 0.5, 9, 9]]), np.float32([[0, 0, 99]]))
    batch = Batch(None, np.array([[4, -1, 0]]), np.array([[[1, 1, 0], [0, 0, 0], [0, 0, 0]]], bool), None)

    loss, metrics = jax.jit(lambda: imitation_loss(ImitationSettings(), outputs, batch))()

    assert loss == pytest.approx(-np.log(0.75) + 0.3 * 0.125 + 0.3 * np.log(2), rel=1e-5)
    assert metrics["accuracy"] == 1


def test_the_search_keeps_to_its_nodes_and_needs_fewer_under_a_better_policy():
    root = np.array(BatchedSokoban().stack([LEVEL]).cells[0])
    uniform = np.zeros(4, np.float32)
    plan, n_nodes = levin_tree_search(root, lambda _: uniform, planes.successors, 10_000)
    assert levin_tree_search(root, lambda _: uniform, planes.successors, n_nodes - 1) == (None, n_nodes - 1)

    frame, advice = root, {}
    for action in plan:
        advice[frame.tobytes()] = 9 * np.eye(4)[action]
        _, frame, is_solved = next(one for one in planes.successors(frame) if one[0] == [action])
    assert is_solved
    advised = levin_tree_search(root, lambda one: advice.get(one.tobytes(), uniform), planes.successors, 10_000)
    assert advised == (plan, len(plan))
    assert n_nodes > 5 * len(plan)


def test_weights_to_start_from_must_exist_be_whole_and_fit(tmp_path):
    def shapes(width):
        settings = LoopedActorSettings(name="looped_actor", network={"core": "conv", "width": width})
        network = make_cell_network(settings, BatchedSokoban(), (5, 5, 4))
        return jax.tree.map(lambda x: np.zeros(x.shape), jax.eval_shape(lambda: network.init(jax.random.key(0), 4)))

    with pytest.raises(InputError, match=r"another network: core/first is \(40, 8\) there, and \(80, 16\) here"):
        check_fit({"network": shapes(8)}, shapes(16), None)

    settings, problem = SimpleNamespace(init_from=tmp_path), SimpleNamespace(task="small")
    job = SimpleNamespace(settings=settings, problem=problem, folder=tmp_path / "agent")
    with pytest.raises(InputError, match="has no weights for the task 'small'"):
        initial_weights(job)
    (tmp_path / "weights.safetensors").write_text("cut short")
    with pytest.raises(InputError, match="are damaged"):
        initial_weights(job)


def test_untied_weights_are_refused_for_a_tied_network():
    parts = LoopedActorSettings(name="looped_actor", network={"core": "conv", "width": 16}), BatchedSokoban(), (5, 5, 4)
    untied, symmetry = make_cell_network(*parts).init(jax.random.key(0), 4), make_symmetry(*parts)
    tied = symmetry.tie(untied)

    assert check_fit({"network": tied}, untied, symmetry) is tied
    with pytest.raises(InputError, match="not tied"):
        check_fit({"network": untied}, tied, symmetry)


@pytest.mark.parametrize(
    ("starts", "seconds_left", "goes_on"), [([LEVEL], None, True), ([LEVEL], 9, True), (None, 9, False), ([LEVEL], 0, False)]
)  # fmt: skip
def test_a_draw_that_is_late_or_has_no_time_is_not_waited_for(starts, seconds_left, goes_on):
    job = SimpleNamespace(settings=LoopedActorSettings(name="looped_actor"), note=print)
    job.poll_training_starts, job.seconds_to_train = lambda *_: starts, lambda: seconds_left
    assert LabelStream(job, (5, 7)).can_go_on_to(1) == goes_on


def scored(lab, *arguments):
    outcome = Outcome(lab.json(*arguments)["run"])
    assert set(outcome.outcomes()) <= {"solved", "unsolved"}
    assert outcome.summary()["solver_labels"]
    return outcome


@pytest.mark.slow
def test_imitation_learns_and_its_score_is_marked_and_a_search_adds_to_it(lab):
    greedy = scored(lab, "run", *SMALL)
    assert lab.json("verify", greedy.path)["ok"]
    assert greedy.summary()["outcomes"]["solved"] >= 20

    searched = scored(lab, "score", greedy.task / "final/controller", *SMALL, "+controller.options.search=300")
    assert searched.summary()["outcomes"]["solved"] >= max(55, greedy.summary()["outcomes"]["solved"] + 1)
    assert all(1 <= row["notes"][0][1]["nodes"] <= 300 for row in searched.rows())


@pytest.mark.exhaustive
@pytest.mark.parametrize("core", ["conv", "transformer"])
def test_ppo_starts_from_the_weights_of_imitation_and_inherits_its_mark(lab, core):
    common = [*SMALL, f"agent.network={{core:{core},blocks:1,hidden:16}}", "controller.n_episodes=20"]
    first = scored(lab, "run", *common, "agent.imitation.updates=100")
    ppo = "agent.ppo={steps:128,envs:8,rollout:8,minibatches:2,starts:32,mask:false,learning_rate:1e-12}"
    second = scored(lab, "run", *common, "agent.algorithm=ppo", ppo, f"agent.init_from={first.path.parent / 'latest'}")

    assert [row["actions"] for row in second.rows()] == [row["actions"] for row in first.rows()]
    (origin,) = json.loads((second.path / "run.json").read_text())["origins"]
    assert origin["place"] == str(first.path)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("overrides", "depths"),
    [
        ("problem=rush_hour problem.tasks=[generated] problem.max_moves=3 agent.arm=iso_flops", {6}),
        ("problem=maze problem.tasks=[8x8_empty] agent.arm=iso_param", {1}),
    ],
)
def test_the_other_arms_learn_the_other_problems(lab, overrides, depths):
    outcome = scored(lab, "run", *SMALL, *overrides.split())

    assert {note["depth"] for row in outcome.rows() for _, note in row["notes"]} == depths
    assert outcome.summary()["outcomes"]["solved"] >= 20
