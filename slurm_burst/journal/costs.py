"""What a period cost: from the books for whole days and hours, and from the runs for the rest."""

import heapq
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

from slurm_burst.journal import books
from slurm_burst.journal.allocations import NO_USER
from slurm_burst.journal.split import DAY, HOUR, Amount, Item, JobKey, Origin, split
from slurm_burst.text import utc_day

GROUPS = ("account", "user", "job", "day", *Origin._fields)
# A further group, whose value is None for what is charged to no job.
HAS_JOB = "has_job"
# Three selections from `totals`.
_NOT_APPORTIONED, _APPORTIONED = "apportioned = 0", "apportioned = 1"
_JOBS_ONLY = f"{_NOT_APPORTIONED} AND part = 'jobs'"
# The user and the account of a row of job_hours, as `totals` names them.
_ITS_RUN = "FROM runs WHERE job = sums.job AND submitted_at = sums.submitted_at"
_OF_RUN = {
    "user": f"coalesce((SELECT nullif(user, '') {_ITS_RUN}), '{NO_USER}')",
    "account": f"coalesce((SELECT account {_ITS_RUN}), '')",
}

# By the groups' values and the part. What is charged to no job has None for its user and account.
Sums = dict[tuple[tuple[str | None, ...], str], Amount]


def needs_detail(groups: Sequence[str]) -> bool:
    """Whether the sums of format 2 cannot tell these groups apart."""
    known = ("user", "day", "job") if "job" in groups else ("user", "day", "account", "queue")
    return any(group not in known for group in groups)


