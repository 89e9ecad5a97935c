"""An agent as a researcher: it submits a training recipe, which is run again without it."""

from protocols.recipe.protocol import Recipe

__all__ = ["Recipe"]
