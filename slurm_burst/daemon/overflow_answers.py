"""Answers `why` for a job that waits in one of the site's partitions."""

from dataclasses import replace
from typing import Any

from slurm_burst.core.overflow.explaining import explain
from slurm_burst.core.reason_formats import to_json
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.daemon.context import Context
from slurm_burst.daemon.overflow_reader import partitions_read
from slurm_burst.daemon.passes import Pass
from slurm_burst.reports.privacy import Viewer


class OverflowAnswers:
    """It reads the one job afresh, and judges it by the state that the last pass left."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._snapshot: Snapshot | None = None

    def note(self, done: Pass) -> None:
        state, has_overflow = self._context.state, done.snapshot.config.overflow
        self._snapshot = replace(done.snapshot, state=state.frozen(), waiting=None) if has_overflow else None

    def answer(self, job: str, viewer: Viewer) -> dict[str, Any]:
        """May be called from any thread."""
        if not (snapshot := self._snapshot):
            return {"reasons": []}
        ports, config = self._context.ports, snapshot.config
        read = ports.overflow.waiting_jobs(partitions_read(config), config.overflow, only=job)
        read = replace(read, jobs=[each for each in read.jobs if viewer.sees("jobs", each.job.user)])
        # A grant's size and another user's limit are for the job's own user to see.
        is_own = not viewer.user or all(each.job.user == viewer.user for each in read.jobs)
        found = explain(replace(snapshot, now=ports.clock()), read)
        return {"reasons": [to_json(each if is_own else each.redacted()) for each in found]}
