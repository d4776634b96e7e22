"""`OUT.decisions.sqlite`: what a person decided about each box in a review. No command deletes it.

Each decision holds the box that it chose, so it keeps its meaning when another model cleans the same annotations.
docs/guides/review.md defines the format.
"""

from __future__ import annotations

import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, TightboxError, one_line
from ..geometry import Floats, Rows

FORMAT_VERSION = 1
VERDICTS = ("undecided", "accepted", "rejected", "edited")
UNDECIDED, ACCEPTED, REJECTED, EDITED = range(len(VERDICTS))

_APPLICATION_ID = int.from_bytes(b"tbox")
_MAX_WAIT_SECONDS = 10
_TABLES = (
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value)",
    "CREATE TABLE decisions (box INTEGER, action INTEGER, verdict TEXT, in_bulk INTEGER,"
    " x1 REAL, y1 REAL, x2 REAL, y2 REAL, PRIMARY KEY (box, action)) WITHOUT ROWID",
    "CREATE TABLE outputs (path BLOB, digest TEXT, revision INTEGER, PRIMARY KEY (path, digest)) WITHOUT ROWID",
)
# SQLite takes the other columns from the row that has the max().
_LATEST = "SELECT box, max(action), verdict, in_bulk, x1, y1, x2, y2 FROM decisions {} GROUP BY box"


class ConflictError(TightboxError):
    """A change was asked for by someone who had not seen a later one."""


def decisions_path(out: Path) -> Path:
    return Path(f"{out}.decisions.sqlite")


