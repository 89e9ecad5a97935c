"""Generation with vLLM, which shares one GPU with training by sleeping through it."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .settings import Generation

# Its engine is a process of its own, which can't be forked once CUDA is in use. It needs no network.
_ENVIRONMENT = {"VLLM_WORKER_MULTIPROC_METHOD": "spawn", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}


class VllmSampler:
    def __init__(self, settings: Generation, stop_ids: list[int], folder: Path, export: Callable[[Path], None]) -> None:
        """Weights reach vLLM through `folder`, which `export` fills."""
        self._settings, self._stop_ids, self._folder, self._export = settings, stop_ids, folder, export
        self._llm: Any = None
        self._is_awake = False
        self._wake()  # Settings that it can't start with should show now, and not after an hour of SFT.
        self.rest()

    def sample(self, prompts: list[list[int]], temperature: float, seed: int) -> list[list[int]]:
        self._wake()
        from vllm import SamplingParams

        context = self._llm.model_config.max_model_len
        fitting = [index for index, prompt in enumerate(prompts) if len(prompt) < context]
        # With one seed for all, a group's episodes would be the same.
        parameters = [
            SamplingParams(
                temperature=temperature,
                max_tokens=self._settings.max_new_tokens,
                stop_token_ids=self._stop_ids,
                seed=seed + index,
                detokenize=False,
                watermarking=False,
            )
            for index in fitting
        ]
        requests = [{"prompt_token_ids": prompts[index]} for index in fitting]
        outputs = self._llm.generate(requests, parameters, use_tqdm=False) if requests else []
        replies = {index: list(output.outputs[0].token_ids) for index, output in zip(fitting, outputs, strict=True)}
        return [replies.get(index, []) for index in range(len(prompts))]

    def rest(self) -> None:
        if self._is_awake:
            self._llm.sleep(level=2)  # Its weights are dropped: they will be out of date.
            self._is_awake = False

    def _wake(self) -> None:
        if self._is_awake:
            return
        shutil.rmtree(self._folder, ignore_errors=True)
        self._export(self._folder)
        torch.cuda.empty_cache()
        if self._llm is None:
            self._llm = self._start()
        else:
            self._llm.wake_up(tags=["weights"])
            self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(self._folder)})
            self._llm.wake_up(tags=["kv_cache"])
            self._llm.reset_prefix_cache()
        for weights in self._folder.glob("*.safetensors"):
            weights.unlink()
        self._is_awake = True

    def _start(self) -> Any:
        os.environ.update(_ENVIRONMENT)
        from vllm import LLM

        longest = json.loads((self._folder / "config.json").read_text()).get("max_position_embeddings")
        return LLM(
            str(self._folder),
            gpu_memory_utilization=self._settings.memory_share,
            max_model_len=min(self._settings.context, longest or self._settings.context),
            generation_config="vllm",
            enable_sleep_mode=True,
            enable_extensible_kv_cache=False,  # Otherwise what it frees by sleeping is not ours to use.
        )
