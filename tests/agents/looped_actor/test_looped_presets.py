"""The agent as a user meets it: its settings, its refusals and its presets."""

import json

import pytest

from harness import InputError
from harness.config import load_settings
from playfield.agents.looped_actor import LoopedActor
from support import Outcome, generated_levels, level_text

TINY = [
    "agent.device=cpu",
    "agent.network={width:8,heads:1,blocks:1,hidden:8}",
    "agent.halting.cap=3",
    "agent.ppo={steps:256,envs:8,rollout:16,epochs:1,minibatches:2,starts:32}",
    "controller={n_episodes:3,n_valid_episodes:2,max_moves:10,n_videos:0,workers:1}",
]
CUT = [
    "agent.device=cpu",
    "agent.ppo={steps:24,envs:2,rollout:4,minibatches:4,starts:8}",
    "controller={n_episodes:3,n_valid_episodes:2,max_moves:4,n_videos:0,workers:1}",
]


def run(lab, *overrides):
    outcome = Outcome(lab.json("run", *overrides)["run"])
    assert outcome.outcomes()
    assert set(outcome.outcomes()) <= {"solved", "unsolved"}
    assert lab.json("verify", outcome.path)["ok"]
    return outcome


def weights(outcome):
    from safetensors.numpy import load_file

    return load_file(outcome.task / "final/controller/weights.safetensors")


def depths(outcome):
    return {note["depth"] for row in outcome.rows() for _, note in row["notes"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("agent.network.heads=3", "multiple of heads"),
        ("agent.ppo.minibatches=7", "multiple of minibatches"),
        ("agent.ppo.shuffle=time agent.ppo.minibatches=128", r"rollout \(64\) must be a multiple"),
        ("agent.ppo.steps=100", "at least envs"),
        ("problem=llm_sokoban", "has neither"),
        ("problem=llm_sokoban agent.algorithm=ppo", "PPO needs a problem with a JAX form"),
        ("+controller.options.cpa=4", "cpa is not an option"),
        ("+controller.options.cap=0", "a whole number from 1 up"),
        ("+controller.options.threshold=-1", "a number from 0 up"),
        ("+controller.options.greedy=maybe", "true or false"),
        ("agent.arm=iso_flops +controller.options.cap=4", "does not halt"),
        ("+controller.options.search=true", "a number of nodes"),
        ("problem=maze problem.random_prob=0.1 +controller.options.search=9", "as if there were no noise"),
        ("problem=llm_sokoban agent.algorithm=imitation", "needs a solver's labels"),
        ("agent.algorithm=hierarchical", "learns from recorded play"),
        ("agent.goal_features=oracle", "is for learning from recorded play"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(overrides, words):
    def check():
        settings = load_settings(["agent=looped_actor", *overrides.split()])
        LoopedActor.check(settings.agent, settings)

    with pytest.raises(InputError, match=words):
        check()


@pytest.mark.parametrize(
    "name",
    [
        *("looped_actor_cpu", "looped_actor_cpu_boxoban", "rush_hour_cpu"),
        *("boxoban_cpu", "boxoban_cpu_hour", "boxoban_cpu_arms", "boxoban_cpu_ppo"),
    ],
)
def test_the_cpu_presets_pass_their_checks(name):
    settings = load_settings([f"experiment={name}"])
    LoopedActor.check(settings.agent, settings)
    assert (settings.agent.device, settings.controller.split) == ("cpu", "test")


@pytest.fixture
def official(lab):
    """Generated levels, laid out like the official ones."""
    levels = generated_levels(24)
    for number, split in enumerate(("test", "valid", "train")):
        lab.write(f"levels/unfiltered/{split}/000.txt", level_text(levels[8 * number : 8 * number + 8]))
    return f"problem.data={lab.folder / 'levels'}"


def test_the_published_preset_lists_boxoban_in_the_order_of_its_files(lab, official):
    source = lab.write("solution.py", "class C:\n    def act(self, obs):\n        return 0\nget_controller = C\n")
    result = lab.json("score", source, "experiment=looped_actor_boxoban", official, "controller.n_videos=0")
    assert [row["start"] for row in Outcome(result["run"]).rows()] == generated_levels(24)[:8]
    with pytest.raises(InputError, match="'small' has no published order"):
        load_settings(["problem.tasks=[small]", "problem.published_order=true"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("arm", ["looped", "iso_flops", "iso_param"])
@pytest.mark.parametrize("game", ["boxoban", "rush_hour"])
def test_a_published_preset_runs_with_its_batch_and_budget_cut(lab, official, shared_data, game, arm):
    # Rush Hour's published split needs the whole database, so a sample of it stands in.
    sample = ["problem.tasks=[file]", "problem.published_order=false"]
    data = [official] if game == "boxoban" else [f"problem.data={shared_data('rushhour/rush_18k.txt')}", *sample]
    outcome = run(lab, f"experiment=looped_actor_{game}", f"agent.arm={arm}", *data, *CUT)
    parameters = {"boxoban": 527_877, "rush_hour": 528_003}[game] + (arm == "iso_flops") * 15 * 525_696
    assert outcome.task_record["agent"]["parameters"] == parameters
    assert outcome.events("training")[-1]["step"] == 24
    options = json.loads((outcome.task / "final/controller/settings.json").read_text())["options"]
    assert options == {"greedy": True, "mask": False, "avoid_cycles": False, "search": 0}
    assert depths(outcome) <= {"looped": set(range(2, 17)), "iso_flops": {16}, "iso_param": {1}}[arm]


@pytest.mark.exhaustive
def test_two_devices_learn_what_one_does(lab):
    import numpy as np

    common = ["experiment=looped_actor_cpu_boxoban", *TINY, "agent.ppo.shuffle=time"]
    one, two = (weights(run(lab, *common, f"agent.devices={count}")) for count in (1, 2))
    untrained = weights(run(lab, *common, "agent.ppo.steps=0"))
    assert max(np.abs(one[name] - untrained[name]).max() for name in one if name.startswith("network")) > 1e-3
    for name in one:
        np.testing.assert_allclose(one[name], two[name], atol=1e-4)


@pytest.mark.exhaustive
def test_a_noisy_maze_trains_in_bfloat16_and_is_scored_again_at_another_depth(lab):
    maze = ["problem=maze", "problem.view=LOCAL_VIEW", "problem.random_prob=0.1"]
    outcome = run(lab, "agent=looped_actor", *maze, *TINY, "agent.network.dtype=bfloat16", "agent.ppo.readout=agent")
    assert depths(outcome) <= {2, 3}
    options = ["+controller.options.cap=5", "+controller.options.threshold=0"]
    again = lab.json("score", outcome.task / "final/controller", *maze, TINY[-1], *options)
    assert depths(Outcome(again["run"])) == {5}
