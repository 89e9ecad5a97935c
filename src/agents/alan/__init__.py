"""`agent=alan`."""

from agents.alan.agent import Alan

__all__ = ["Alan"]
