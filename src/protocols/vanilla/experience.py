"""All that was played in the live game, with each observation and transition stored once."""

import sqlite3
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self

import msgspec

from harness import InputError, Json, Refusal
from protocols.vanilla.workspace.framework.observations import digest, encode

FILE = "experience.sqlite3"
FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE observations (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, size INTEGER, content BLOB);
CREATE TABLE transitions (
    id INTEGER PRIMARY KEY, before INTEGER, action TEXT, after INTEGER, UNIQUE (before, action, after)
);
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY, started_by TEXT, start TEXT, noise_seed INTEGER, first INTEGER,
    n_steps INTEGER DEFAULT 0, solved INTEGER DEFAULT 0, reward REAL DEFAULT 0, metrics TEXT DEFAULT '{{}}'
);
CREATE TABLE steps (episode INTEGER, step INTEGER, transition INTEGER, PRIMARY KEY (episode, step)) WITHOUT ROWID;
CREATE TABLE outcomes (history BLOB PRIMARY KEY, observation INTEGER) WITHOUT ROWID;
CREATE TABLE diagnostics (id INTEGER PRIMARY KEY, content BLOB);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_STEPS = """
SELECT step, transition, before, action, after, digest, size FROM steps
JOIN transitions ON transitions.id = transition JOIN observations ON observations.id = after
WHERE episode = ? AND step > ? ORDER BY step LIMIT ?
"""
_LARGEST_RECORD = 64 << 20
_MOST_THOUSANDS_OF_OPERATIONS = 200_000
_decode = msgspec.json.decode


@dataclass(frozen=True)
class StoredEpisode:
    id: int
    started_by: str
    start: Json
    noise_seed: int
    first: int
    """Its first observation's id."""
    n_steps: int
    solved: bool
    reward: float
    metrics: dict[str, float]


Step = tuple[int, int, int, str, int, bytes, int]
"""Its number from 1; its transition's id; before, the action as JSON, after; the digest and the size of the last."""


def extend_history(history: bytes, action: str) -> bytes:
    return blake2b(history + action.encode(), digest_size=16).digest()


