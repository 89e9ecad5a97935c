"""Forms of a level that are the same however it is turned or mirrored."""

from problems.boxoban.rules import Level

_WITHOUT_MOVABLES = bytes.maketrans(b"$@*+", b"  ..")


def identity(level: Level) -> bytes:
    rows = "\n".join(level).encode().split(b"\n")
    return _least_of_eight(rows, _columns(rows))


def family(level: Level) -> bytes:
    """The walls and goals, wherever in its frame of solid wall the room lies."""
    columns = _trimmed(_columns(_trimmed("\n".join(level).encode().translate(_WITHOUT_MOVABLES).split(b"\n"))))
    return _least_of_eight(columns, _columns(columns))


def _columns(rows: list[bytes]) -> list[bytes]:
    cells, width = b"".join(rows), len(rows[0])
    return [cells[column::width] for column in range(width)]


def _trimmed(rows: list[bytes]) -> list[bytes]:
    solid, first, end = b"#" * len(rows[0]), 0, len(rows)
    while rows[first] == solid:
        first += 1
    while rows[end - 1] == solid:
        end -= 1
    return rows[first:end]


def _least_of_eight(rows: list[bytes], columns: list[bytes]) -> bytes:
    a, b, c, d = map(b"\n".join, (rows, rows[::-1], columns, columns[::-1]))
    return min(a, b, c, d, a[::-1], b[::-1], c[::-1], d[::-1])
