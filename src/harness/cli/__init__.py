"""The `playfield` command."""