class Decisions:
    """The file, and each box's latest decision in memory. Any number of threads and processes may share the file.

    Read the arrays inside `current`. An *action* decides one box or many, and its number is the `revision` it made.
    """

    def __init__(self, out: Path, key: str, count: int) -> None:
        """The file is created if it is missing. `key` is the `dataset_key` of the input, which has `count` boxes."""
        self.path = decisions_path(out)
        self.verdicts, self.in_bulk = np.zeros(count, np.uint8), np.zeros(count, bool)
        self.actions = np.zeros(count, np.int64)
        self.boxes: Floats = np.full((count, 4), np.nan)
        """In the dataset's own units. NaN where a box is undecided, or was to stay as it was given."""
        self.revision = -1
        self._key, self._lock = key, threading.RLock()
        with self._explaining_failures():
            self._db = sqlite3.connect(self.path, _MAX_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Bring the arrays up to date with the file, and keep other threads from changing them."""
        with self._transaction("DEFERRED"):
            self._refresh()
            yield

    def count(self) -> int:
        return int(np.count_nonzero(self.verdicts))

    def over(self, boxes: Floats, rows: slice = slice(None)) -> Floats:
        """The new boxes of a run, with the person's choice wherever there is one."""
        return np.where(self.verdicts[rows, None] == UNDECIDED, boxes[rows], self.boxes[rows])

    def decide(self, index: int, verdict: int, box: Floats, seen: int) -> int:
        """Returns the action once it is on disk. `seen` is the box's latest action, as far as the caller knows."""
        with self._changing() as action:
            if self.actions[index] != seen:
                raise ConflictError("this box was decided in another tab; look at it again before you change that")
            self._insert(action, np.array([index]), verdict, box[None], in_bulk=False)
        return action

    def decide_many(self, indices: Rows, verdict: int, boxes: Floats, seen: int) -> int:
        """Like `decide`, but `seen` is the revision from which the caller chose the boxes."""
        with self._changing() as action:
            if self.revision != seen:
                raise ConflictError("boxes were decided in another tab meanwhile; check the new count, and try again")
            self._insert(action, indices, verdict, boxes, in_bulk=True)
        return action

    def undo(self, action: int) -> None:
        with self._changing():
            indices = [box for (box,) in self._db.execute("SELECT box FROM decisions WHERE action = ?", (action,))]
            if not indices or (self.actions[indices] != action).any():
                raise ConflictError("that cannot be undone, as another tab has changed it since")
            self._db.execute("DELETE FROM decisions WHERE action = ?", (action,))
            self._set(indices, 0, UNDECIDED, False, np.nan)
            self._load("WHERE box BETWEEN ? AND ?", (min(indices), max(indices)))

    def recall(self, name: str) -> Any:
        with self._transaction("DEFERRED"):
            return next((each for (each,) in self._db.execute("SELECT value FROM notes WHERE name = ?", (name,))), None)

    def note(self, name: str, value: str | int | None) -> None:
        with self._transaction("IMMEDIATE"):
            self._db.execute("REPLACE INTO notes VALUES (?, ?)", (name, value))

    def note_output(self, name: str, digest: str, revision: int | None) -> None:
        """Record annotations that hold the decisions up to `revision`, which is None until they are in place.

        `name` is their absolute path, and is empty for the output itself.
        """
        with self._transaction("IMMEDIATE"):
            self._db.execute("REPLACE INTO outputs VALUES (?, ?, ?)", (_as_bytes(name), digest, revision))

    def outputs(self, name: str) -> dict[str, int | None]:
        """The revision for each digest that was noted."""
        with self._transaction("DEFERRED"):
            return dict(self._db.execute("SELECT digest, revision FROM outputs WHERE path = ?", (_as_bytes(name),)))

    def _prepare(self) -> None:
        with self._explaining_failures():
            self._db.execute("PRAGMA synchronous = EXTRA")  # A commit survives a power cut too.
        with self._transaction("IMMEDIATE"):
            if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                self._db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                for table in _TABLES:
                    self._db.execute(table)
            if self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise InputError(f"{str(self.path)!r} is in the way, and holds no decisions; move it away")
            if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise InputError(f"{str(self.path)!r} was written by a newer tightbox; upgrade tightbox")
            if self.recall("dataset") != self._key:
                self._start_anew()
            self._refresh()

    def _start_anew(self) -> None:
        query = f"SELECT count(*) FROM ({_LATEST.format('')}) WHERE verdict != ?"
        if count := self._db.execute(query, (VERDICTS[UNDECIDED],)).fetchone()[0]:
            raise InputError(
                f"{str(self.path)!r} holds a review's decisions on {count:,} box{'es' * (count > 1)} of annotations "
                "that differ from these; choose another --out, or move that file away to start a new review"
            )
        for table in ("notes", "decisions", "outputs"):
            self._db.execute(f"DELETE FROM {table}")
        self.note("dataset", self._key)
        self.note("id", secrets.token_hex(8))
        self.note("revision", 0)

    def _refresh(self) -> None:
        if self.recall("dataset") != self._key:
            raise InputError(f"{str(self.path)!r} is now about other annotations; run the command again")
        if (revision := self.recall("revision")) != self.revision:
            self._set(slice(None), 0, UNDECIDED, False, np.nan)
            self._load()
            self.revision = revision

    def _load(self, where: str = "", values: Iterable[int] = ()) -> None:
        if rows := self._db.execute(_LATEST.format(where), tuple(values)).fetchall():
            indices, actions, verdicts, in_bulk, *sides = zip(*rows, strict=True)
            self._set(list(indices), actions, list(map(VERDICTS.index, verdicts)), in_bulk, np.array(sides, float).T)

    def _insert(self, action: int, indices: Rows, verdict: int, boxes: Floats, in_bulk: bool) -> None:
        rows = zip(indices.tolist(), boxes.tolist(), strict=True)  # SQLite stores NaN as NULL.
        self._db.executemany(
            "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            ((index, action, VERDICTS[verdict], in_bulk, *box) for index, box in rows),
        )
        self._set(indices, action, verdict, in_bulk, boxes)

    def _set(self, indices: Any, actions: Any, verdicts: Any, in_bulk: Any, boxes: Any) -> None:
        self.actions[indices], self.verdicts[indices] = actions, verdicts
        self.in_bulk[indices], self.boxes[indices] = in_bulk, boxes

    @contextmanager
    def _changing(self) -> Iterator[int]:
        """Provides the next revision. If the change does not reach the disk, the arrays are read again."""
        with self._lock:
            try:
                with self._transaction("IMMEDIATE"):
                    self._refresh()
                    revision = self.revision + 1
                    yield revision
                    self.note("revision", revision)
            except BaseException:
                self.revision = -1
                raise
            self.revision = revision

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            with self._explaining_failures(), self._db:  # It commits, or rolls back.
                self._db.execute(f"BEGIN {kind}")
                yield

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise TightboxError(
                f"cannot use {str(self.path)!r} ({one_line(error)}); check the disk's space and the file's permissions"
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{str(self.path)!r} is damaged ({one_line(error)}); restore it, or move it away to start a new review"
            ) from error


def _as_bytes(name: str) -> bytes:
    """A file's name need not be valid text."""
    return name.encode(errors="surrogateescape")
