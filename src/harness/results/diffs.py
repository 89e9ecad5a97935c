"""What changed between two folders of files."""

import difflib
from collections.abc import Iterator
from typing import Any

from harness.errors import Unreadable
from harness.results.folder import Folder

_LARGEST_TEXT = 512 << 10
_MOST_LINES = 10_000
_MOST_WORK = 1_000_000
_MOST_BYTES = 1 << 30
_MOST_DIFF = 4 << 20
_BLOCK = 1 << 20


def differences(old: Folder, new: Folder) -> Iterator[dict[str, Any]]:
    before, after = (
        {entry["path"]: entry["size"] for entry in folder.files()["files"] if not entry["refused"]}
        for folder in (old, new)
    )
    bytes_left, text_left = _MOST_BYTES, _MOST_DIFF
    for path in sorted({*before, *after}):
        try:
            if before.get(path) == after.get(path) and before[path] <= bytes_left:
                bytes_left -= before[path]
                if _are_equal(old, new, path):
                    continue
            diff = None
            if text_left > 0:
                text_left -= sum(min(sizes.get(path, 0), _LARGEST_TEXT) for sizes in (before, after))
                diff = _diff(
                    _lines(old, path) if path in before else [], _lines(new, path) if path in after else [], path
                )
        except Unreadable:
            diff = None
        change = "added" if path not in before else "removed" if path not in after else "changed"
        yield {"path": path, "change": change, "diff": diff}


class _Matcher(difflib.SequenceMatcher[str]):
    """Matching can take cubic time. When its allowance is spent, the rest shows as replaced whole."""

    a: list[str]
    b2j: dict[str, list[int]]
    work_left = _MOST_WORK

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Any:
        if self.work_left > 0:
            self.work_left -= sum(1 + len(self.b2j.get(line, ())) for line in self.a[alo:ahi])
            return super().find_longest_match(alo, ahi, blo, bhi)
        return difflib.Match(alo, blo, 0)


def _diff(old: list[str], new: list[str], path: str) -> str:
    lines = [f"--- a/{path}\n", f"+++ b/{path}\n"]
    for group in _Matcher(None, old, new).get_grouped_opcodes():
        lines.append(f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n")
        for kind, old_start, old_end, new_start, new_end in group:
            lines += [(" " if kind == "equal" else "-") + line for line in old[old_start:old_end]]
            lines += ["+" + line for line in new[new_start:new_end] if kind != "equal"]
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _are_equal(old: Folder, new: Folder, path: str) -> bool:
    with old.open(path) as one, new.open(path) as other:
        return all(one.unmasked(at, _BLOCK) == other.unmasked(at, _BLOCK) for at in range(0, one.size, _BLOCK))


def _lines(folder: Folder, path: str) -> list[str]:
    with folder.open(path) as file:
        content = file.at(0, _LARGEST_TEXT + 1)
    if len(content) > _LARGEST_TEXT or b"\0" in content or content.count(b"\n") > _MOST_LINES:
        raise Unreadable(f"{path} is not a short text")
    return [line.decode(errors="replace") for line in content.splitlines(keepends=True)]
