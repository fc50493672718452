"""The journal's one writer."""

import sqlite3
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from slurm_burst import hostlist
from slurm_burst.errors import BurstError
from slurm_burst.journal.events import Event
from slurm_burst.plan.memory import Backoff, Breaker, Catalog, Launch, Memory, Requeue, Tracked

FORMAT = 1
_MAX_EVENTS = 5_000_000
_UNWRITTEN_LIMIT = 50_000
_KINDS = {
    "instances": Tracked,
    "launches": Launch,
    "backoffs": Backoff,
    "breakers": Breaker,
    "requeues": Requeue,
    "catalogs": Catalog,
    "shielded": float,
}
# An offering without a window closes at infinity, which plain JSON cannot hold.
_CODECS: dict[str, TypeAdapter[Any]] = {
    kind: TypeAdapter(list[record], config={"ser_json_inf_nan": "constants"})  # type: ignore[valid-type]
    for kind, record in _KINDS.items()
}


class JournalError(BurstError):
    pass


def _is_damage(error: Exception) -> bool:
    """SQLite's subclasses stand for a full disk, a lock or a failing device, where the file is sound."""
    return type(error) is sqlite3.DatabaseError or "no such table" in str(error)


class Journal:
    """With no path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._saved: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
        self._events: deque[Event] = deque(maxlen=_UNWRITTEN_LIMIT)
        self._writes: deque[Callable[[sqlite3.Connection], object]] = deque(maxlen=_UNWRITTEN_LIMIT)
        self.id = uuid.uuid4().hex
        self.damage = ""  # what was wrong with a file that had to be replaced

    def load(self) -> Memory:
        try:
            return self._read(self._open())
        except (sqlite3.Error, ValidationError, OSError) as error:
            if isinstance(error, ValidationError) or _is_damage(error):
                self._set_aside(error)
            return Memory()

    def load_copy_of(self, path: Path) -> Memory:
        """Reads another journal's memory without touching it."""
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
                return self._read(db)
        except (sqlite3.Error, ValidationError):
            return Memory()

    def add(self, event: Event) -> None:
        self._events.append(event)

    def write(self, statement: Callable[[sqlite3.Connection], object]) -> None:
        """Runs it within the next save."""
        self._writes.append(statement)

    def close_instance(self, tracked: Tracked) -> None:
        """The last word on one that leaves memory."""
        self.write(lambda db: db.execute(_UPSERT_INSTANCE, _history_row(tracked)))

    def prune(self, before: float) -> None:
        def delete(db: sqlite3.Connection) -> None:
            kept = db.execute("SELECT id FROM events WHERE at >= ? ORDER BY id LIMIT 1", (before,)).fetchone()
            (last,) = db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()
            first = max(kept[0] if kept else last + 1, last - _MAX_EVENTS)
            db.execute("DELETE FROM subjects WHERE event < ?", (first,))
            db.execute("DELETE FROM events WHERE id < ?", (first,))
            db.execute("DELETE FROM instances WHERE ended_at < ?", (before,))

        self.write(delete)

    def save(self, memory: Memory) -> None:
        """Writes what has changed, in one transaction. What fails to be written is tried again next time."""
        try:
            db = self._open()
            with db:
                for kind in _KINDS:
                    self._save_kind(db, kind, getattr(memory, kind))
                for event in self._events:
                    _insert_event(db, event)
                for statement in self._writes:
                    statement(db)
        except (sqlite3.Error, OSError) as error:
            if _is_damage(error):
                self._set_aside(error)
            raise JournalError(f"cannot write the journal {self._path}: {error}") from error
        self._saved = {kind: dict(getattr(memory, kind)) for kind in _KINDS}
        self._events.clear()
        self._writes.clear()

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _save_kind(self, db: sqlite3.Connection, kind: str, records: dict[str, Any]) -> None:
        saved = self._saved[kind]
        changed = {key: record for key, record in records.items() if saved.get(key) is not record}
        if changed:
            rows = ((kind, key, _CODECS[kind].dump_json([r]).decode()[1:-1]) for key, r in changed.items())
            db.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?, ?)", rows)
            if kind == "instances":
                db.executemany(_UPSERT_INSTANCE, map(_history_row, changed.values()))
        if dropped := saved.keys() - records.keys():
            db.executemany("DELETE FROM memory WHERE kind = ? AND key = ?", ((kind, key) for key in dropped))

    def _read(self, db: sqlite3.Connection) -> Memory:
        memory = Memory()
        for kind, codec in _CODECS.items():
            rows = dict(db.execute("SELECT key, record FROM memory WHERE kind = ?", (kind,)))
            records = codec.validate_json(f"[{','.join(rows.values())}]")
            getattr(memory, kind).update(zip(rows, records, strict=True))
        (self.id,) = db.execute("SELECT key FROM memory WHERE kind = 'journal'").fetchone() or (self.id,)
        self._saved = {kind: dict(getattr(memory, kind)) for kind in _KINDS}
        return memory

    def _open(self) -> sqlite3.Connection:
        path = self._path
        if self._db and (not path or (path.exists() and path.stat().st_ino == self._inode)):
            return self._db
        self.close()
        if path:
            if not path.exists():
                self._remove_side_files(path)
            # It holds every user's jobs.
            path.touch(0o600)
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
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise JournalError(f"{self._path} has format {found}, from a newer slurm-burst; upgrade this one")
        db.execute("PRAGMA journal_mode = WAL")
        # A power cut may lose the last moments, which the instances' tags make up for.
        db.execute("PRAGMA synchronous = NORMAL")
        if not found:
            schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
            stamp = f"INSERT INTO memory VALUES ('journal', '{self.id}', '{{}}')"
            db.executescript(f"BEGIN; {schema}; {stamp}; PRAGMA user_version = {FORMAT}; COMMIT")
            self._saved = {kind: {} for kind in _KINDS}

    def _set_aside(self, error: Exception) -> None:
        self.close()
        if self._path:
            self._path.replace(f"{self._path}.damaged")
            self.damage = f"{self._path} was damaged ({str(error)[:200]}) and is kept as {self._path}.damaged"

    @staticmethod
    def _remove_side_files(path: Path) -> None:
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


# An instance that is found again after a takeover has forgotten its past; the history has not.
_UPSERT_INSTANCE = """
INSERT INTO instances VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
    node = coalesce(nullif(excluded.node, ''), node), resource = excluded.resource,
    price = coalesce(excluded.price, price), bound_at = coalesce(bound_at, excluded.bound_at),
    registered_at = coalesce(registered_at, excluded.registered_at),
    ended_at = excluded.ended_at, why_ended = excluded.why_ended
"""


def _history_row(tracked: Tracked) -> tuple[object, ...]:
    instance, location = tracked.instance, tracked.location
    return (
        *(instance.id, tracked.node, tracked.resource, location.cloud, location.region, instance.zone),
        *(instance.type, instance.capacity, tracked.price, tracked.since, tracked.bound_at or None),
        *(tracked.registered_at or None, tracked.halted_at or None, tracked.retired),
    )


def _insert_event(db: sqlite3.Connection, event: Event) -> None:
    row = (event.at, event.level, event.kind, event.text, hostlist.fold(event.nodes))
    id = db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
    subjects = {*(f"node:{name}" for name in event.nodes), *(f"job:{job}" for job in event.jobs)}
    db.executemany("INSERT INTO subjects VALUES (?, ?)", ((subject, id) for subject in subjects))
