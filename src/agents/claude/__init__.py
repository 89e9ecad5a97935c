from agents.scripted import ScriptedAgent as Claude

__all__ = ["Claude"]
