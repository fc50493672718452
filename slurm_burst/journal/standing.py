"""Whether a journal has all that the cluster's controllers have recorded."""

import json
import sqlite3
from contextlib import suppress
from pathlib import Path

from slurm_burst.journal import books
from slurm_burst.text import printable


def why_incomplete(db: sqlite3.Connection) -> str:
    """A sentence for the reader of a report, or "" if nothing is known to be missing."""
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
