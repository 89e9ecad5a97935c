"""`agent=claude`."""

from agents.claude.agent import Claude

__all__ = ["Claude"]
