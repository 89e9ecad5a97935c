from agents.scripted import ScriptedAgent as LoopedActor

__all__ = ["LoopedActor"]
