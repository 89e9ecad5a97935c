"""Training in this process, on a very small model."""

import json
from contextlib import suppress
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from harness import InputError
from language_models.conftest import GRPO, lessons_of, problem_and_splits

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from agents.language_models.agent import Sft  # noqa: E402
from agents.language_models.core import course as course_module  # noqa: E402
from agents.language_models.core import models, updates  # noqa: E402
from agents.language_models.core.chat import Chat, Example, examples_of  # noqa: E402
from agents.language_models.core.rollouts import roll_out  # noqa: E402

pytestmark = pytest.mark.slow
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def finish(course):
    values = []
    while course.updates_left():
        values.append(course.update())
    return values


def weights(course):
    return torch.cat([weight.flatten() for weight in course.crew.student.model.parameters()]).detach()


def stages(course):
    return [event["name"] for event in course.host.events if event["type"] == "stage"]


@pytest.fixture
def varied_returns(monkeypatch):
    """An untrained model fails alike in every episode, so its return is made to depend on what it sampled."""

    def play(*arguments):
        for rollout in (rollouts := roll_out(*arguments)):
            rollout.total = sum(rollout.turns[0][1]) % 7
        return rollouts

    monkeypatch.setattr(updates, "roll_out", play)


def trained_texts(tokenizer, turns):
    chat = Chat(tokenizer)
    pairs = [(chat.prompt(t["messages"], t["prefill"]), chat.reply_ids(t["reply"], t["prefill"])) for t in turns]
    return [
        (tokenizer.decode(each.ids), tokenizer.decode([i for i, on in zip(each.ids, each.trained, strict=True) if on]))
        for each in examples_of(pairs)
    ]


def test_the_loss_mask_covers_just_the_taught_replies_under_a_real_template(tmp_path):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    except OSError:
        pytest.skip(f"{SMOL} cannot be downloaded")
    dialogues = lessons_of(tmp_path / "boards").demonstrations([("hard", n) for n in range(30)], [True] * 30)
    turns = next(turns for turns in dialogues if len(turns) == 2 and len(turns[0]["messages"]) == 4)

    ((whole, trained),) = trained_texts(tokenizer, turns)

    messages = [*turns[1]["messages"], {"role": "assistant", "content": turns[1]["reply"]}]
    assert whole + "\n" == tokenizer.apply_chat_template(messages, tokenize=False)
    assert trained == "".join(turn["reply"].removeprefix("<think>") + "<|im_end|>" for turn in turns)


def test_a_template_that_refuses_a_system_message_gets_it_from_the_user(make_course):
    tokenizer = make_course().crew.student._tokenizer
    tokenizer.chat_template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tokenizer.chat_template
    )
    messages = [{"role": "system", "content": "Rules"}, {"role": "user", "content": "é √"}]

    assert trained_texts(tokenizer, [{"messages": messages, "prefill": "<a>", "reply": "<a>Up"}]) == [
        ("Rules\n\né √<|end|><a>Up<|end|>", "Up<|end|>")
    ]


def test_a_reply_is_trained_as_it_was_sampled_even_if_the_history_was_cleaned():
    turns = [([1], [2, 3]), ([1, 2, 3, 4], [5]), ([1, 2, 3, 4, 9, 6], [7])]

    assert examples_of(turns, 0.5) == [
        Example([1, 2, 3, 4, 5], [False, True, True, False, True], 0.5),
        Example([1, 2, 3, 4, 9, 6, 7], [False] * 6 + [True], 0.5),
    ]


def some_examples():
    rng = Random(0)
    lengths = [rng.randint(4, 12) for _ in range(6)]
    return [Example(rng.choices(range(200), k=n), [False] * 2 + [True] * (n - 2), rng.gauss(0, 1)) for n in lengths]


