"""Each run's part of what the books charge to its job, with boot and idle time apportioned."""

import math
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from slurm_burst.journal import books
from slurm_burst.journal.split import HOUR, Amount, JobKey, split

_HOURS = """
    SELECT start, part, cost, seconds, unpriced FROM job_hours
        WHERE job = ?1 AND born = ?2 AND start >= ?3 AND start < ?4
    UNION ALL SELECT start, part, cost, seconds, unpriced FROM unsettled_hours WHERE job = ?1 AND born = ?2
"""


class _Run(NamedTuple):
    submitted_at: float
    allocated_at: float
    started_at: float  # its end, if it never started
    ended_at: float  # in the future, if it is open


class RunCosts:
    """Reads the books for the hours from `first` until `last`, and has `split` work out the others.

    Those go into the temporary table `unsettled_hours`. After a takeover or an upgrade, they can be too many
    to keep in memory.
    """

    def __init__(self, db: sqlite3.Connection, now: float) -> None:
        self._db, self._now = db, now
        self._recent_by_run = lru_cache(1024)(self._by_run)
        self.last = last = books.settled_until(db)
        self.first = first = min(books.detailed_since(db), last)
        db.execute(
            "CREATE TEMP TABLE unsettled_hours (job INTEGER, born REAL, start, part, cost, seconds, unpriced)"
        )
        of_format_2 = range(books.first_hour(db) or first, first, HOUR)
        for hour in (*of_format_2, *range(last, math.ceil(now), HOUR)):
            items = split(db, hour, min(hour + HOUR, now)).items()
            db.executemany(
                "INSERT INTO unsettled_hours VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((*item.job, hour, item.part, *amount) for item, amount in items if item.job),
            )
        db.execute("CREATE INDEX temp.unsettled_hours_by_job ON unsettled_hours (job, born)")

    def of_run(self, job: int, born: float, submitted_at: float) -> Amount:
        return self._recent_by_run(job, born)[submitted_at]

    def _by_run(self, job: int, born: float) -> dict[float, Amount]:
        """The books keep a job by the hour. An hour that two of its runs share is divided between them."""
        query = (
            "SELECT submitted_at, allocated_at, coalesce(started_at, ended_at, ?1), coalesce(ended_at, ?1)"
            " FROM runs WHERE job = ?2 AND born = ?3 ORDER BY submitted_at"
        )
        runs = [_Run(*row) for row in self._db.execute(query, (self._now + HOUR, job, born))]
        totals = {run.submitted_at: Amount() for run in runs}
        for hour, part, cost, seconds, unpriced in self._db.execute(
            _HOURS, (job, born, self.first, self.last)
        ):
            for total, share in zip(totals.values(), _shares(runs, hour, part), strict=True):
                total.add(cost * share, seconds * share, unpriced * share)
        return totals

    def growing_at(self, moment: float) -> set[JobKey]:
        """The jobs that pay for a node that is idle or booting at that moment."""
        items = split(self._db, moment, moment + 1)
        return {item.job for item in items if item.job and item.part != "jobs"}


def _shares(runs: Sequence[_Run], hour: float, part: str) -> list[float]:
    """Running time goes by how long each run ran in that hour, and boots by how long each waited.

    The rest goes to the last run that had begun. That keeps an earlier run's cost from changing later.
    """
    end = hour + HOUR
    spans = [run[2:] if part == "jobs" else run[1:3] for run in runs]
    seconds = [max(0, min(until, end) - max(since, hour)) for since, until in spans]
    if part != "idle" and (whole := sum(seconds)):
        return [each / whole for each in seconds]
    payer = ([run for run in runs if run.allocated_at < end] or runs[:1])[-1]
    return [float(run is payer) for run in runs]
