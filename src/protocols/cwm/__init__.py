"""`protocol=cwm`."""

from protocols.cwm.protocol import Cwm

__all__ = ["Cwm"]
