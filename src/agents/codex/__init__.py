"""`agent=codex`."""

from agents.codex.agent import Codex

__all__ = ["Codex"]
