from agents.scripted import ScriptedAgent as Codex

__all__ = ["Codex"]
