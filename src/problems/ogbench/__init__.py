"""OGBench: goal-conditioned manipulation with a robot arm in MuJoCo, by Park, Frans, Eysenbach and Levine (2025)."""

from problems.ogbench.problem import OGBench

__all__ = ["OGBench"]
