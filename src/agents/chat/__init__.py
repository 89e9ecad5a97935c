"""`agent=chat`."""

from agents.chat.agent import Chat

__all__ = ["Chat"]