class Experience:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        if (found := self._value("PRAGMA user_version")) > FORMAT:
            raise InputError(f"{FILE} has format {found}, and this Playfield reads up to {FORMAT}. Upgrade it.")

    @classmethod
    def open(cls, path: Path) -> Self:
        path.parent.mkdir(exist_ok=True)
        # Commands run on a thread of their own, one at a time.
        database = sqlite3.connect(path, check_same_thread=False)
        try:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError:  # Such as a lock or a full disk, which say nothing about the file.
            raise
        except sqlite3.DatabaseError as error:
            verdict = str(error)
        if verdict != "ok":
            database.close()
            raise InputError(f"{path} is damaged ({' '.join(verdict.split())}). Put it back, or start a new run.")
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            database.executescript(_SCHEMA)
        return cls(database)

    @classmethod
    def of_untrusted(cls, content: bytes) -> Self:
        """A copy in memory, whose views and triggers can neither reach out nor run for ever."""
        database = sqlite3.connect(":memory:")
        database.deserialize(content)
        database.executescript("PRAGMA trusted_schema = OFF; PRAGMA query_only = ON")
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LARGEST_RECORD)
        allowed = iter(range(_MOST_THOUSANDS_OF_OPERATIONS))
        database.set_progress_handler(lambda: next(allowed, None) is None, 1000)
        return cls(database)

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        """What was not committed is dropped."""
        self._database.close()

    def count(self, table: str) -> int:
        return int(self._value(f"SELECT coalesce(max(id), 0) FROM {table}"))

    def total_steps(self) -> int:
        return int(self._value("SELECT total(n_steps) FROM episodes"))

    def fact(self, name: str, default: Json = None) -> Any:
        stored = self._value("SELECT value FROM facts WHERE name = ?", name)
        return default if stored is None else _decode(stored)

    def set_facts(self, **facts: Json) -> None:
        rows = [(name, encode(value).decode()) for name, value in facts.items()]
        self._database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def add_observation(self, observation: dict[str, Json]) -> tuple[int, bytes]:
        """Its id, and its digest."""
        encoded = encode(observation)
        found = self._value("SELECT id FROM observations WHERE digest = ?", key := digest(encoded))
        return found or self._insert("observations", key, len(encoded), zlib.compress(encoded, 1)), key

    def add_episode(self, started_by: str, start: Json, noise_seed: int, first: int) -> int:
        return self._insert("episodes", started_by, encode(start).decode(), noise_seed, first, 0, 0, 0, "{}")

    def add_step(self, episode: int, step: int, before: int, action: str, after: int) -> int:
        """Return its transition's id."""
        lookup = "SELECT id FROM transitions WHERE before = ? AND action = ? AND after = ?"
        transition = self._value(lookup, before, action, after) or self._insert("transitions", before, action, after)
        self._database.execute("INSERT INTO steps VALUES (?, ?, ?)", (episode, step, transition))
        return int(transition)

    def update_episode(self, episode: int, steps: int, solved: bool, reward: float, metrics: dict[str, float]) -> None:
        self._database.execute(
            "UPDATE episodes SET n_steps = ?, solved = ?, reward = ?, metrics = ? WHERE id = ?",
            (steps, solved, reward, encode(metrics).decode(), episode),
        )

    def first_outcome(self, history: bytes, observation: int) -> int:
        """The observation that this history led to when it was first played."""
        self._database.execute("INSERT OR IGNORE INTO outcomes VALUES (?, ?)", (history, observation))
        return int(self._value("SELECT observation FROM outcomes WHERE history = ?", history))

    def add_diagnostic(self, content: dict[str, Json]) -> int:
        return self._insert("diagnostics", zlib.compress(encode(content), 1))

    def observation(self, number: int) -> dict[str, Json]:
        return _unpacked(*self._row("observation", "content", number))

    def digest_and_size(self, number: int) -> tuple[bytes, int]:
        key, size = self._row("observation", "digest, size", number)
        return key, size

    def digests(self) -> bytes:
        return b"".join(key for (key,) in self._database.execute("SELECT digest FROM observations"))

    def mean_size(self) -> float:
        return float(self._value("SELECT avg(size) FROM observations"))

    def diagnostic(self, number: int) -> dict[str, Json]:
        return _unpacked(*self._row("diagnostic", "content", number))

    def transition(self, number: int) -> tuple[int, Json, int]:
        before, action, after = self._row("transition", "before, action, after", number)
        return before, _decode(action), after

    def episode(self, number: int) -> StoredEpisode:
        return _episode(self._row("episode", "*", number))

    def episodes(self, after: int = 0, most: int = -1) -> Iterator[StoredEpisode]:
        query = "SELECT * FROM episodes WHERE id > ? ORDER BY id LIMIT ?"
        return map(_episode, self._database.execute(query, (after, most)).fetchall())

    def steps(self, episode: int, after: int = 0, most: int = -1) -> list[Step]:
        return self._database.execute(_STEPS, (episode, after, most)).fetchall()

    def actions(self, episode: int) -> list[Json]:
        return actions_of(self.steps(episode))

    def _row(self, kind: str, columns: str, number: int) -> tuple[Any, ...]:
        row = self._database.execute(f"SELECT {columns} FROM {kind}s WHERE id = ?", (number,)).fetchone()
        if row is None:
            most = self.count(f"{kind}s")
            raise Refusal(f"there is no {kind} {number}. " + (f"The ids are 1 to {most}." if most else "None exists."))
        return tuple(row)

    def _value(self, query: str, *arguments: Any) -> Any:
        row = self._database.execute(query, arguments).fetchone()
        return row and row[0]

    def _insert(self, table: str, *values: Any) -> int:
        return self._database.execute(f"INSERT INTO {table} VALUES (NULL{', ?' * len(values)})", values).lastrowid or 0


def actions_of(steps: list[Step]) -> list[Json]:
    return list(_decode(f"[{','.join([step[3] for step in steps])}]"))


def _episode(row: tuple[Any, ...]) -> StoredEpisode:
    number, started_by, start, noise_seed, first, steps, solved, reward, metrics = row
    return StoredEpisode(
        number, started_by, _decode(start), noise_seed, first, steps, bool(solved), reward, _decode(metrics)
    )


def _unpacked(content: bytes) -> dict[str, Json]:
    return dict(_decode(zlib.decompressobj().decompress(content, _LARGEST_RECORD)))
