"""The cursor: a small SQLite file that lists every run that has been exported.

A position would not do. A run's end can be recorded days late, and the other controller's journal, or one
that was rebuilt, has the same runs in another order. So the cursor names each run as Slurm does, by its
job id and submit time.
"""

import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from slurm_burst.errors import BurstError
from slurm_burst.reports.export import output

_APPLICATION_ID = int.from_bytes(b"SBx1", "big")
_LOCK_TIMEOUT = 60
_BATCH = 200
_TABLES = (
    "CREATE TABLE identity (id TEXT NOT NULL)",
    "CREATE TABLE runs (submitted_at INTEGER, job INTEGER, PRIMARY KEY (submitted_at, job)) WITHOUT ROWID",
    "CREATE TABLE files (name TEXT PRIMARY KEY, directory TEXT NOT NULL)",
)


class Cursor:
    """An open cursor. What is added to it counts only once one of the two `deliver` methods has returned."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self._path, self._added = db, path, 0
        (id,) = db.execute("SELECT id FROM identity").fetchone()
        # Several cursors may write to one directory, and each must leave the others' drafts alone.
        self._draft_prefix = f".draft-{id}-"

    def runs(self) -> Iterator[tuple[int, float]]:
        """The job id and submit time of each run that has been exported."""
        with _naming(self._path):
            yield from self._db.execute("SELECT job, submitted_at FROM runs")

    def adding(self, rows: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        """Passes on rows that start with a job id and a submit time, and adds their runs."""
        while batch := list(islice(rows, _BATCH)):
            with _naming(self._path):
                self._db.executemany("INSERT INTO runs VALUES (?2, ?1)", (row[:2] for row in batch))
            self._added += len(batch)
            yield from batch

    def deliver_to_standard_output(self, lines: Iterable[str]) -> None:
        """A crash between the writing and the commit gives these records again. It never loses them."""
        self._recover(self._last_directory())
        output.to_standard_output(lines)
        self._execute("COMMIT")

    def deliver_to_directory(self, directory: Path, suffix: str, lines: Iterable[str]) -> None:
        """Writes a new file there, unless there is no new record.

        The one commit records both the runs and the name of the hidden draft that holds them. So the next
        export can tell whether a draft that a crash has left must be published or deleted.
        """
        directory = directory.absolute()
        name = f"jobs-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(6)}.{suffix}"
        draft = directory / (self._draft_prefix + name)
        self._recover({directory, *self._last_directory()})
        try:
            directory.mkdir(0o700, exist_ok=True)
            output.write_draft(draft, lines)
            if not self._added:
                draft.unlink()
                return
            self._execute("INSERT INTO files VALUES (?, ?)", name, str(directory))
            self._execute("COMMIT")
            output.publish(draft, directory / name)
        except OSError as error:
            raise BurstError(
                f"cannot write to {directory}: {error.strerror}. The next export makes up for this one"
            ) from error

    def _last_directory(self) -> set[Path]:
        rows = self._execute("SELECT directory FROM files ORDER BY rowid DESC LIMIT 1")
        return {Path(directory) for (directory,) in rows}

    def _recover(self, directories: set[Path]) -> None:
        try:
            for draft in [each for place in directories for each in place.glob(f"{self._draft_prefix}*")]:
                name = draft.name.removeprefix(self._draft_prefix)
                if self._execute("SELECT 1 FROM files WHERE name = ?", name).fetchone():
                    output.publish(draft, draft.with_name(name))
                else:
                    draft.unlink()
        except OSError as error:
            raise BurstError(f"cannot finish the export that was interrupted: {error}") from error

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        with _naming(self._path):
            return self._db.execute(statement, values)


@contextmanager
def open_cursor(path: Path) -> Iterator[Cursor]:
    """Makes the file if it is missing. Other exports that use it wait until this one has ended."""
    with _naming(path):
        if not path.exists():
            path.touch(0o600)
        db = sqlite3.connect(path.absolute(), timeout=_LOCK_TIMEOUT, isolation_level=None)
    with closing(db):
        with _naming(path):
            _lock_and_prepare(db, path)
            cursor = Cursor(db, path)
        yield cursor


def _lock_and_prepare(db: sqlite3.Connection, path: Path) -> None:
    db.execute("BEGIN EXCLUSIVE")
    db.execute("PRAGMA locking_mode = EXCLUSIVE")  # the lock outlasts each commit
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        for statement in _TABLES:
            db.execute(statement)
        db.execute("INSERT INTO identity VALUES (?)", (secrets.token_hex(4),))
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute("COMMIT")
        db.execute("BEGIN")
    elif db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise BurstError(f"{path} is not a cursor of `slurm-burst export`, so it is left alone")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Says that an error is the cursor's. The journal's reader would otherwise take it for its own."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if "is locked" in str(error):  # Python 3.10 does not give SQLite's error code
            raise BurstError(f"another export is still using the cursor {path}") from error
        raise BurstError(f"cannot use the cursor {path}: {getattr(error, 'strerror', error)}") from error
