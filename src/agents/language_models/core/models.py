"""Builds, loads and saves models. What is saved is plain Hugging Face weights."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast, Qwen3Config
from transformers.utils import logging

from .base import InputError
from .settings import Lora, Scratch

_SHARD = "2GB"
_END = "<|end|>"
_SCRATCH_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}"
    "{% if message.role != 'system' %}" + _END + "{% endif %}{% endfor %}"
)
_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\n' }}{% endif %}"
)

logging.disable_progress_bar()


def build(shape: Scratch, vocabulary: list[str], seed: int) -> tuple[Any, Any]:
    """A small model and its tokenizer. Text outside the vocabulary is spelt in bytes."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    spelling = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    spelling.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelling.decoder = decoders.ByteLevel()
    spelling.add_tokens([AddedToken(piece, normalized=False) for piece in dict.fromkeys(vocabulary)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=spelling, eos_token=_END, chat_template=_SCRATCH_TEMPLATE)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=shape.width,
        intermediate_size=shape.hidden,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.heads,
        head_dim=shape.width // shape.heads,
        max_position_embeddings=4096,
        rope_parameters={"rope_type": "default", "rope_theta": 100.0},  # Cells are told apart by their exact places.
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config), tokenizer


def load(name: str, revision: str | None, dtype: Any) -> tuple[Any, Any]:
    """From a folder or a hub. No code and no pickle is ever loaded."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
        model = AutoModelForCausalLM.from_pretrained(
            name, revision=revision, dtype=dtype, use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"the model {name!r} cannot be loaded ({cause}). Give a causal model with safetensors weights and no "
            "code of its own, by name or folder."
        ) from error
    tokenizer.chat_template = tokenizer.chat_template or _PLAIN_TEMPLATE
    return model, tokenizer


def add_adapters(model: Any, lora: Lora) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    inject_adapter_in_model(LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear"), model)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def save(model: Any, tokenizer: Any, dtype: Any, folder: Path) -> None:
    """Adapters are merged on the way out, and the model itself is left as it is."""
    trained_as = model.config.dtype
    model.save_pretrained(folder, state_dict=_merged(model, dtype), max_shard_size=_SHARD)
    model.config.dtype = dtype
    model.config.save_pretrained(folder)
    model.config.dtype = trained_as
    tokenizer.save_pretrained(folder)
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)  # A sandbox may read them as another user.


@torch.no_grad()
def _merged(model: Any, dtype: Any) -> dict[str, torch.Tensor]:
    adapted = {
        f"{name}.base_layer.weight": layer
        for name, layer in model.named_modules()
        if hasattr(layer, "get_delta_weight")
    }
    converted: dict[tuple[int, Any], torch.Tensor] = {}  # Tied weights stay one tensor.
    weights = {}
    for name, tensor in model.state_dict().items():
        if ".lora_" in name:
            continue
        if (place := (tensor.data_ptr(), tensor.shape)) not in converted:
            whole = tensor + adapted[name].get_delta_weight("default") if name in adapted else tensor
            converted[place] = whole.to("cpu", dtype if whole.is_floating_point() else None)
        weights[name.replace(".base_layer.", ".")] = converted[place]
    return weights
