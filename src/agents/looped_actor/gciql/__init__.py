"""Goal-conditioned implicit Q-learning from recorded play, with a looped actor."""
