"""Gets what `why` needs beyond Slurm: from the journal if this user may read it, else from the daemon."""

import json
import time
from pathlib import Path

from slurm_burst.core.reason import Reason
from slurm_burst.core.reason_formats import from_json
from slurm_burst.journal import reader
from slurm_burst.reports.daemon_client import ask
from slurm_burst.reports.history import History, find_history
from slurm_burst.reports.privacy import Viewer


def history_of(state_dir: Path, subject: str) -> History:
    if reader.readable(state_dir):
        with reader.reading(state_dir) as db:
            return find_history(db, subject, Viewer(), time.time())
    return History(**ask(state_dir, subject))


def overflow_of(state_dir: Path, job: str) -> list[Reason]:
    """When a pending job will overflow, or why it will not. Empty if no queue takes its partition's jobs."""
    return list(map(from_json, ask(state_dir, json.dumps({"command": "overflow", "job": job}))["reasons"]))
