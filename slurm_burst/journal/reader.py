"""Reads the journal beside its writer."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from slurm_burst import hostlist
from slurm_burst.core.reason_formats import from_json
from slurm_burst.errors import BurstError
from slurm_burst.journal import migrations
from slurm_burst.journal.events import JOURNAL_NAME, LoggedEvent

LEVELS = ("info", "warning", "error")


def readable(state_dir: Path) -> bool:
    return os.access(state_dir / JOURNAL_NAME, os.R_OK)


def is_private(state_dir: Path) -> bool:
    """Whether there is a journal that this user may not read."""
    return os.access(state_dir / JOURNAL_NAME, os.F_OK) and not readable(state_dir)


@contextmanager
def reading(state_dir: Path) -> Iterator[sqlite3.Connection]:
    """One unchanging view."""
    path = state_dir / JOURNAL_NAME
    try:
        path.stat()
        if not readable(state_dir):
            raise BurstError(f"{path} holds every user's jobs, so only root and SlurmUser may read it")
        with closing(migrations.open_read_only(path)) as db:
            db.execute("BEGIN")
            migrations.require_current(db, path)
            yield db
    except FileNotFoundError as error:
        raise BurstError(
            f"there is no {path}; run this on the controller, once the daemon has run"
        ) from error
    except (sqlite3.Error, PermissionError) as error:
        raise BurstError(f"cannot read {path}: {error}") from error


def last_event(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])


def event_before(db: sqlite3.Connection, moment: float) -> int:
    """The id of the last one before that time. Ids rise with time, which saves an index."""
    low, high = 0, last_event(db)
    while low < high:
        middle = (low + high + 1) // 2
        (at,) = db.execute("SELECT at FROM events WHERE id >= ? ORDER BY id LIMIT 1", (middle,)).fetchone()
        low, high = (middle, high) if at < moment else (low, middle - 1)
    return low


def find_events(
    db: sqlite3.Connection,
    after: int = 0,
    through: int | None = None,
    subjects: Iterable[str] = (),
    levels: Sequence[str] = LEVELS,
    limit: int = -1,
) -> dict[int, LoggedEvent]:
    """The latest `limit` between two ids, oldest first, without their jobs."""
    about = list(subjects)
    among = (
        "id IN (SELECT event FROM subjects WHERE subject IN (SELECT value FROM json_each(:about))"
        " AND event > :after AND event <= :through)"
        if about
        else "id > :after AND id <= :through"
    )
    rows = db.execute(
        f"SELECT id, at, level, kind, text, reason, nodes FROM events WHERE {among}"
        " AND instr(:levels, level) ORDER BY id DESC LIMIT :limit",
        {
            "about": json.dumps(about),
            "after": after,
            "through": last_event(db) if through is None else through,
            "levels": " ".join(levels),
            "limit": limit,
        },
    ).fetchall()
    return {
        id: LoggedEvent(
            at, level, kind, from_json(json.loads(reason) | {"message": text}), tuple(hostlist.expand(nodes))
        )
        for id, at, level, kind, text, reason, nodes in reversed(rows)
    }


def jobs_of(db: sqlite3.Connection, event: int) -> list[int]:
    rows = db.execute("SELECT subject FROM subjects WHERE event = ?", (event,))
    return sorted(int(subject.removeprefix("job:")) for (subject,) in rows if subject.startswith("job:"))
