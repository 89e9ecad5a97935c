"""The web viewer. It only reads."""

from viewer.app import create_app

__all__ = ["create_app"]
