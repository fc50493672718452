"""The runs that have ended, each with its instances and its cost."""

import sqlite3
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from slurm_burst import hostlist
from slurm_burst.journal import books
from slurm_burst.journal.run_costs import RunCosts
from slurm_burst.journal.runs import RunRow
from slurm_burst.journal.split import DAY, Amount
from slurm_burst.journal.standing import why_incomplete

# A job that shared the node may still be COMPLETING, and its end is recorded only after that.
_WAIT_FOR_OTHER_JOBS = 120


class UsedInstance(NamedTuple):
    """An instance that a run had."""

    id: str
    node: str
    cloud: str
    cloud_account: str | None
    region: str
    zone: str
    type: str
    capacity: str


class FinishedRun(NamedTuple):
    """One run of a job, as `sacct --duplicates` lists them."""

    row: RunRow
    instances: list[UsedInstance]
    amount: Amount
    is_final: bool  # no more is going to be charged to it


_RUNS = f"""
    SELECT {", ".join(RunRow._fields)},
        EXISTS (SELECT 1 FROM runs AS other WHERE job = runs.job AND submitted_at != runs.submitted_at)
    FROM runs WHERE ended_at >= ? AND ended_at < ? ORDER BY ended_at
"""
_LAST_INSTANCE = f"""
    SELECT {", ".join(UsedInstance._fields)}, ended_at, why_ended = '' FROM instances
    WHERE node = ? AND launched_at < ? ORDER BY launched_at DESC LIMIT 1
"""


def finished_runs(
    db: sqlite3.Connection,
    start: float,
    end: float,
    now: float,
    skip: Callable[[int, float], bool] | None = None,
) -> Iterator[FinishedRun]:
    """Those that ended in that period, in the order of their ends. `skip` gets a job id and a submit time."""
    costs = RunCosts(db, now)
    growing = costs.still_growing()
    (jobs_read_at,) = db.execute("SELECT jobs_read_at FROM books").fetchone()
    known_until = min(now, max(jobs_read_at, books.settled_until(db))) - _WAIT_FOR_OTHER_JOBS
    if why_incomplete(db):
        known_until = 0
    for values in db.execute(_RUNS, (start, end)):
        if skip and skip(values[0], values[1]):
            continue
        row, may_have_other_runs = RunRow._make(values[:-1]), values[-1]
        assert row.ended_at is not None
        job = (row.job, row.born)
        instances, is_final = [], row.ended_at <= known_until and job not in growing
        for node in hostlist.expand(row.nodes):
            if found := _instance_of(db, row, row.ended_at, node):
                instances.append(UsedInstance._make(found[:-2]))
                ended_at, has_no_reason = found[-2:]
                # After a takeover or a lost journal, such an end is a guess until the cloud has been listed.
                is_final = is_final and not (ended_at and has_no_reason and now - ended_at < DAY)
        amount = costs.of_run(job, row.submitted_at) if may_have_other_runs else costs.of_job(job)
        yield FinishedRun(row, instances, amount, is_final)


def _instance_of(db: sqlite3.Connection, run: RunRow, ended_at: float, node: str) -> tuple[Any, ...] | None:
    """The one on which it started, or else the last that it waited for."""
    # Slurm rounds its times down to whole seconds.
    at_start = [(run.started_at + 1, run.started_at)] if run.started_at else []
    for launched_before, ended_after in (*at_start, (ended_at, run.allocated_at)):
        found: tuple[Any, ...] | None = db.execute(_LAST_INSTANCE, (node, launched_before)).fetchone()
        if found and (found[-2] is None or found[-2] > ended_after):
            return found
    return None
