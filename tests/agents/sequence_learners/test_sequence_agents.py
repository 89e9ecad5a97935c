"""The learners as a user meets them: their presets, their refusals and whole runs."""

import json
import signal

import pytest
import yaml

from harness import InputError, plugins
from harness.config import load_settings
from support import ROOT, Outcome, wait_until

NAMES = ("dqn", "dar", "temporl", "gps")
SCORING = "controller={n_episodes:8,n_valid_episodes:2,n_videos:0,workers:1}"
TINY = [
    "agent={steps:1280,steps_per_call:320,learning_starts:100,batch_size:8,train_starts:20,valid_starts:5}",
    SCORING,
]
QUICK = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def checked(*overrides):
    settings = load_settings(overrides)
    plugins.load("agent", settings.agent.name).check(settings.agent, settings)
    return settings


def run(lab, *overrides):
    pytest.importorskip("flax")
    outcome = Outcome(lab.json("run", *overrides, **QUICK)["run"])
    assert outcome.outcomes()
    assert set(outcome.outcomes()) <= {"solved", "unsolved"}
    return outcome


def weights(outcome):
    return (outcome.task / "final/controller/weights.safetensors").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("agent=dqn problem=rush_hour problem.tasks=[generated]", "needs a grid with four moves"),
        ("agent.envs=24", "must divide the other"),
        ("agent.steps=5", "at least 32"),
        ("agent.replay_size=100", "at least 352"),
        ("agent.actor.every=24", "multiple of update_every"),
        ("agent.penalties.length_bands=[[1,2],[2,4]]", "one for each of actor.heads"),
        ("agent.decoder.start=random", "needs decoder.train=true"),
        ("agent.decoder.file=absent.safetensors", "is not a file"),
        ("agent=dar agent.repeats=[0]", "agent.repeats"),
        ("+controller.options.gredy=false", "gredy is not an option"),
        ("+controller.options.epsilon=2", "a number from 0 to 1"),
        ("agent.play.stop_at_revisit=true problem.view=LOCAL_VIEW", "must know where the agent is"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(overrides, words):
    with pytest.raises(InputError, match=words):
        checked("experiment=gps_cpu", *overrides.split())


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["mazes_rooms", "mazes_release"])
def test_all_five_have_the_same_inputs_budget_and_play(preset):
    agents = [checked(f"experiment={preset}", f"agent={name}").agent for name in (*NAMES, "gps_e2e")]
    terms = {"steps", "envs", "train_starts", "valid_starts", "update_every", "batch_size", "network", "discounting"}

    assert [agent.name for agent in agents] == [*NAMES, "gps"]
    assert (
        len(
            {
                agent.model_dump_json(include=terms | {"validation", "play", "evaluate", "exploration"})
                for agent in agents
            }
        )
        == 1
    )
    assert [agent.decoder.train for agent in agents[3:]] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_has_a_published_preset_and_the_same_sweep_on_valid(name):
    published, sweep = checked(f"experiment={name}_published"), checked(f"experiment={name}_sweep")
    own, other = (yaml.safe_load((ROOT / f"conf/experiment/{one}_sweep.yaml").read_text()) for one in (name, "dqn"))

    assert (published.agent.name, published.agent.network.channels) == (name, [16, 32, 64])
    assert (sweep.agent.name, sweep.controller.split, sweep.problem.tasks) == (name, "valid", ["16x16_rooms_v1"])
    assert own["hydra"] == other["hydra"]


def test_validation_starts_are_distinct_from_training_starts_and_a_short_pool_is_shared_out(yard):
    from playfield.agents.sequence_learners.learner import draw_starts

    for sizes, expected in (((5, 3), (5, 3)), ((80, 20), (8, 2)), ((80, 0), (10, 0))):
        job = yard.job("dqn", train_starts=sizes[0], valid_starts=sizes[1])
        training, validation = draw_starts(job)
        assert (len(training), len(validation)) == expected
        assert len({str(start) for start in training + validation}) == sum(expected)
        assert bool(job.notes) == (sizes != expected)


def test_the_aid_at_test_time_stops_a_plan_before_a_visited_cell(yard):
    import numpy as np

    from playfield.agents.sequence_learners.model.controller import cut_at_revisit

    walls, visited = np.array([[0, 0, 1], [0, 0, 0]]), set()
    assert cut_at_revisit([0, 3, 3, 1, 2, 0, 1], (0, 0), walls, visited) == [0, 3, 3, 1, 2]
    assert visited == {(0, 0), (0, 1), (1, 1), (1, 0)}
    assert cut_at_revisit([3, 3], (1, 0), walls, visited) == [3]


