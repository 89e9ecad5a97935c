"""Any Gymnasium environment, from its id alone."""

from problems.gymnasium.problem import Gymnasium

__all__ = ["Gymnasium"]
