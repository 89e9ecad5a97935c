"""The settings of cwm: vanilla's, and those of the model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from harness import Settings
from protocols.vanilla import settings as vanilla
from protocols.vanilla.settings import Seconds


class Execution(vanilla.Execution):
    max_seconds_per_UpdateCodeWorldModel: Seconds = 90.0
    """CPU time for one validation."""
    max_seconds_per_UpdateCodeWorldModel_per_1000_steps: Seconds = 30.0
    """The same for each 1,000 recorded steps, where that comes to more."""


class Feedback(vanilla.Feedback):
    max_counterexamples: PositiveInt = 5
    """In one reply."""
    max_diff_items: PositiveInt = 6
    """Differences shown for each field of an observation."""
    max_diff_regions: PositiveInt = 4
    """Regions shown for each grid."""


class Planner(Settings):
    enabled: bool = False
    """Offer PlanInCWM."""
    algorithm: Literal["bfs"] = "bfs"
    """Breadth-first search."""
    max_seconds_per_planner_call: Seconds = 30.0
    """CPU time of one search."""
    max_cwm_calls_per_planner_call: PositiveInt = 10_000
    """Its calls of `step`."""
    max_nodes_per_planner_call: PositiveInt = 10_000
    """The States that it keeps."""
    max_depth_per_planner_call: PositiveInt = 100
    """The longest plan."""


class CwmSettings(vanilla.VanillaSettings):
    threshold_max_state_obs_size_ratio: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.5
    """A State must be smaller than this share of an observation."""
    max_state_bytes_always_allowed: NonNegativeInt = 256
    """A State up to this size always passes."""
    workspace_helpers_enabled: bool = True
    """Whether the workspace has framework/cwm_env.py."""
    execution: Execution = Execution()
    feedback: Feedback = Feedback()
    planner: Planner = Planner()
