from agents.scripted import ScriptedAgent as Alan

__all__ = ["Alan"]
