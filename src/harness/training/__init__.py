"""What built-in trainers share."""

__all__: list[str] = []
