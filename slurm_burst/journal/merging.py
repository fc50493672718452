"""Merges the rows and sums of the shared history into the journal."""

import sqlite3
from collections.abc import Iterable, Sequence

from slurm_burst.journal import books, lifetimes, runs
from slurm_burst.journal.history_files import Row, Summary
from slurm_burst.journal.lifetimes import InstanceRow
from slurm_burst.journal.runs import RunRow
from slurm_burst.journal.split import DAY


def _certainty(run: str) -> str:
    """Ranks two versions of a run: an end that Slurm showed, one that was inferred, and no end."""
    return (
        f"({run}.ended_at IS NOT NULL, {run}.state != 'UNKNOWN', {run}.state != 'REQUEUED',"
        f" {run}.started_at IS NOT NULL, ({run}.state = 'UNKNOWN') * coalesce({run}.ended_at, 0))"
    )


_MERGE_RUN = f"""
{runs.INSERT} ON CONFLICT (job, submitted_at) DO UPDATE SET
    born = min(born, excluded.born), allocated_at = min(allocated_at, excluded.allocated_at),
    state = excluded.state, started_at = excluded.started_at, ended_at = excluded.ended_at,
    exit_code = excluded.exit_code
WHERE {_certainty("excluded")} >= {_certainty("runs")}
"""


def merge_news(db: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """Merges rows that were shared later than any that the journal has read.

    No instance that has ended is opened again. If one was found again, the ledger's own files tell that.
    """

    def reopens(row: Row) -> bool:
        own = isinstance(row, InstanceRow) and row.ended_at is None and lifetimes.find(db, row.id)
        return bool(own and own.ended_at)

    _merge(db, [row for row in rows if not reopens(row)], _MERGE_RUN)


def merge_backlog(db: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """Merges rows that may be older than the journal's. They neither open a row nor end an open one."""

    def adds_something(row: Row) -> bool:
        if row.ended_at is None:
            return False
        own = lifetimes.find(db, row.id) if isinstance(row, InstanceRow) else None
        return not own or (own.ended_at is not None and own.ended_at <= row.ended_at)

    _merge(db, list(filter(adds_something, rows)), f"{_MERGE_RUN} AND runs.ended_at IS NOT NULL")


def _merge(db: sqlite3.Connection, rows: Sequence[Row], merge_run: str) -> None:
    (last,) = db.execute("SELECT coalesce(max(id), 0) FROM unshared").fetchone()
    lifetimes.write(db, (row for row in rows if isinstance(row, InstanceRow)))
    db.executemany(merge_run, (row for row in rows if isinstance(row, RunRow)))
    # Triggers have listed the rows that changed. They need no sharing, but their hours need new sums.
    query = "SELECT min(allocated_at) FROM unshared CROSS JOIN runs USING (job, submitted_at) WHERE id > ?"
    if (earliest := db.execute(query, (last,)).fetchone()[0]) is not None:
        books.reopen(db, earliest)
    db.execute("DELETE FROM unshared WHERE id > ?", (last,))


def close_unseen(db: sqlite3.Connection, rows: Iterable[Row]) -> None:
    """Ends open rows of which the shared history knows nothing, at the journal's last sight of them."""
    (seen_at,) = db.execute("SELECT jobs_read_at FROM books").fetchone()
    for row in rows:
        if isinstance(row, InstanceRow):
            lifetimes.write(db, [row._replace(ended_at=max(seen_at, row.launched_at))])
        else:
            end = max(seen_at, row.started_at or row.allocated_at)
            db.execute(_MERGE_RUN, row._replace(state="UNKNOWN", ended_at=end))
            books.reopen(db, end)


def adopt_sums(db: sqlite3.Connection, summary: Summary) -> None:
    """Takes the accounts' spend from the summary, until the journal has worked it out for itself."""
    books.reopen(db, summary.until)
    if summary.currencies:
        db.execute("DELETE FROM currencies")
        db.executemany("INSERT INTO currencies VALUES (?, ?)", summary.currencies)
    db.execute(
        "DELETE FROM account_days WHERE day >= ?",
        (min(books.accounts_until(db), summary.until) // DAY * DAY,),
    )
    db.executemany(
        "INSERT INTO account_days VALUES (?, ?, ?)"
        " ON CONFLICT (day, account) DO UPDATE SET cost = max(cost, excluded.cost)",
        summary.account_days,
    )
    db.execute(
        "UPDATE books SET accounts_until = ?, pruned_before = max(pruned_before, ?)",
        (summary.until, summary.pruned_before),
    )
