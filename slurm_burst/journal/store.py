"""The journal's one writer."""

import itertools
import json
import sqlite3
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from slurm_burst import hostlist
from slurm_burst.core.reason_formats import to_json
from slurm_burst.core.state import State
from slurm_burst.journal import lifetimes, migrations
from slurm_burst.journal.events import LoggedEvent
from slurm_burst.journal.migrations import JournalError
from slurm_burst.journal.records import CODECS
from slurm_burst.text import counted

T = TypeVar("T")

_MAX_EVENTS = 5_000_000
_UNWRITTEN_LIMIT = 50_000
_SIDE_FILES = ("-wal", "-shm")


def _is_damage(error: Exception) -> bool:
    """SQLite's subclasses stand for a full disk, a lock or a failing device, where the file is sound."""
    return type(error) is sqlite3.DatabaseError or "no such table" in str(error)


class Journal:
    """The working state, the history and the ledger, in SQLite. With no path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._saved: dict[str, dict[Any, Any]] = {kind: {} for kind in CODECS}
        self._events: deque[LoggedEvent] = deque(maxlen=_UNWRITTEN_LIMIT)
        self._writes: deque[Callable[[sqlite3.Connection], object]] = deque(maxlen=_UNWRITTEN_LIMIT)
        self.id = uuid.uuid4().hex
        self.damage = ""  # what had to be dropped or replaced, until it has been reported
        self.has_gaps = False  # some working records could not be read
        self.times_made = 0  # rises when an empty journal is made, as after the file is deleted
        self.times_merged = 0  # rises when another daemon may have left runs open

    def load(self) -> State:
        """The working state. Raises JournalError for a format that is newer, or that fails to migrate."""
        try:
            return self._read(self._open())
        except (sqlite3.Error, OSError) as error:
            if _is_damage(error):
                self._move_aside(error)
            return State()

    def load_copy_of(self, path: Path) -> State:
        """Reads another journal's working state without touching it."""
        try:
            with closing(migrations.open_read_only(path)) as db:
                migrations.require_current(db, path)
                return self._read(db)
        except sqlite3.Error:
            return State()

    def query(self, read: Callable[[sqlite3.Connection], T]) -> T:
        """The result of `read` on what has been saved so far."""
        try:
            return read(self._open())
        except (sqlite3.Error, OSError) as error:
            raise JournalError(f"cannot read the journal {self._path}: {error}") from error

    def change(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """The result of `work`, which runs at once in a transaction of its own."""
        try:
            with self._open() as db:
                return work(db)
        except (sqlite3.Error, OSError) as error:
            raise JournalError(f"cannot write the journal {self._path}: {error}") from error

    def note_merge(self) -> None:
        self.times_merged += 1

    def add(self, event: LoggedEvent) -> None:
        self._events.append(event)

    def write(self, statement: Callable[[sqlite3.Connection], object]) -> None:
        """Runs it within the next save."""
        self._writes.append(statement)

    def write_lifetimes(self, rows: Sequence[lifetimes.InstanceRow]) -> None:
        """Saves instances' rows. Most of a row also follows from the working record, while there is one."""
        self.write(lambda db: lifetimes.write(db, rows))

    def prune(self, before: float) -> None:
        """Deletes old events. Instances and runs go with the sums that rest on them, in books.py."""

        def delete(db: sqlite3.Connection) -> None:
            kept = db.execute("SELECT id FROM events WHERE at >= ? ORDER BY id LIMIT 1", (before,)).fetchone()
            (last,) = db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()
            first = max(kept[0] if kept else last + 1, last - _MAX_EVENTS)
            db.execute("DELETE FROM subjects WHERE event < ?", (first,))
            db.execute("DELETE FROM events WHERE id < ?", (first,))

        self.write(delete)

    def save(self, state: State) -> None:
        """Writes what has changed, in one transaction. What fails to be written is tried again next time."""
        try:
            db = self._open()
            with db:
                for event in self._events:
                    _insert_event(db, event)
                for statement in self._writes:
                    statement(db)
                # Last, since a working record is newer than any queued row of the same instance.
                for kind, codec in CODECS.items():
                    self._save_kind(db, kind, codec.records_in(state))
        except (sqlite3.Error, OSError) as error:
            if _is_damage(error):
                self._move_aside(error)
            raise JournalError(f"cannot write the journal {self._path}: {error}") from error
        self._saved = {kind: dict(codec.records_in(state)) for kind, codec in CODECS.items()}
        self._events.clear()
        self._writes.clear()

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _save_kind(self, db: sqlite3.Connection, kind: str, records: dict[Any, Any]) -> None:
        saved = self._saved[kind]
        if not (records or saved):
            return
        changed = {key: record for key, record in records.items() if saved.get(key) is not record}
        if changed:
            rows = ((kind, str(key), CODECS[kind].encode(r)) for key, r in changed.items())
            db.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?, ?)", rows)
            if kind == "instances":
                lifetimes.write(db, map(lifetimes.row_of, changed.values()))
        if dropped := saved.keys() - records.keys():
            db.executemany(
                "DELETE FROM memory WHERE kind = ? AND key = ?", ((kind, str(key)) for key in dropped)
            )

    def _read(self, db: sqlite3.Connection) -> State:
        state, unreadable = State(), []
        self._saved = {kind: {} for kind in CODECS}
        for kind, codec in CODECS.items():
            records = codec.records_in(state)
            query = "SELECT key, CAST(record AS BLOB) FROM memory WHERE kind = ?"
            for key, text in db.execute(query, (kind,)):
                try:
                    key = codec.key_type(key)
                    records[key] = codec.decode(text)
                except ValueError:
                    unreadable.append(kind)
                # The next save deletes the row of a record that is not in the state.
                self._saved[kind][key] = records.get(key)
        (self.id,) = db.execute("SELECT key FROM memory WHERE kind = 'journal'").fetchone() or (self.id,)
        if unreadable:
            self.has_gaps, kinds = True, ", ".join(dict.fromkeys(unreadable))
            self.damage = f"dropped {counted(len(unreadable), 'unreadable record')} ({kinds}) of the journal"
        return state

    def _open(self) -> sqlite3.Connection:
        path = self._path
        if self._db and (not path or (path.exists() and path.stat().st_ino == self._inode)):
            return self._db
        self.close()
        if path:
            if path.exists():
                # Even to open and close a journal for writing can change its file.
                with suppress(sqlite3.OperationalError), closing(migrations.open_read_only(path)) as db:
                    migrations.format_of(db, path)
            else:
                for suffix in _SIDE_FILES:
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                path.touch(0o600)  # it holds every user's jobs
            self._inode = path.stat().st_ino
        db = sqlite3.connect(path or ":memory:", timeout=2)
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        found = migrations.format_of(db, self._path)
        db.execute("PRAGMA journal_mode = WAL")
        # A power cut may lose the last moments, which the instances' tags make up for.
        db.execute("PRAGMA synchronous = NORMAL")
        if not found:
            schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
            stamp = f"INSERT INTO memory VALUES ('journal', '{self.id}', '{{}}')"
            db.executescript(f"BEGIN; {schema}; {stamp}; PRAGMA user_version = 1; COMMIT")
            self._saved = {kind: {} for kind in CODECS}
            self.times_made += 1
        migrations.migrate(db, self._path, keep_copy=bool(found))

    def _move_aside(self, error: Exception) -> None:
        self.close()
        if self._path:
            names = (f"{self._path}.damaged" + f"-{number}" * (number > 1) for number in itertools.count(1))
            kept = next(name for name in names if not Path(name).exists())
            self._path.replace(kept)
            self.damage = f"{self._path} was damaged ({str(error)[:200]}) and is kept as {kept}"


def _insert_event(db: sqlite3.Connection, event: LoggedEvent) -> None:
    reason = to_json(event.reason)
    text = reason.pop("message")
    row = (event.at, event.level, event.kind, text, hostlist.fold(event.nodes), json.dumps(reason))
    id = db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
    subjects = {*(f"node:{name}" for name in event.nodes), *(f"job:{job}" for job in event.jobs)}
    db.executemany("INSERT INTO subjects VALUES (?, ?)", ((subject, id) for subject in subjects))
