"""What agents that ask a model have in common."""
