"""The shape of a controller. Any object with `act` will do; inheriting from this is optional."""

from typing import Any


class BaseController:
    def act(self, obs: Any) -> Any:
        """Return an action, or `{"plan": [action, ...]}`."""
        raise NotImplementedError
