"""The networks. An exported controller carries a copy of this package, so it imports nothing of Playfield's."""
