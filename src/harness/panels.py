"""What a protocol or an agent adds to the viewer."""

__all__ = ["Panel"]


class Panel:
    pass
