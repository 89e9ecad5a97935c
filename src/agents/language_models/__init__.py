"""Trainers of language models, in PyTorch and transformers."""

from agents.language_models.agent import Grpo, Sft

__all__ = ["Grpo", "Sft"]
