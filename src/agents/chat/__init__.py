from agents.scripted import ScriptedAgent as Chat

__all__ = ["Chat"]