class Period:
    """The costs between two moments. Whole hours come from the stored sums, and the rest is worked out.

    With `apportion`, boot, idle and failed time is charged to the jobs that caused it. With a `user`, only
    what is charged to that user's jobs counts. `detailed` is for groups that `needs_detail` names.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        start: float,
        end: float,
        apportion: bool = False,
        user: str | None = None,
        detailed: bool = False,
    ) -> None:
        self._db, self._apportion, self._user = db, apportion, user
        first, last = math.ceil(start / HOUR) * HOUR, min(end // HOUR * HOUR, books.settled_until(db))
        self._hours = (first, last) if first < last else (0, 0)
        ends = [(start, first), (last, end)] if first < last else [(start, end)]
        self._stored = [self._hours]
        self._counts = "1" if apportion else "part = 'jobs'"  # which rows of job_hours within those hours
        if (apportion or detailed) and (old := books.hours_to_detail(db, *map(int, self._hours))):
            ends.append((old.start, old.stop))
            self._stored = [(first, old.start), (old.stop, last)]
            self._counts += f" AND (start < {old.start} OR start >= {old.stop})"
        self._loose: dict[JobKey | None, list[tuple[float, Item, Amount]]] = defaultdict(list)
        for moment, until in (day for stretch in ends for day in self._days(*stretch)):
            for item, amount in split(db, moment, until).items():
                charged = item if apportion or item.part == "jobs" else Item(item.origin, item.part)
                if user is None or (charged.job and charged.user == user):
                    self._loose[charged.job].append((moment // DAY * DAY, charged, amount))

    def by(self, *groups: str) -> Sums:
        """The sums by any of GROUPS other than job."""
        views = (_JOBS_ONLY, _APPORTIONED) if self._apportion else (_NOT_APPORTIONED,)
        rows = (
            row
            for view in views
            for hours in self._stored
            for length, first, last in self._by_length(*hours)
            for row in self._db.execute(
                _totals_query(groups, view, of_one_user=self._user is not None),
                {"length": length, "first": first, "last": last, "user": self._user},
            )
        )
        return self._summed(groups, rows, (entry for each in self._loose.values() for entry in each))

    def job_by(self, job: JobKey, *groups: str) -> Sums:
        """One job's sums, by any other of GROUPS."""
        keys = ", ".join([*(_OF_RUN.get(group) or _column(group) for group in groups), "part"])
        rows = self._db.execute(
            f"SELECT {keys}, cost, seconds, unpriced FROM job_hours AS sums"
            f" WHERE job = ? AND born = ? AND start >= ? AND start < ? AND {self._counts}",
            (*job, *self._hours),
        )
        return self._summed(groups, rows, self._loose.get(job, ()))

    def job(self, job: JobKey) -> Amount:
        """All that is charged to one job."""
        total = self._settled_amount(job)
        for _, _, amount in self._loose.get(job, ()):
            total.add(*amount)
        return total

    def jobs(self, limit: int) -> list[JobKey]:
        """The most expensive jobs, or with a limit of 0 all of them, the most expensive first."""
        costs = {job: self.job(job).cost for job in self._loose if job}
        for id, born, cost in self._dearest_settled(limit) if limit else self._all_settled():
            costs.setdefault(JobKey(id, born), cost)
        return sorted(costs, key=lambda job: (-costs[job], job))[: limit or None]

    def _all_settled(self) -> Iterable[tuple[int, float, float]]:
        return self._db.execute(
            f"SELECT job, born, sum(cost) FROM job_hours AS sums WHERE start >= :first AND start < :last"
            f" AND {self._counts} GROUP BY +job, born HAVING {self._is_users}",
            {"first": self._hours[0], "last": self._hours[1], "user": self._user},
        )

    def _dearest_settled(self, limit: int) -> list[tuple[int, float, float]]:
        """No job costs more in a period than in all, so the search by whole cost can stop early."""
        best: list[tuple[float, int, float]] = []
        whole_cost = "apportioned_cost" if self._apportion else "cost"
        for id, born, whole in self._db.execute(
            f"SELECT job, born, {whole_cost} FROM job_totals AS sums WHERE {whole_cost} IS NOT NULL"
            f" AND last_hour >= :first AND first_hour < :last AND {self._is_users} ORDER BY 3 DESC",
            {"first": self._hours[0], "last": self._hours[1], "user": self._user},
        ):
            if len(best) == limit and whole <= best[0][0]:
                break
            count, cost = self._db.execute(
                "SELECT count(*), sum(cost) FROM job_hours"
                f" WHERE job = ? AND born = ? AND start >= ? AND start < ? AND {self._counts}",
                (id, born, *self._hours),
            ).fetchone()
            if count:
                (heapq.heappush if len(best) < limit else heapq.heappushpop)(best, (cost, id, born))
        return [(id, born, cost) for cost, id, born in best]

    @property
    def _is_users(self) -> str:
        """The condition that the job of a row of `sums` is the user's."""
        if self._user is None:
            return "1"
        return "EXISTS (SELECT 1 FROM runs WHERE job = sums.job AND born = sums.born AND user = :user)"

    def _settled_amount(self, job: JobKey) -> Amount:
        return Amount(
            *self._db.execute(
                "SELECT total(cost), total(seconds), total(unpriced) FROM job_hours"
                f" WHERE job = ? AND born = ? AND start >= ? AND start < ? AND {self._counts}",
                (*job, *self._hours),
            ).fetchone()
        )

    def _summed(
        self,
        groups: Sequence[str],
        settled: Iterable[Sequence[Any]],
        loose: Iterable[tuple[float, Item, Amount]],
    ) -> Sums:
        sums: Sums = defaultdict(Amount)
        for *values, part, cost, seconds, unpriced in settled:
            sums[tuple(map(self._stored_label, groups, values)), part].add(cost, seconds, unpriced)
        for day, item, amount in loose:
            sums[tuple(_loose_label(group, day, item) for group in groups), item.part].add(*amount)
        return sums

    def _stored_label(self, group: str, value: Any) -> Any:
        if group in Origin._fields:
            return getattr(self._origins[value], group)
        return _date(value) if group == "day" else value

    @cached_property
    def _origins(self) -> dict[int, Origin]:
        return books.origins(self._db)

    @staticmethod
    def _by_length(first: float, last: float) -> list[tuple[int, float, float]]:
        first_day, last_day = math.ceil(first / DAY) * DAY, last // DAY * DAY
        if first_day >= last_day:
            return [(HOUR, first, last)]
        return [(HOUR, first, first_day), (DAY, first_day, last_day), (HOUR, last_day, last)]

    @staticmethod
    def _days(start: float, end: float) -> Iterator[tuple[float, float]]:
        while start < end:
            yield start, (start := min(end, start // DAY * DAY + DAY))


def _column(group: str) -> str:
    return f"start / {DAY} * {DAY}" if group == "day" else "origin" if group in Origin._fields else group


def _totals_query(groups: Sequence[str], view: str, of_one_user: bool) -> str:
    # Sorting takes most of the time, so it goes by plain columns where the part tells that there is a job.
    has_job = f"NOT {books.OF_NO_JOB}" if view == _APPORTIONED else "part = 'jobs'"
    keys = (
        [_column(group) for group in groups if group != HAS_JOB]
        + ["part"]
        + [has_job] * (view == _APPORTIONED)
    )
    of_a_job = {"user": "user", "account": "account", HAS_JOB: "'yes'"}
    labels = (f"CASE WHEN {has_job} THEN {of_a_job[g]} END" if g in of_a_job else _column(g) for g in groups)
    whose = f"user = :user AND {has_job}" if of_one_user else "1"
    return (
        f"SELECT {', '.join([*labels, 'part'])}, sum(cost), sum(seconds), sum(unpriced) FROM totals"
        f" WHERE length = :length AND {view} AND start >= :first AND start < :last AND {whose}"
        f" GROUP BY {', '.join(keys)}"
    )


def _loose_label(group: str, day: float, item: Item) -> str | None:
    if group == HAS_JOB:
        return "yes" if item.job else None
    if group in ("user", "account"):
        return getattr(item, group) if item.job else None
    return _date(day) if group == "day" else getattr(item.origin, group)


_date = cache(utc_day)


def describe_job(db: sqlite3.Connection, job: JobKey) -> tuple[str, str, str]:
    """Its id as squeue shows it, its user, and the accounts of its runs with commas between them."""
    query = "SELECT array_id, array_task, user, account FROM runs WHERE job = ? AND born = ?"
    runs = db.execute(f"{query} ORDER BY submitted_at", job).fetchall() or [(0, "", "", "")]
    array_id, task, user, _ = runs[0]
    accounts = dict.fromkeys(account for *_, account in runs)
    return f"{array_id}_{task}" if task else str(job.id), user, ",".join(accounts)