@pytest.mark.slow
def test_a_learner_learns_and_its_controllers_plans_count_as_decisions(lab):
    small = "agent={steps:32000,batch_size:64,repeats:[1,2],network:{dense:[64,64]},validation:{every:16000}}"
    outcome = run(lab, "experiment=mazes_8x8", "agent=dar", small, SCORING, "controller.n_episodes=40")
    summary, saved = outcome.summary(), json.loads((outcome.task / "final/controller/settings.json").read_text())
    points = [(event["step"], event["values"]) for event in outcome.events("training")]
    validations = {step: values["validation/return"] for step, values in points if "validation/return" in values}

    assert summary["solve_rate"] >= 0.75, "random moves solve 0.41"
    assert summary["decisions"] < summary["steps"]
    assert validations.keys() == {16000, 32000}
    assert saved["step"] in validations
    assert outcome.task_record["agent"]["train_starts"] == 2000


@pytest.mark.slow
def test_a_time_limit_shortens_the_schedules_and_visits_are_counted(yard):
    sizes = {"steps": 3200, "steps_per_call": 32, "learning_starts": 0, "train_starts": 8, "valid_starts": 0}
    learner, seconds_left = yard.learner("dqn", **sizes, exploration={"bonus": 0.1}), iter(range(8, 0, -1))
    learner.job.seconds_to_train, number = lambda: next(seconds_left), 0
    while number < learner.updates:
        learner.update(number)
        number += 1

    assert number == 8
    assert learner.state["collector"].step > 0.8 * 3200
    assert learner.state["collector"].visits.sum() == 8 * 32


@pytest.mark.exhaustive
def test_the_best_validation_is_exported_even_if_a_worse_one_follows(yard, tmp_path):
    import jax
    from safetensors.numpy import load_file

    from playfield.agents.sequence_learners.loop import EpisodeStats

    sizes = {"steps": 128, "steps_per_call": 32, "learning_starts": 0, "train_starts": 8, "valid_starts": 2}
    learner = yard.learner("dqn", **sizes, validation={"every": 32})
    scores, biases = iter([(1, 9), (2, 1), (2, 3), (2, 2)]), []
    learner._validate = lambda *_: EpisodeStats(1, 1, 4, *next(scores))
    for number in range(4):
        learner.update(number)
        biases.append(jax.device_get(learner.state["train_state"].params["Head_0"]["Dense_0"]["bias"]).tolist())
    learner.export(tmp_path)

    assert json.loads((tmp_path / "settings.json").read_text())["step"] == 96
    assert load_file(tmp_path / "weights.safetensors")["Head_0/Dense_0/bias"].tolist() == biases[2] != biases[3]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "overrides",
    [
        "agent=dqn agent.devices=2 agent.update_every=64 problem=boxoban problem.tasks=[generated] controller.max_moves=9",
        "agent=temporl agent.skip=input agent.network.position_codes=0 problem.random_prob=0.2",
        "agent=temporl agent.skip=separate problem.view=LOCAL_VIEW problem.slippery=true agent.valid_starts=0",
        "agent=gps_e2e agent.decoder={start:random,sampling:argmax} agent.critic.encoding=integers agent.actor.heads=3 agent.penalties.similarity=0.1 problem.view=LOCAL_VIEW problem.sticky_prob=0.2 problem.random_prob=0.1 problem.slippery=true",
        "agent=gps agent.vae.batches=9 agent.critic.encoding=softmax agent.decoder.end_token=published agent.penalties.empty=1.0 problem.tasks=[unseen_16x16_corridors]",
    ],
)
def test_the_variants_train_and_play(lab, overrides):
    outcome = run(lab, "experiment=mazes_8x8", *TINY, *overrides.split())

    assert any("loss/value" in event["values"] for event in outcome.events("training"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["dqn", "gps"])
def test_a_published_preset_runs_with_its_budget_cut(lab, name):
    cut = ["agent={device:cpu,steps:40,learning_starts:20,batch_size:4,valid_starts:2}", SCORING]
    outcome = run(lab, f"experiment={name}_published", *cut, *["agent.vae.batches=9"] * (name == "gps"))
    trunk, features = 3 * 4 * 16 + 16 + 16 * 4 * 32 + 32 + 32 * 4 * 64 + 64, 5 * 5 * 64
    stack = 512 + 513 * 128 + 129 * 32
    gps = 2 * (trunk + stack) + (2 * features + 256 + 50) * 512 + 33 * (16 + 1) + 2466
    dqn = trunk + (features + 1) * 512 + 513 * 32 + 33 * 4

    assert outcome.task_record["agent"]["parameters"] == {"dqn": dqn, "gps": gps}[name]


@pytest.mark.exhaustive
def test_an_interrupted_run_ends_with_the_same_weights(lab):
    overrides = ["experiment=mazes_8x8", "agent=dar", *TINY, "agent={steps:96000,network:{dense:[8]}}"]
    whole = run(lab, *overrides)
    with lab.start("run", *overrides, "experiment_name=cut", **QUICK) as process:
        wait_until(lambda: list(lab.folder.glob("experiments/cut/latest/*/agent/checkpoints/[0-9]*")), 600)
        process.send_signal(signal.SIGINT)
        process.communicate()
    cut = Outcome((lab.folder / "experiments/cut/latest").resolve())
    assert cut.task_record["agent"]["steps"] < 96000

    lab.cli("resume", cut.path, **QUICK)

    assert weights(cut) == weights(whole)
