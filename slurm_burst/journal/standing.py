"""Why a report from this journal may mislead.

Each reason is a sentence for the reader of the report, or "" if there is none.
"""

import json
import sqlite3
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from slurm_burst.journal import books
from slurm_burst.text import printable, utc_day


def note_directory(db: sqlite3.Connection, directory: str) -> None:
    """Keeps where the controllers' shared files are, since a report does not ask Slurm."""
    db.execute("UPDATE sharing SET directory = ?1 WHERE directory != ?1", (directory,))


def why_incomplete(db: sqlite3.Connection, start: float, end: float) -> str:
    """Why costs of that period are missing."""
    reasons = [why_behind(db)]
    if books.has_pruned(db, start, end):
        day = utc_day(books.pruned_before(db))
        reasons.append(f"costs from before {day} are older than `sync.history`, and have been deleted")
    return "; ".join(filter(None, reasons))


def why_currencies_mix(db: sqlite3.Connection, start: float, end: float) -> str:
    """Why amounts of that period may be in another currency. An instance can keep its price until it ends."""
    query = "SELECT 1 FROM instances WHERE (ended_at IS NULL OR ended_at > ?) AND launched_at < ? LIMIT 1"
    current = books.currency(db)
    earlier = [
        f"{name} until {time.strftime('%Y-%m-%dT%H:%MZ', time.gmtime(until))}"
        for (since, name), (until, _) in pairwise(books.currencies(db))
        if name != current and db.execute(query, (max(since, start), min(until, end))).fetchone()
    ]
    if not earlier:
        return ""
    return f"`currency` was {' and '.join(earlier)}, and prices from then are shown as {current} unconverted"


def why_behind(db: sqlite3.Connection) -> str:
    """Why the journal lacks some of what the cluster's controllers have recorded."""
    (directory,) = db.execute("SELECT directory FROM sharing").fetchone()
    (id,) = db.execute("SELECT key FROM memory WHERE kind = 'journal'").fetchone() or ("",)
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        shared = json.loads(Path(directory, "shared.json").read_bytes()) if directory else {}
        if shared["journal"] and not shared["journal"].startswith(id):
            where = printable(shared.get("host") or "the other controller", 255)
            return f"this controller's journal is behind, since {where} was in charge last; run this there"
    if books.has_backlog(db):
        return "the daemon is still reading older jobs from StateSaveLocation; run this again in some minutes"
    return ""
