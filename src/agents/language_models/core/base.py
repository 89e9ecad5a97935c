"""What the trainer takes from the harness. A recipe has a stand-in for this file."""

from harness import InputError, Settings

__all__ = ["InputError", "Settings"]
