"""The interface of generation, and its back end in transformers."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from transformers import GenerationConfig

from .memory import BatchSize


class Sampler(Protocol):
    def sample(self, prompts: list[list[int]], temperature: float, seed: int) -> list[list[int]]:
        """A reply for each prompt, with its stop token unless it was cut off. A temperature of 0 is greedy."""

    def rest(self) -> None:
        """The weights are about to change, and training needs the memory."""


class TransformersSampler:
    def __init__(
        self, model: Any, stop_ids: list[int], max_new_tokens: int, batch: int, note: Callable[[str], None] = print
    ) -> None:
        self._model, self._stop_ids, self._max_new_tokens = model, stop_ids, max_new_tokens
        self.batch = BatchSize(batch, "the generation batch", note)
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 30
        # A model's own defaults (top-k, a repetition penalty) would sample another policy than the one that is trained.
        model.generation_config = GenerationConfig(eos_token_id=stop_ids, pad_token_id=stop_ids[0])

    def sample(self, prompts: list[list[int]], temperature: float, seed: int) -> list[list[int]]:
        self._model.eval()
        # A dialogue that has filled the context gets an empty reply.
        fitting = (index for index, prompt in enumerate(prompts) if len(prompt) < self._context)
        order = sorted(fitting, key=lambda index: len(prompts[index]))

        def in_batches(size: int) -> list[list[int]]:
            torch.manual_seed(seed)
            replies: dict[int, list[int]] = {}
            for first in range(0, len(order), size):
                batch = order[first : first + size]
                replies.update(zip(batch, self._generate([prompts[i] for i in batch], temperature), strict=True))
            return [replies.get(index, []) for index in range(len(prompts))]

        return self.batch.fit(in_batches, len(order))

    def rest(self) -> None:
        pass

    def _generate(self, prompts: list[list[int]], temperature: float) -> list[list[int]]:
        width, device = max(map(len, prompts)), self._model.device
        ids = torch.tensor([self._stop_ids[:1] * (width - len(prompt)) + prompt for prompt in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=device)
        chance = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
        most = min(self._max_new_tokens, self._context - width)
        with torch.no_grad():
            output = self._model.generate(ids, attention_mask=mask, max_new_tokens=most, use_cache=True, **chance)
        return [self._until_stop(row) for row in output[:, width:].tolist()]

    def _until_stop(self, row: list[int]) -> list[int]:
        return row[: next((index + 1 for index, token in enumerate(row) if token in self._stop_ids), None)]
