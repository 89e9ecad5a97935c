"""The looped actor of Rusch et al. (arXiv:2609.37432), with PPO and GCIQL."""

from agents.looped_actor.agent import LoopedActor

__all__ = ["LoopedActor"]
