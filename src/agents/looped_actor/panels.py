"""What the viewer adds for the looped actor."""

from harness import Panel

PANELS: tuple[Panel, ...] = ()
