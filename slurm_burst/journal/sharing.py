"""Keeps a journal's runs and instances alike with the shared history, in both directions.

A daemon that takes charge reads the summary and the log after it, which makes each account's spend whole at
once. The part of the log before the summary is its backlog, and is read a file at a time.
"""

import math
import sqlite3
from dataclasses import replace

from slurm_burst.journal import accounts, allocations, books, lifetimes, merging, runs, standing
from slurm_burst.journal.folder import Folder
from slurm_burst.journal.history_files import (
    HistoryFiles,
    Position,
    Row,
    Summary,
    begun_at,
    key_of,
    latest_rows,
    lines_about,
)
from slurm_burst.journal.runs import RunRow
from slurm_burst.journal.split import DAY, HOUR

_ROWS_AT_ONCE = 2000


class Sharing:
    """Each method is given the journal within a transaction, and raises SharedError as its folder does."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._summarized: tuple[int, str] | None = None  # the hour and the log's file, at the last summary
        self._last_summary: Summary | None = None

    def catch_up(self, db: sqlite3.Connection) -> bool:
        """Merges what another daemon has shared, and returns whether there was any such thing."""
        files, position = HistoryFiles(self._folder), _position(db)
        standing.note_directory(db, self._folder.path)
        if position == (end := files.end()):
            return False
        self._summarized = self._last_summary = None
        if position is None or position.file not in files.log:
            # This log is new to the journal, and so may lack what the journal has.
            _share_again(db, since=0)
            db.execute("UPDATE sharing SET backlog_from = NULL")
            position = Position()
        elif position > end:  # a power cut has taken the last lines
            _share_again(db, since=begun_at(position.file))
        summary = files.summary()
        if summary and (position == Position() or position < summary.position):
            _skip_to(db, files, position, summary)
        else:
            for lines in files.lines_from(position):
                merging.merge_news(db, latest_rows(lines))
        _move_to(db, end)
        return True

    def share(self, db: sqlite3.Connection, now: float) -> bool:
        """Does a little of what is left to do. Returns whether it found news from another daemon."""
        waiting = db.execute("SELECT * FROM unshared ORDER BY id DESC LIMIT ?", (_ROWS_AT_ONCE,)).fetchall()
        hour, position = min(books.settled_until(db), int(now // HOUR * HOUR)), _position(db)
        is_settled = hour >= books.accounts_until(db) and now - hour < 2 * HOUR
        is_summary_due = is_settled and self._summarized != (hour, position and position.file)
        if (waiting or is_summary_due or position is None) and self.catch_up(db):
            return True
        if waiting:
            db.execute("DELETE FROM unshared WHERE id >= ?", (waiting[-1][0],))
            if rows := _rows_of(db, {each[1:] for each in waiting}):
                _move_to(db, HistoryFiles(self._folder).append(rows, now))
        if books.has_backlog(db):
            _read_backlog(db, HistoryFiles(self._folder))
        elif is_summary_due:
            self._summarize(db, hour)
        return False

    def _summarize(self, db: sqlite3.Connection, hour: int) -> None:
        files, summary, last = HistoryFiles(self._folder), _summary(db, hour), self._last_summary
        is_as_before = last and not last.instances and summary == replace(last, until=hour)
        if (files.log or summary.account_days) and not is_as_before:
            files.write_summary(summary)
            files.prune(summary.pruned_before)
        self._summarized, self._last_summary = (hour, summary.position.file), summary


def _position(db: sqlite3.Connection) -> Position | None:
    """How far the journal has read or written the log. None if it never has."""
    file, offset = db.execute("SELECT file, offset FROM sharing").fetchone()
    return None if file is None else Position(file, offset)


def _move_to(db: sqlite3.Connection, position: Position) -> None:
    db.execute("UPDATE sharing SET file = ?, offset = ?", position)


def _share_again(db: sqlite3.Connection, since: float) -> None:
    recent = "WHERE coalesce(+ended_at >= ?, 1)"
    db.execute(f"INSERT INTO unshared (instance) SELECT id FROM instances {recent}", (since,))
    db.execute(
        f"INSERT INTO unshared (job, submitted_at) SELECT job, submitted_at FROM runs {recent}", (since,)
    )


def _rows_of(db: sqlite3.Connection, keys: set[tuple[str | None, int | None, float | None]]) -> list[Row]:
    """The rows that `unshared` names, apart from those that are about to be pruned."""
    found = (lifetimes.find(db, id) if id else runs.find(db, job, at) for id, job, at in keys)
    oldest = books.pruned_before(db)
    return sorted((row for row in found if row and (row.ended_at or oldest) >= oldest), key=_in_order)


def _in_order(row: Row) -> tuple[bool, tuple[object, ...]]:
    return isinstance(row, RunRow), key_of(row)


def _summary(db: sqlite3.Connection, hour: int) -> Summary:
    day = hour // DAY * DAY
    days = db.execute("SELECT * FROM account_days WHERE day < ?", (day,)).fetchall()
    days += [(day, *each) for each in accounts.spend_by_account(db, day, hour).items()]
    instances, last_jobs = list(lifetimes.read(db, hour).values()), allocations.LastJobs(db, hour)
    # Those that pay for an idle node may have ended long ago.
    payers = {
        (run.job.id, run.submitted_at) for row in instances for run in last_jobs.on(row.node, row.launched_at)
    }
    needed = [*runs.read(db, hour), *filter(None, (runs.find(db, *key) for key in payers))]
    position = _position(db) or Position()
    return Summary(hour, position, books.pruned_before(db), days, needed, instances, books.currencies(db))


def _skip_to(db: sqlite3.Connection, files: HistoryFiles, position: Position, summary: Summary) -> None:
    """Goes on from the summary, and leaves the log between `position` and there for later."""
    merging.adopt_sums(db, summary)
    outdated: dict[object, Row] = {key_of(row): row for row in _open_rows(db)}

    def merge(rows: list[Row]) -> None:
        merging.merge_news(db, rows)
        for row in rows:
            outdated.pop(key_of(row), None)

    merge(summary.rows)
    for lines in files.lines_from(summary.position):
        merge(latest_rows(lines))
    # What was open when this journal was last in charge must not count as running until its turn comes.
    for lines in files.lines_from(position) if outdated else ():
        rows = latest_rows(lines_about(outdated.values(), lines))
        merge([row for row in rows if row.ended_at and key_of(row) in outdated])
        if not outdated:
            break
    merging.close_unseen(db, outdated.values())
    db.execute(
        "UPDATE sharing SET backlog_from = coalesce(backlog_from, ?), backlog_through = ?",
        (position.file, summary.position.file),
    )
    _read_backlog(db, files)


def _open_rows(db: sqlite3.Connection) -> list[Row]:
    return [*runs.read(db, math.inf), *lifetimes.read(db, math.inf).values()]


def _read_backlog(db: sqlite3.Connection, files: HistoryFiles) -> None:
    """Reads its next file."""
    first, last = db.execute("SELECT backlog_from, backlog_through FROM sharing").fetchone()
    name, following, *_ = (*(each for each in files.log if first <= each <= last), None, None)
    data = files.read(name) if name else None
    merging.merge_backlog(db, latest_rows((data or b"").split(b"\n")))
    if data is None or not files.is_whole(books.pruned_before(db)):
        books.keep_account_days(db)
    db.execute("UPDATE sharing SET backlog_from = ?", (following,))