@pytest.mark.parametrize(
    "override", ["agent.micro_batch=1", "agent.micro_batch=4", "agent.gradient_checkpointing=true"]
)
def test_the_sft_loss_is_the_mean_over_trained_tokens_however_it_is_batched(make_course, override):
    crew, examples = make_course(override).crew, some_examples()
    ids = torch.tensor([each.ids + [0] * (12 - len(each.ids)) for each in examples])
    mask = torch.tensor([each.trained + [False] * (12 - len(each.ids)) for each in examples])
    loss = crew.student.model(ids, labels=ids.masked_fill(~mask, -100)).loss
    norm = torch.cat([part.flatten() for part in torch.autograd.grad(loss, [*crew.student.model.parameters()])]).norm()

    crew.tell_all("begin", None)
    values = crew.step(examples, 0.1)

    assert (values["loss"], values["gradient_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)


def test_a_grpo_step_makes_the_better_episode_likelier_and_the_worse_one_less_so(make_course):
    course = make_course(*GRPO, "agent.grpo.entropy=0.0")
    crew, examples = course.crew, [Example([1, 2, 3], [False, True, True], 1.0), Example([1, 4], [False, True], -1.0)]
    crew.tell_all("begin", course._grpo.model_dump())
    before = crew.log_probs(examples)

    assert crew.step(examples, 0.001)["loss"] == pytest.approx((-1 - 1 + 1) / 3)
    after = crew.log_probs(examples)
    assert sum(after[0]) > sum(before[0])
    assert sum(after[1]) < sum(before[1])


def test_a_padded_batch_samples_what_each_prompt_would_alone(make_course):
    crew, prompts = make_course().crew, [[5, 6, 7, 8, 9], [10], [11, 12], [0] * 5000]

    together = crew.sample(prompts, 0, 0)
    assert together == [crew.sample([prompt], 0, 0)[0] for prompt in prompts]
    assert [len(reply) for reply in together] == [8, 8, 8, 0]
    assert len({token for reply in crew.sample([[5]] * 200, 1.0, 0) for token in reply[:1]}) > 50  # No top-k.


def test_running_out_of_memory_halves_the_micro_batch_and_changes_nothing_else(make_course):
    calm, tight = (make_course("agent.sft.updates=2", folder=name) for name in ("calm", "tight"))

    def allocate(module, arguments, keywords):
        if module.training and len(arguments[0]) > 1:
            torch.empty(1 << 50)

    tight.crew.student.model.register_forward_pre_hook(allocate, with_kwargs=True)
    losses = [[values.get("sft/loss") for values in finish(course)] for course in (calm, tight)]

    assert losses[1][:2] == pytest.approx(losses[0][:2], rel=1e-5)
    assert [note for note in tight.host.notes if "memory" in note][-1] == "out of memory: the micro-batch is now 1"


@pytest.mark.parametrize("stop_after", [1, 3, 5])
def test_a_restored_course_ends_with_the_same_weights(make_course, tmp_path, varied_returns, stop_after):
    plan = [*GRPO, "agent.sft.updates=3", "agent.sft.optimiser=muon", "agent.grpo.updates=3", "agent.grpo.kl=0.1"]
    plan += ["agent.grpo.minibatches=2", "agent.grpo.learning_rate=0.01"]
    calm = make_course(*plan, folder="calm")
    for _ in range(stop_after):
        calm.update()
    (tmp_path / "state").mkdir()
    calm.save(tmp_path / "state")
    resumed = make_course(*plan, folder="resumed")
    resumed.restore(tmp_path / "state")

    assert finish(resumed) == (values := finish(calm))
    assert values[-2]["grpo/kl"] > 0
    assert torch.equal(weights(resumed), weights(calm))


def test_grpo_cannot_replace_a_better_model(make_course, monkeypatch, varied_returns):
    course, calls = (
        make_course(*GRPO, "agent.sft.updates=2", "agent.grpo.updates=2", "agent.grpo.learning_rate=0.1"),
        count(),
    )

    def only_the_first_solves(*arguments):
        rollouts = roll_out(*arguments)
        rollouts[0].solved = next(calls) == 0
        return rollouts

    monkeypatch.setattr(course_module, "roll_out", only_the_first_solves)
    while course.at.updates < 2:
        course.update()
    after_sft = weights(course)
    finish(course)

    exported = transformers.AutoModelForCausalLM.from_pretrained(course.best.model)
    assert (course.best.record["stage"], next(calls)) == ("sft", 2)
    assert torch.equal(torch.cat([weight.flatten() for weight in exported.parameters()]), after_sft)
    assert not torch.equal(weights(course), after_sft)
    assert len([*(course.host.folder / "best").iterdir()]) == 1


@pytest.mark.parametrize(("solved", "expected"), [(False, ["grpo", "sft"]), (True, ["grpo", "grpo_hard", "sft"])])
def test_when_variance_dies_the_rest_goes_to_harder_boards_or_to_sft(make_course, monkeypatch, solved, expected):
    kinds = []

    def all_alike(*arguments):
        for rollout in (rollouts := roll_out(*arguments)):
            rollout.solved, rollout.total = solved, 1.0
        kinds.append({rollout.board[0] for rollout in rollouts})
        return rollouts

    monkeypatch.setattr(updates, "roll_out", all_alike)
    course = make_course(*GRPO, "agent.sft.updates=0", "agent.grpo.updates=7", "agent.grpo.patience=2")
    finish(course)

    assert (stages(course), course.at.updates) == (expected, 7)
    assert kinds == [{"usual"}] * 2 + [{"hard"}] * 2 * solved


def test_a_loss_that_is_not_finite_ends_training_and_keeps_the_best(make_course, monkeypatch):
    monkeypatch.setattr(course_module, "grpo_update", lambda *_: {"loss": float("nan"), "groups_kept": 1})
    course = make_course(*GRPO, "agent.sft.updates=2")
    finish(course)

    assert course.best.record["update"] == 2
    assert course.at.breakdown.startswith("grpo diverged in update 3")


def test_slow_validations_are_left_out_and_do_not_end_a_stage_early(make_course, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def taking(seconds, result):
        return lambda *_: setattr(clock, "now", clock.now + seconds) or result.copy()

    monkeypatch.setattr(course_module, "time", clock)
    monkeypatch.setattr(course_module, "sft_update", taking(3, {"actions": 1}))
    monkeypatch.setattr(course_module, "roll_out", taking(400, [SimpleNamespace(solved=True, total=1)]))
    course = make_course("agent.sft.validations=4", seconds=lambda: 3600 - clock.now)
    rates = [values["learning_rate"] for values in finish(course) if "learning_rate" in values]

    assert 3590 < clock.now <= 3600
    assert len(rates) >= 800
    assert rates[-1] < max(rates) / 50


def test_the_stages_share_a_time_limit(make_course, monkeypatch, varied_returns):
    ticks = count()
    clock = type("Clock", (), {"now": 0, "monotonic": lambda self: setattr(self, "now", next(ticks)) or self.now})()
    monkeypatch.setattr(course_module, "time", clock)
    course = make_course(*GRPO, "agent.grpo.time_share=0.4", seconds=lambda: 100 - clock.now)
    while course.at.stages[0] == "sft":
        course.update()
    handed_over = clock.now
    finish(course)

    assert 35 <= handed_over <= 60
    assert 94 <= clock.now <= 102


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_adapters_are_merged_into_plain_weights(make_course, tmp_path, precision):
    make_course().crew.student.export(tmp_path / "base")
    overrides = [f"agent.model={tmp_path / 'base'}", "agent.lora.rank=2", f"agent.precision={precision}"]
    overrides += ["agent.sft.updates=3", "agent.sft.learning_rate=0.05", "agent.sft.warmup=0"]
    course = make_course(*overrides, "agent.gradient_checkpointing=true", folder="adapted")
    finish(course)

    ids = torch.tensor([[3, 4, 5, 6]])
    base, merged = (models.load(str(path), None, "auto")[0] for path in (tmp_path / "base", course.best.model))
    expected = course.crew.student.model(ids).logits.float()
    assert (merged(ids).logits - expected).abs().max() < (base(ids).logits - expected).abs().max() / 10
    assert merged.state_dict().keys() == base.state_dict().keys()
    assert json.loads((course.best.model / "config.json").read_text())["dtype"] == precision
    assert course.crew.student.facts()["trained_parameters"] < course.crew.student.facts()["parameters"] / 10


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU that works")
def test_a_gpu_that_is_listed_and_cannot_be_opened_is_none(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # As under a driver that is too old for this PyTorch.
    with suppress(AssertionError, RuntimeError):
        exec(Sft.gpu_counter, {})

    assert capsys.readouterr().out == ""
    with pytest.raises(InputError, match="could not open one"):
        Sft.learner(SimpleNamespace(settings=SimpleNamespace(device="gpu"), problem=problem_and_splits()[0]))
