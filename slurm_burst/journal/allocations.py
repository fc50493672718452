"""Which jobs had each node, and when."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from slurm_burst import hostlist

NO_USER = "(none)"  # in the sums, an empty user stands for no job


class JobKey(NamedTuple):
    """One job. Job ids wrap, so it takes the time of its first submission too."""

    id: int
    born: float


class Allocation(NamedTuple):
    """One run of a job on one node."""

    job: JobKey
    submitted_at: float
    user: str
    account: str
    allocated_at: float
    started_at: float | None
    ended_at: float  # for an open run, the end of the period that was asked for
    weight: float


def overlapping(table: str, columns: str, start: str) -> str:
    """A query for the rows between :start and :end, in three ranges of an index: open, short and long."""
    select = f"SELECT {columns} FROM {table}"
    return f"""
        {select} WHERE ended_at IS NULL AND {start} < :end
        UNION ALL {select} WHERE ended_at BETWEEN :start AND :end + 3600 AND {start} < :end
        UNION ALL {select} INDEXED BY long_{table}
            WHERE ended_at - {start} > 3600 AND ended_at > :end + 3600 AND {start} < :end
    """


_COLUMNS = (
    "nodes, cpus_per_node, weights, job, born, submitted_at, user, account, allocated_at, started_at,"
    " coalesce(ended_at, :end)"
)
_OVERLAPPING = overlapping("runs", _COLUMNS, "allocated_at")
_LAST_ALONE = f"""
    SELECT {_COLUMNS} FROM runs WHERE nodes = :node AND ended_at =
        (SELECT max(ended_at) FROM runs WHERE nodes = :node AND ended_at > :after AND ended_at < :end)
"""
_MULTI_NODE = f"""
    SELECT {_COLUMNS} FROM runs INDEXED BY multi_node_runs
    WHERE (instr(nodes, '[') OR instr(nodes, ',')) AND ended_at >= :start AND ended_at < :end
"""


def by_node(db: sqlite3.Connection, start: float, end: float) -> dict[str, list[Allocation]]:
    """The allocations that touch that period."""
    found = defaultdict(list)
    for row in db.execute(_OVERLAPPING, {"start": start, "end": end}):
        for node, allocation in _allocations(row):
            found[node].append(allocation)
    return found


class LastJobs:
    """Finds the jobs that were the last to leave a node before one moment."""

    def __init__(self, db: sqlite3.Connection, moment: float) -> None:
        self._db, self._moment = db, moment
        # No index finds these by node, so they are read backwards as far as needed, and only once.
        self._multi_node: dict[str, list[Allocation]] = {}
        self._read_back_to = moment

    def on(self, node: str, after: float) -> list[Allocation]:
        """Empty if no job has left it later than `after`."""
        if not node or after >= self._moment:
            return []
        rows = self._db.execute(_LAST_ALONE, {"node": node, "after": after, "end": self._moment})
        alone = [allocation for row in rows for _, allocation in _allocations(row)]
        self._read_back(node, alone[0].ended_at if alone else after)
        return _latest([*alone, *(each for each in self._multi_node.get(node, ()) if each.ended_at > after)])

    def _read_back(self, node: str, earliest: float) -> None:
        while node not in self._multi_node and self._read_back_to > earliest:
            # Each step goes twice as far back, so that a recent job is found without reading old ones.
            start = max(earliest, self._read_back_to - max(600, self._moment - self._read_back_to))
            found = defaultdict(list)
            for row in self._db.execute(_MULTI_NODE, {"start": start, "end": self._read_back_to}):
                for name, allocation in _allocations(row):
                    if name not in self._multi_node:
                        found[name].append(allocation)
            self._multi_node |= {name: _latest(each) for name, each in found.items()}
            self._read_back_to = start


def _latest(allocations: list[Allocation]) -> list[Allocation]:
    end = max((each.ended_at for each in allocations), default=0)
    return [each for each in allocations if each.ended_at == end]


def _allocations(row: Sequence[Any]) -> Iterator[tuple[str, Allocation]]:
    nodes, cpus, weights, id, born, submitted_at, user, account, allocated_at, started_at, ended_at = row
    user = user or NO_USER
    job, each_weight = JobKey(id, born), cycle(map(float, weights.split()) if weights else (cpus,))
    for node, weight in zip(hostlist.expand(nodes), each_weight, strict=False):
        yield node, Allocation(job, submitted_at, user, account, allocated_at, started_at, ended_at, weight)
