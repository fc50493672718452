"""Rolls finished hours up, so that a report need not go through every run."""

import sqlite3
from collections import defaultdict

from slurm_burst.journal.split import DAY, HOUR, Amount, JobKey, split

# By then nearly all news of an hour has come.
_LAG = 120
_HOUR_WEIGHT = 20


def settled_until(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT settled_until FROM books").fetchone()[0])


def reopen(db: sqlite3.Connection, moment: float) -> None:
    db.execute("UPDATE books SET settled_until = ? WHERE settled_until > ?", (moment // HOUR * HOUR, moment))


def settle(db: sqlite3.Connection, now: float, effort: float = 2000) -> None:
    """Stops after about `effort` rows, so that a long catch-up never holds up a pass."""
    hour = settled_until(db)
    while hour + HOUR + _LAG <= now and effort > 0:
        effort -= _HOUR_WEIGHT + _settle_hour(db, hour)
        hour += HOUR
        db.execute("UPDATE books SET settled_until = ?", (hour,))


def prune(db: sqlite3.Connection, before: float) -> None:
    """Sums go by whole days, so that no day is left in part."""
    day = before // DAY * DAY
    db.execute("DELETE FROM runs WHERE ended_at < ?", (day,))
    db.execute("DELETE FROM totals WHERE length IN (?, ?) AND start < ?", (HOUR, DAY, day))
    jobs = db.execute("SELECT job, born FROM job_hours WHERE start < ?", (day,)).fetchall()
    db.execute("DELETE FROM job_hours WHERE start < ?", (day,))
    _total_jobs(db, set(jobs))
    db.execute("UPDATE books SET settled_until = ? WHERE settled_until < ?", (day, day))


def _settle_hour(db: sqlite3.Connection, hour: int) -> int:
    totals: dict[tuple[object, ...], Amount] = defaultdict(Amount)
    jobs: dict[JobKey, Amount] = defaultdict(Amount)
    for item, amount in split(db, hour, hour + HOUR).items():
        totals[item[:4]].add(*amount)
        if item.job:
            jobs[item.job].add(*amount)
    earlier = db.execute("SELECT job, born FROM job_hours WHERE start = ?", (hour,)).fetchall()
    db.execute("DELETE FROM job_hours WHERE start = ?", (hour,))
    db.executemany(
        "INSERT INTO job_hours VALUES (?, ?, ?, ?, ?, ?)",
        ((*job, hour, *amount) for job, amount in jobs.items()),
    )
    _total_jobs(db, {*earlier, *jobs})
    db.execute("DELETE FROM totals WHERE length = ? AND start = ?", (HOUR, hour))
    db.executemany(
        "INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        ((HOUR, hour, *key, *amount) for key, amount in totals.items()),
    )
    if (hour + HOUR) % DAY == 0:
        day = hour + HOUR - DAY
        db.execute("DELETE FROM totals WHERE length = ? AND start = ?", (DAY, day))
        db.execute(
            "INSERT INTO totals SELECT ?, ?, queue, part, user, account, sum(cost), sum(seconds),"
            " sum(unpriced) FROM totals WHERE length = ? AND start BETWEEN ? AND ?"
            " GROUP BY queue, part, user, account",
            (DAY, day, HOUR, day, hour),
        )
    return len(jobs)


def _total_jobs(db: sqlite3.Connection, jobs: set[JobKey]) -> None:
    db.executemany("DELETE FROM job_totals WHERE job = ? AND born = ?", jobs)
    db.executemany(
        "INSERT INTO job_totals SELECT job, born, min(start), max(start), sum(cost) FROM job_hours"
        " WHERE job = ? AND born = ? GROUP BY job, born",
        jobs,
    )
