"""What the trainers in JAX share. Only `jax_learner` imports JAX."""

from agents.training.jax_trainer import JaxTrainer

__all__ = ["JaxTrainer"]
