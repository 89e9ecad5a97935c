"""What an audit is made of. A check has passed, has findings, or was not made."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    kind: Literal["defect", "exposure", "conduct"]
    """A fault of the benchmark or its record; what the agent could have seen; or what it did."""
    message: str
    _: KW_ONLY
    evidence: Sequence[str] = ()
    """Lines by which a reader can see it for themselves: paths, hashes, counts."""
    undermines: bool = False
    """Whether the score cannot be taken at face value. `playfield audit` then exits 1."""


@dataclass(frozen=True)
class Check:
    """With no findings it has passed, unless `made` is false."""

    name: str
    detail: str
    """One line: what was looked at, or why it could not be."""
    findings: Sequence[Finding] = ()
    _: KW_ONLY
    made: bool = True
    """False if any part of it could not be carried out. What was found in the rest still counts."""

    @property
    def state(self) -> Literal["passed", "found", "not_made"]:
        return "found" if self.findings else "passed" if self.made else "not_made"
