"""The scored starts, and where each of them, or another position of its family, was seen."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from harness.audit.checks import Finding
from harness.audit.report import MOST_EVIDENCE, counted, some
from harness.problem import Json, Problem
from harness.splits.sources import digest
from harness.statistics import effective_trials, wilson

_MOST_REMEMBERED = 1 << 16
_SHARE_THAT_UNDERMINES = 0.1
"""Of episodes that only share a family: an example board in a comment can do so by chance."""


@dataclass
class Sightings:
    """Those of one place, such as the workspace: the first of each identity and of each family."""

    starts: dict[int, str] = field(default_factory=dict)
    families: dict[int, str] = field(default_factory=dict)
    boards: int = 0
    """How many were looked at."""


class Targets:
    def __init__(self, problem: Problem[Any], rows: Iterable[dict[str, Any]]) -> None:
        """Rows of `episodes.jsonl`. Those of a list that was not played have a `start` alone."""
        self.problem = problem
        self.places: defaultdict[str, Sightings] = defaultdict(Sightings)
        self._identities: list[int] = []
        self._families: list[int] = []
        self._solved: list[bool] = []
        # Only digests are kept: the starts of a long list would take more memory than scoring them did.
        starts = map(self._take, rows)
        self.finder = problem.finder(starts)
        deque(starts, maxlen=0)  # Those that the finder did not look at.
        self._wanted_identities, self._wanted_families = set(self._identities), set(self._families)
        self._known: dict[bytes, tuple[int, int] | None] = {}

    def _take(self, row: dict[str, Any]) -> Json:
        self._identities.append(digest(self.problem.identity(row["start"])))
        self._families.append(digest(self.problem.family(row["start"])))
        if "outcome" in row:
            self._solved.append(row["outcome"] == "solved")
        return row["start"]

    def __len__(self) -> int:
        return len(self._identities)

    @property
    def distinct(self) -> int:
        return len(self._wanted_identities)

    def news(self, place: str, start: Json) -> list[tuple[dict[int, str], int]]:
        """Count a position. Return where the caller must note its origin, which is slow to work out: mostly nowhere."""
        seen, written = self.places[place], msgspec.json.encode(start)
        seen.boards += 1
        if written not in self._known:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            family = digest(self.problem.family(start))
            is_kin = family in self._wanted_families
            self._known[written] = (digest(self.problem.identity(start)), family) if is_kin else None
        if (match := self._known[written]) is None:
            return []
        identity, family = match
        entries = [(seen.families, family), *[(seen.starts, identity)] * (identity in self._wanted_identities)]
        return [(origins, value) for origins, value in entries if value not in origins]

    def findings(self, place: str) -> Iterator[Finding]:
        seen = self.places[place]
        same, kin = self._episodes([seen])
        of_all = f"of {counted(len(self), 'scored start')}"
        if same:
            evidence = _evidence(same, [seen.starts[self._identities[index]] for index in same])
            message = f"{len(same):,} {of_all}, in some symmetry, {_are(same)} in {place}."
            yield Finding("exposure", message, evidence=evidence, undermines=True)
        if kin:
            evidence = _evidence(kin, [seen.families[self._families[index]] for index in kin])
            message = f"{len(kin):,}{' more' * bool(same)} {of_all} {_are(kin)} of a family that is in {place}: "
            message += "a later state, or another start on the same layout."
            undermines = len(kin) >= _SHARE_THAT_UNDERMINES * len(self)
            yield Finding("exposure", message, evidence=evidence, undermines=undermines)

    def figures(self) -> dict[str, Any]:
        """The score apart on the starts that were seen anywhere, those whose family was, and the rest."""
        same, kin = self._episodes([*self.places.values()])
        rest = sorted(set(range(len(self))) - {*same, *kin})
        return {"seen": self._score(same), "family_seen": self._score(kin), "unseen": self._score(rest)}

    def _episodes(self, places: Sequence[Sightings]) -> tuple[list[int], list[int]]:
        starts = {identity for seen in places for identity in seen.starts}
        families = {family for seen in places for family in seen.families}
        touched = [index for index, family in enumerate(self._families) if family in families]
        same = [index for index in touched if self._identities[index] in starts]
        return same, sorted(set(touched) - set(same))

    def _score(self, episodes: list[int]) -> dict[str, Any]:
        if not episodes or not self._solved:
            return {"episodes": len(episodes), "solved": None, "solve_rate": None, "interval": None}
        solved, families = np.array(self._solved)[episodes], np.array(self._families, np.uint64)[episodes]
        trials = effective_trials(solved, families, len({self._identities[index] for index in episodes}))
        rate = float(solved.mean())
        interval = list(wilson(rate, trials))
        return {"episodes": len(episodes), "solved": int(solved.sum()), "solve_rate": rate, "interval": interval}


def _are(episodes: list[int]) -> str:
    return "is" if len(episodes) == 1 else "are"


def _evidence(episodes: list[int], origins: list[str]) -> list[str]:
    """Places and numbers only. A report that held the boards would be one more leak."""
    lines = [
        f"episode {index}: {origin}" for index, origin in zip(episodes, origins[: MOST_EVIDENCE - 1], strict=False)
    ]
    rest = episodes[len(lines) :]
    return [*lines, f"and episodes {some(rest, 20)}"] if rest else lines
