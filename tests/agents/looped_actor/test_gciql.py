"""GCIQL: its batches, its losses, its networks, and that it finds a known optimum."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("flax")

from harness import InputError
from playfield.agents.looped_actor.building import make_trunk
from playfield.agents.looped_actor.gciql import Batch, Gciql, make_dataset, sample_batch
from playfield.agents.looped_actor.model.goals import GoalActor
from playfield.agents.looped_actor.offline import obs_statistics
from playfield.agents.looped_actor.settings import GciqlSettings, LoopedActorSettings
from playfield.agents.training.jax_learner import load_checkpoint, save_checkpoint
from support import Outcome

TINY = [
    "agent=looped_actor",
    "agent.device=cpu",
    # With one head, some seeds learn to steer along one axis only.
    *(f"agent.network.{setting}" for setting in ("width=16", "heads=2", "blocks=1", "hidden=32")),
    "agent.halting.cap=3",
    "agent.gciql.hidden=[48,48]",
    "agent.gciql.batch_size=128",
]


def test_goals_follow_the_published_mixture_and_stay_in_their_episode():
    lengths = [2, 3000, 5000]
    rows = np.arange(sum(lengths), dtype=np.float32)[:, None]
    lasts = np.cumsum(lengths) - 1
    play = {"observations": rows, "actions": -rows, "terminals": np.isin(rows[:, 0], lasts)}
    dataset = jax.device_put(make_dataset(play, obs_statistics(rows, standardise=False)))

    batch = jax.jit(lambda key: sample_batch(dataset, key, GciqlSettings(batch_size=100_000)))(jax.random.key(0))

    at, actions, after, value_goals, actor_goals, reached = (np.asarray(part).ravel() for part in batch)
    ends = lasts[np.searchsorted(lasts, at)]
    assert 0 in at
    assert not np.isin(at, lasts).any()
    assert (after == at + 1).all()
    assert (actions == -at).all()
    assert ((at < actor_goals) & (actor_goals <= ends)).all()
    assert np.mean((actor_goals - at) / (ends - at)) == pytest.approx(0.5, abs=0.01)
    assert (reached == (value_goals == at)).all()
    assert reached.mean() == pytest.approx(0.2, abs=0.01)
    # Far from the end: half are geometric, of which 1 - 0.99^100 lie within 100 steps; and a few random ones do.
    offsets = (value_goals - at)[ends - at > 100]
    assert np.mean((offsets >= 1) & (offsets <= 100)) == pytest.approx(0.5 * 0.634 + 0.3 / 80, abs=0.01)
    assert np.mean(value_goals[(at > 1) & (ends == 3001)] > 3001) == pytest.approx(0.3 * 5 / 8, abs=0.01)


class Linear(Gciql):
    """V = w·goal and Q = w·action, so that the losses can be worked by hand."""

    mlp = SimpleNamespace(apply=lambda weights, *inputs: weights * inputs[-1][:, 0])


def test_the_losses_and_their_gradients_match_a_hand_worked_case():
    objective = Linear(GciqlSettings(alpha=2.0), lambda means, states, goals: (means, np.array([2, 5])))
    params = {"value": 2.0, "critics": [3.0, 4.0], "actor": np.array([[0.5], [-2.0]])}
    blank, actions, goals = np.zeros((2, 1)), np.array([[1.0], [-1.0]]), np.array([[0.25], [1.0]])
    batch = Batch(blank, actions, blank, goals, blank, at_goal=np.array([True, False]))

    grads, values = jax.grad(objective.loss, has_aux=True)(params, [1.0, 5.0], batch, lambda number: number)

    # V = (0.5, 2), and the lesser target is (1, -5): gaps of 0.5 and -7.
    assert values["loss/value"] == pytest.approx((0.9 * 0.25 + 0.1 * 49) / 2)
    assert grads["value"] == pytest.approx(-0.9 * 0.5 * 0.25 + 0.1 * 7)
    # The returns are 0 and -1 + 0.99 * 2.
    assert values["loss/critic"] == pytest.approx((9 + 16 + 3.98**2 + 4.98**2) / 2)
    assert grads["critics"] == pytest.approx([3 + 3.98, 4 + 4.98])
    # At the clipped means the lesser critic gives 1.5 and -4. The second mean is clipped, so only cloning moves it.
    assert values["loss/actor"] == pytest.approx(1.25 / 2.75 + 2 * (0.125 + 0.5) / 2)
    assert grads["actor"].ravel().tolist() == pytest.approx([-1.5 / 2.75 - 0.5, -1.0])
    assert values["depth"] == 3.5


@pytest.mark.parametrize(("size", "paired", "tokens"), [(37, False, 75), (46, False, 93), (55, True, 56)])
def test_the_published_actors_have_their_tokens_and_parameters(size, paired, tokens):
    actor = GoalActor(make_trunk(LoopedActorSettings(name="looped_actor")), paired, size, 5)
    params = jax.eval_shape(actor.init, jax.random.key(0))
    count = {name: sum(leaf.size for leaf in jax.tree.leaves(part)) for name, part in params.items()}

    assert jax.eval_shape(actor.tokenize, params["tokenizer"], *np.zeros((2, 3, size))).shape == (3, tokens, 128)
    # A map with its bias, the positions and the readout; and for scalars, two roles.
    assert count == {"trunk": 524_544, "head": 645, "tokenizer": 128 * (size + (4 if paired else 5))}


@pytest.mark.parametrize(("paired", "moved"), [(False, [5]), (True, [2])])
def test_a_number_of_the_goal_reaches_its_own_token_alone(paired, moved):
    actor = GoalActor(make_trunk(LoopedActorSettings(name="looped_actor")), paired, 3, 1)
    shapes, rng = jax.eval_shape(actor.init, jax.random.key(0))["tokenizer"], np.random.default_rng(0)
    tokenizer, zeros = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes), np.zeros((1, 3))

    plain, changed = (np.asarray(actor.tokenize(tokenizer, zeros, goal))[0] for goal in (zeros, np.eye(3)[1:2]))

    assert np.flatnonzero((plain != changed).any(-1)).tolist() == moved
    assert len(np.unique(plain, axis=0)) == len(plain)


def test_any_state_survives_a_checkpoint_and_another_models_is_refused(tmp_path):
    def state(n):
        matrix = np.arange(6.0).reshape(2, 3).T * n
        return {"key": jax.random.key(n), "half": jax.numpy.full(2, n / 3, "bfloat16"), "parts": (matrix, n, None)}

    save_checkpoint(tmp_path / "state", state(7))
    loaded = load_checkpoint(tmp_path / "state", like=state(0))

    assert jax.tree.all(jax.tree.map(lambda a, b: type(a) is type(b) and np.all(a == b), loaded, state(7)))
    assert loaded["half"].dtype == "bfloat16"
    with pytest.raises(InputError, match="does not fit this model at 'half'"):
        load_checkpoint(tmp_path / "state", like=state(0) | {"half": np.zeros(3)})


@pytest.mark.exhaustive
def test_it_finds_the_shortest_paths_from_a_random_walk(bench):
    learning = ["updates=1000", "learning_rate=0.003", "discount=0.9", "alpha=0.03", "target_rate=0.05"]
    run = bench.run(*TINY, *(f"agent.gciql.{setting}" for setting in learning), "controller.n_episodes=60")

    summary = run.summary()
    assert (summary["solved"] >= 57, summary["method"]) == (True, "act_batch"), summary
    assert summary["optimality"]["ratio"] < 1.1
    assert {note["depth"] for row in run.rows() for _, note in row["notes"]} <= {2, 3}
    controller = run.task / "final/controller"
    assert {path.suffix for path in controller.rglob("*.*")} == {".py", ".json", ".safetensors"}

    options = ["+controller.options.cap=5", "+controller.options.threshold=0", "+controller.options.greedy=false"]
    scoring = bench.cli("score", controller, "problem=plane", "controller.n_episodes=8", *options, "--json")
    rows = Outcome(json.loads(scoring.stdout)["run"]).rows()
    assert {note["depth"] for row in rows for _, note in row["notes"]} == {5}
    assert sum(row["steps"] for row in rows) > sum(row["steps"] for row in run.rows()[:8])
