"""SFT and GRPO. Only `base.py` imports the harness, so these files also run in a sandbox, as a recipe."""
