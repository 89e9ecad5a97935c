"""`playfield report`."""

from argparse import ArgumentParser


def add_arguments(command: ArgumentParser) -> None:
    pass
