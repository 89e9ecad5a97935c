"""A gradient step of imitation, with the sizes of `boxoban_cpu`, beside the same network and optimisers in PyTorch."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import Figure, generated_levels, in_child, not_measured, sized, spread, timed

STEPS, ROUNDS = sized((50, 7), (2, 1))
FORMS = {"conv2d": "its own convolution", "gather": "our matrix product"}


def in_jax() -> tuple[Callable[[], Any], Any, Any, float]:
    """Return a function that takes the steps as training does, and the weights, the batch and its loss."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    from harness.config import load_settings
    from playfield.agents.looped_actor.building import make_cell_network, make_symmetry
    from playfield.agents.looped_actor.imitation import Batch, Imitation, TrainState, imitation_loss
    from playfield.agents.training.jax_learner import DEVICE_AXIS
    from playfield.problems.boxoban.batched import BatchedSokoban
    from playfield.problems.boxoban.labels import label
    from playfield.problems.boxoban.planes import planes

    agent: Any = load_settings(["experiment=boxoban_cpu"]).agent
    settings, parts = agent.imitation, (agent, BatchedSokoban(), (10, 10, 4))
    network = make_cell_network(*parts)
    imitation, params = Imitation(settings, network, make_symmetry(*parts)), network.init(jax.random.key(0), 4)

    columns = zip(*filter(None, (label(level, 0) for level in generated_levels(4))), strict=True)
    frames, distances, optimal = (np.concatenate(column) for column in columns)
    positions = Batch(
        planes(frames), *(network.by_place(jnp.asarray(x)) for x in (distances, optimal)), frames[:, 0, 0]
    )
    queue = jax.tree.map(lambda x: x[np.arange(STEPS * settings.batch_size) % len(frames)], positions)
    batch = jax.tree.map(lambda x: x[: settings.batch_size], queue)
    slots, state = imitation.empty_slots(batch), TrainState(params, imitation.optimiser().init(params))

    tokens = network.tokenize(params["tokens"], batch.obs)
    latents = network.trunk.unroll(params["core"], slots.latent, tokens, settings.loops)[-2:]
    loss = sum(imitation_loss(settings, network.decode(params["heads"], one), batch)[0] for one in latents) / 2

    mesh, whole = jax.make_mesh((1,), (DEVICE_AXIS,), (jax.sharding.AxisType.Auto,)), jax.sharding.PartitionSpec()
    update = jax.jit(jax.shard_map(imitation.update, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False))
    batch = batch._replace(obs=network.without_agent(batch.obs))

    def train() -> Any:
        return jax.block_until_ready(update(state, slots, queue, jnp.ones(STEPS)))

    return train, settings, jax.tree.map(np.array, (params, batch)), float(loss)


def in_torch(settings: Any, params: Any, batch: Any, form: str) -> tuple[Callable[[], Any], float]:
    """Return the same for PyTorch. It is spared the halting, the slots and the tying of weights."""
    import jax
    import torch
    from torch.nn import functional

    weights = jax.tree.map(lambda x: torch.tensor(x, requires_grad=True), params)
    core, (obs, distance, optimal, _) = weights["core"], map(torch.tensor, batch)
    rows, columns, width = [1, 0, 2, 1, 1], [1, 1, 1, 0, 2], len(core["pooled"]["bias"])

    def square_conv(x: Any, kernel: Any, padding: int) -> Any:
        return functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=padding).permute(0, 2, 3, 1)

    def as_conv(kernel: Any) -> Callable[[Any], Any]:
        if form == "conv2d":
            square = torch.zeros(3, 3, width, width)
            square[rows, columns] = kernel.reshape(5, width, width)
            return partial(square_conv, kernel=square, padding=1)

        def product(x: Any) -> Any:
            padded = functional.pad(x, (0, 0, 1, 1, 1, 1))
            return torch.cat([padded[:, y : y + 8, x : x + 8] for y, x in zip(rows, columns, strict=True)], -1) @ kernel

        return product

    def norm(x: Any) -> Any:
        return functional.rms_norm(x, (width,), eps=1e-5)

    def loss_of(latent: Any) -> Any:
        outputs = (norm(latent) @ weights["heads"]["kernel"] + weights["heads"]["bias"]).flatten(1, 2)
        solvable, labelled = outputs[distance > 0], outputs[distance != 0]
        policy = -solvable[:, :4].log_softmax(-1).masked_fill(~optimal[distance > 0], -1e9).logsumexp(-1).mean()
        steps = functional.huber_loss(solvable[:, 5], distance[distance > 0].log())
        deadlock = functional.binary_cross_entropy_with_logits(labelled[:, 6], (distance[distance != 0] < 0).float())
        return policy + settings.distance_weight * steps + settings.deadlock_weight * deadlock

    def loss_fn() -> Any:
        tokens = square_conv(obs.float(), weights["tokens"]["kernel"], 0) + weights["tokens"]["bias"]
        first, second, latents = as_conv(core["first"]), as_conv(core["second"]), [torch.zeros_like(tokens)]
        for _ in range(settings.loops):
            z = norm(latents[-1]) + tokens
            pooled = z.mean((1, 2), keepdim=True) @ core["pooled"]["kernel"] + core["pooled"]["bias"]
            latents.append(z + second((first(z) + pooled).relu().square() / 2))
        return (loss_of(latents[-1]) + loss_of(latents[-2])) / 2

    everything, matrices = jax.tree.leaves(weights), [core["first"], core["second"], core["pooled"]["kernel"]]
    adam = torch.optim.Adam([one for one in everything if all(one is not matrix for matrix in matrices)], fused=True)
    momenta = [torch.zeros_like(matrix) for matrix in matrices]

    def train() -> None:
        for _ in range(STEPS):
            for one in everything:
                one.grad = None
            loss_fn().backward()
            torch.nn.utils.clip_grad_norm_(everything, settings.max_grad_norm)
            adam.step()
            for matrix, momentum in zip(matrices, momenta, strict=True):
                direction = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9)
                matrix.data -= settings.muon_learning_rate * _orthogonalised(direction.T).T

    return train, loss_fn().item()


def _orthogonalised(x: Any) -> Any:
    """Take Muon's five Newton-Schulz steps in float32. PyTorch's own uses bfloat16, which most CPUs emulate."""
    x = x / (x.norm() + 1e-8)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def timings() -> dict[str, list[float]]:
    """Return the seconds of a step in each round. They take turns, and the first round only compiles."""
    train, settings, (params, batch), loss = in_jax()
    trainers = {"jax": train}
    for form in FORMS:
        trainers[form], their_loss = in_torch(settings, params, batch, form)
        assert abs(their_loss - loss) < 1e-4, "the two networks differ"
    _, *rounds = ([timed(one)[1] / STEPS for one in trainers.values()] for _ in range(1 + ROUNDS))
    return dict(zip(trainers, map(list, zip(*rounds, strict=True)), strict=True))


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    if not find_spec("torch"):
        yield not_measured("A gradient step", "PyTorch is not installed")
        return
    seconds = in_child(timings)
    for form, remark in FORMS.items():
        ratios = [theirs / ours for ours, theirs in zip(seconds["jax"], seconds[form], strict=True)]
        ours, theirs = (f"{1000 * median(seconds[name]):.1f} ms" for name in ("jax", form))
        baseline = f"PyTorch, with {remark}: {theirs}"
        yield Figure("A gradient step", ours, baseline, spread(ratios), "at least 1", median(ratios) >= 1)
