"""Checks of the machine: `doctor` and `probe`."""
