"""`protocol=vanilla`."""

from protocols.vanilla.protocol import Vanilla

__all__ = ["Vanilla"]
