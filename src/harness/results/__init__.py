"""Reads run folders, and compares their scores."""

__all__: list[str] = []
