"""Rush Hour: on Michael Fogleman's database, on generated puzzles, or on your own."""

from problems.rush_hour.problem import RushHour

__all__ = ["RushHour"]
