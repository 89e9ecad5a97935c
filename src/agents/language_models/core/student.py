"""One process's copy of the model, and the work that is done on it. Its methods take and give plain data."""

import copy
import inspect
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from safetensors import safe_open
from safetensors.torch import save_file

from . import models
from .chat import Chat, Example
from .memory import BatchSize
from .objective import token_losses
from .optimisers import Optimisers
from .sampling import TransformersSampler
from .settings import CourseSettings, GrpoSettings, Origin

_WEIGHTS, _OPTIMISER, _REFERENCE = "weights.safetensors", "optimiser.safetensors", "reference.safetensors"


def _tensors(path: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """One at a time, so that restoring needs no second copy in memory."""
    with safe_open(path, "pt") as file:
        names = file.keys()
        yield from ((name, file.get_tensor(name)) for name in names)


class Student:
    def __init__(self, origin: Origin, settings: CourseSettings, note: Callable[[str], None]) -> None:
        self._settings = settings
        torch.set_num_threads(max(1, min(settings.max_threads, len(os.sched_getaffinity(0))) // origin.processes))
        is_bfloat16 = settings.precision == "bfloat16" or (settings.precision == "auto" and origin.gpu)
        self._dtype = torch.bfloat16 if is_bfloat16 else torch.float32
        self._accelerator = Accelerator(cpu=not origin.gpu)
        self.model, self._tokenizer = self._make(origin)
        self._trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self._takes_columns = "logits_to_keep" in inspect.signature(self.model.forward).parameters
        self.chat = Chat(self._tokenizer)
        generation = settings.generation
        self._sampler = TransformersSampler(
            self.model, self.chat.stop_ids, generation.max_new_tokens, generation.batch, note
        )
        self._micro_batch = BatchSize(settings.micro_batch, "the micro-batch", note)
        self._grpo: GrpoSettings | None = None
        self._optimisers: Optimisers | None = None
        self._reference: Any = None

    def _make(self, origin: Origin) -> tuple[Any, Any]:
        settings = self._settings
        if origin.model is None:
            model, tokenizer = models.build(origin.scratch, origin.vocabulary, origin.seed)
        else:  # Small updates are lost in bfloat16, so only weights that are never trained are kept in it.
            dtype = self._dtype if settings.lora.rank or origin.is_frozen else torch.float32
            model, tokenizer = models.load(origin.model, origin.revision, dtype)
        torch.manual_seed(origin.seed)
        if settings.lora.rank:
            models.add_adapters(model, settings.lora)
        if settings.gradient_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0  # GRPO compares the probabilities of two passes.
        return model.to(self._accelerator.device), tokenizer

    def begin(self, grpo: dict[str, Any] | None) -> None:
        """A stage, with a new optimiser: GRPO with these settings, or else SFT."""
        self._grpo = None if grpo is None else GrpoSettings.model_validate(grpo)
        self._optimisers = self._reference = None
        if self._grpo and self._grpo.kl:
            self._reference = copy.deepcopy(self.model).requires_grad_(False).eval()
        self._optimisers = Optimisers(self.model, self._grpo or self._settings.sft)

    def sample(self, prompts: list[list[int]], temperature: float, seed: int) -> list[list[int]]:
        with self._arithmetic():
            return self._sampler.sample(prompts, temperature, seed + self._accelerator.process_index)

    def log_probs(self, examples: list[Sequence[Any]]) -> list[list[float]]:
        """Of each example's trained tokens."""
        whole = [Example(*example) for example in examples]

        def in_batches(size: int) -> list[list[float]]:
            found = []
            for first in range(0, len(whole), size):
                batch = whole[first : first + size]
                flat = self._forward(self.model, batch)[0]
                found += [part.tolist() for part in flat.split([sum(example.trained) for example in batch])]
            return found

        with torch.no_grad():
            return self._micro_batch.fit(in_batches, len(whole))

    def step(self, examples: list[Sequence[Any]], tokens: int, learning_rate: float) -> dict[str, float]:
        """One gradient step on the mean over `tokens`, those of all processes. Gives its share of each mean."""
        assert self._optimisers
        ordered = sorted((Example(*example) for example in examples), key=lambda example: len(example.ids))

        def accumulate(size: int) -> dict[str, float]:
            self.model.zero_grad()
            sums: defaultdict[str, float] = defaultdict(float)
            for first in range(0, len(ordered), size):
                parts = self._losses(ordered[first : first + size])
                (parts["loss"].sum() / tokens).backward()
                for name, values in parts.items():
                    sums[name] += values.sum().item() / tokens
            return sums

        self.model.train()
        means = self._micro_batch.fit(accumulate, len(ordered))
        # Summed once, after all micro-batches, so that one process can run out of memory and begin again alone.
        for weight in self._trained.values() if self._accelerator.num_processes > 1 else ():
            own = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad = self._accelerator.reduce(own, "sum")
        most = (self._grpo or self._settings.sft).max_gradient_norm
        norm = torch.nn.utils.clip_grad_norm_(self._trained.values(), most)
        if norm.isfinite():
            self._optimisers.step(learning_rate)
        self.model.zero_grad()
        return {**means, "gradient_norm": norm.item() / self._accelerator.num_processes}

    def _losses(self, batch: list[Example]) -> dict[str, torch.Tensor]:
        log_probs, everything = self._forward(self.model, batch)
        if self._grpo is None:
            return {"loss": -log_probs}
        advantage = log_probs.new_tensor([each.advantage for each in batch for _ in range(sum(each.trained))])
        given = [value for example in batch for value in example.old or ()]
        old = log_probs.new_tensor(given) if given else log_probs.detach()
        with torch.no_grad():
            reference = self._forward(self._reference, batch)[0] if self._reference else None
        entropy = -(everything.exp() * everything).sum(-1)
        return token_losses(log_probs, old, advantage, entropy, reference, self._grpo)

    def _forward(self, model: Any, batch: list[Example]) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-probability of each trained token, in order; and those of the whole vocabulary there."""
        width, device = max(len(example.ids) for example in batch), self._accelerator.device
        # Padding comes last, where a causal model can't see it, so no mask is needed.
        ids = torch.tensor([each.ids + each.ids[-1:] * (width - len(each.ids)) for each in batch], device=device)
        trained = torch.tensor([each.trained[1:] + [False] * (width - len(each.ids)) for each in batch], device=device)
        columns = trained.any(0).nonzero()[:, 0]
        with self._arithmetic():
            if self._takes_columns:  # With a large vocabulary, logits take most of the memory.
                logits = model(ids[:, :-1], use_cache=False, logits_to_keep=columns).logits
            else:
                logits = model(ids[:, :-1], use_cache=False).logits[:, columns]
        everything = (logits[trained[:, columns]].float() / (self._grpo.temperature if self._grpo else 1)).log_softmax(
            -1
        )
        return everything.gather(1, ids[:, 1:][trained][:, None])[:, 0], everything

    def _arithmetic(self) -> Any:
        return torch.autocast(self._accelerator.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16)

    def export(self, folder: Path) -> None:
        models.save(self.model, self._tokenizer, self._dtype, folder)

    def save(self, folder: Path) -> None:
        save_file({name: weight.data for name, weight in self._trained.items()}, folder / _WEIGHTS)
        if self._optimisers:
            save_file(self._optimisers.tensors(), folder / _OPTIMISER)
        if self._reference:
            save_file({name: self._reference.get_parameter(name).data for name in self._trained}, folder / _REFERENCE)

    def restore(self, folder: str) -> None:
        """After `begin`, with the stage that was saved."""
        for name, tensor in _tensors(Path(folder, _WEIGHTS)):
            self._trained[name].data.copy_(tensor)
        if self._optimisers:
            for label, tensor in _tensors(Path(folder, _OPTIMISER)):
                self._optimisers.restore(label, tensor)
        if self._reference:
            for name, tensor in _tensors(Path(folder, _REFERENCE)):
                self._reference.get_parameter(name).copy_(tensor)

    def facts(self) -> dict[str, Any]:
        return {
            "parameters": sum(weight.numel() for name, weight in self.model.named_parameters() if ".lora_" not in name),
            "trained_parameters": sum(weight.numel() for weight in self._trained.values()),
            "model_commit": getattr(self.model.config, "_commit_hash", None),
            "precision": str(self._dtype).removeprefix("torch."),
            "devices": [self._accelerator.device.type] * self._accelerator.num_processes,
            "threads": torch.get_num_threads(),
        }
