"""The observation that controllers and exploring code receive."""

from operator import itemgetter
from typing import Any


class Obs(dict[str, Any]):
    """Plain data, readable as `obs.frame` or `obs["frame"]`."""

    frame = property(itemgetter("frame"), doc="The state, in the problem's own form.")
    reward = property(itemgetter("reward"), doc="The last step's reward; None at the start.")
    is_done = property(itemgetter("is_done"), doc="Whether the episode is over, by the rules or the limit.")
    available_actions = property(itemgetter("available_actions"))
    info = property(itemgetter("info"))
    episode = property(itemgetter("episode"), doc="A number that tells episodes apart.")

    def to_json(self) -> dict[str, Any]:
        return dict(self)
