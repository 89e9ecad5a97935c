"""Sokoban as a dialogue with a language model, after RAGEN (Wang et al., 2025)."""

from problems.llm_sokoban.problem import LlmSokoban

__all__ = ["LlmSokoban"]
