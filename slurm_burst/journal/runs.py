"""Records each run of the jobs that Slurm shows. Slurm itself keeps only a job's latest."""

import sqlite3
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slurm_burst import hostlist
from slurm_burst.journal import books
from slurm_burst.slurm.types import Job, Node

# A job in one of these may have ended while its nodes were booting.
_CUT_SHORT = ("CANCELLED", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "DEADLINE")
_ENDED = ("COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", *_CUT_SHORT)


class RunRow(NamedTuple):
    """The columns of the table `runs`. schema.sql and format_3.py explain them."""

    job: int
    submitted_at: float
    born: float
    array_id: int
    array_task: str
    user: str
    account: str
    restarts: int
    state: str
    nodes: str
    cpus_per_node: float
    allocated_at: float
    started_at: float | None
    ended_at: float | None
    name: str
    partition: str
    qos: str
    exit_code: str
    tres: str
    weights: str


_COLUMNS = ", ".join(RunRow._fields)
INSERT = f"INSERT INTO runs ({_COLUMNS}) VALUES ({', '.join('?' * len(RunRow._fields))})"


def shows_a_run(job: Job) -> bool:
    """A COMPLETING job shows only some of its nodes, and after a requeue the times forecast for its next."""
    return bool(job.started_at) and (job.active or job.state in _ENDED)


def weights_of(job: Job, nodes: Mapping[str, Node], counts_memory: bool) -> str:
    """The job's dominant share of each of its nodes, as that share of the node's CPUs.

    It is one number if all are alike, and empty if the job's CPUs are its largest share everywhere.
    """
    cpus, count, weights = _cpus_per_node(job), len(job.nodes), []
    for node in map(nodes.get, job.nodes):
        share = job.gpus / count / node.gpus if node and node.gpus else 0.0
        # A job that shows all of the memory either has the node alone, or memory is not scheduled there.
        if node and counts_memory and job.memory_mib / count < node.memory_mib:
            share = max(share, job.memory_mib / count / node.memory_mib)
        weights.append(max(cpus, min(1, share) * node.cpus) if node else cpus)
    if set(weights) == {cpus}:
        return ""
    return " ".join(map(repr, weights if len(set(weights)) > 1 else weights[:1]))


def record(
    db: sqlite3.Connection,
    jobs: Iterable[Job],
    weights: Mapping[int, str] | None = None,
    assigned_at: Mapping[int, float] | None = None,
) -> None:
    """These jobs have, or last had, some of our nodes. `weights` has what weights_of gives, by job.

    A job that overflowed has had its nodes since `assigned_at`, and so pays for their boot.
    """
    for job in jobs:
        last = db.execute(
            "SELECT submitted_at, born, user, restarts, allocated_at, started_at, ended_at FROM runs"
            " WHERE job = ? AND submitted_at <= ? ORDER BY submitted_at DESC LIMIT 1",
            (job.id, job.submitted_at),
        ).fetchone()
        if last and last[0] == job.submitted_at:
            _update(db, job, *last[4:])
        else:
            requeued = last and job.restarts and last[2] == job.user and last[3] <= job.restarts
            allocated_at = min(job.started_at, (assigned_at or {}).get(job.id, job.started_at))
            born = last[1] if requeued else job.submitted_at
            _insert(db, job, born, allocated_at, (weights or {}).get(job.id, ""))


def close_vanished(db: sqlite3.Connection, submitted: Mapping[int, float | None]) -> None:
    """Ends open runs whose end was not seen. By job: its submit time now, or None if Slurm forgot it."""
    (seen_at,) = db.execute("SELECT jobs_read_at FROM books").fetchone()
    for job, again in submitted.items():
        # Slurm stamps a new submit time at the requeue.
        state, end = ("UNKNOWN", seen_at) if again is None else ("REQUEUED", max(again, seen_at))
        if db.execute(
            "UPDATE runs SET state = ?, ended_at = max(?, coalesce(started_at, allocated_at))"
            " WHERE job = ? AND +ended_at IS NULL AND submitted_at IS NOT ?",
            (state, end, job, again),
        ).rowcount:
            books.reopen(db, end)


def read(db: sqlite3.Connection, since: float) -> list[RunRow]:
    """The runs that are open, or that ended at `since` or later."""
    query = f"SELECT {_COLUMNS} FROM runs WHERE ended_at IS NULL OR ended_at >= ?"
    return list(map(RunRow._make, db.execute(query, (since,))))


def find(db: sqlite3.Connection, job: int | None, submitted_at: float | None) -> RunRow | None:
    query = f"SELECT {_COLUMNS} FROM runs WHERE job = ? AND submitted_at = ?"
    row = db.execute(query, (job, submitted_at)).fetchone()
    return RunRow(*row) if row else None


def open_runs(db: sqlite3.Connection) -> set[tuple[int, float]]:
    """Each one's job and submit time."""
    return set(db.execute("SELECT job, submitted_at FROM runs WHERE ended_at IS NULL"))


def note_read(db: sqlite3.Connection, now: float) -> None:
    db.execute("UPDATE books SET jobs_read_at = ?", (now // 1,))  # Slurm's times are whole seconds


def _end(job: Job) -> float | None:
    return None if job.active else max(job.ends_at, job.started_at)


def _cpus_per_node(job: Job) -> float:
    return max(1, job.cpus / len(job.nodes))


def _insert(db: sqlite3.Connection, job: Job, born: float, allocated_at: float, weights: str) -> None:
    started_at = None if job.state == "CONFIGURING" else job.started_at
    row = RunRow(
        *(job.id, job.submitted_at, born, job.array_id, job.array_task, job.user, job.account),
        *(job.restarts, job.state, hostlist.fold(job.nodes), _cpus_per_node(job)),
        *(allocated_at, started_at, _end(job)),
        *(job.name, ",".join(job.partitions), job.qos, job.exit_code, job.tres, weights),
    )
    db.execute(INSERT, row)
    books.reopen(db, allocated_at)


def _update(
    db: sqlite3.Connection, job: Job, allocated_at: float, started_at: float | None, ended_at: float | None
) -> None:
    # Slurm moves the start time when the nodes have booted, so one that has not moved was never a start.
    unstarted = started_at is None and job.state in _CUT_SHORT and job.started_at == allocated_at
    start = None if unstarted or job.state == "CONFIGURING" else job.started_at
    db.execute(
        "UPDATE runs SET state = ?, allocated_at = min(allocated_at, ?), started_at = ?, ended_at = ?,"
        " exit_code = ? WHERE job = ? AND submitted_at = ?",
        (job.state, job.started_at, start, _end(job), job.exit_code, job.id, job.submitted_at),
    )
    for old, new in ((started_at, start), (ended_at, _end(job))):
        if old != new:
            books.reopen(db, min(filter(None, (old, new))))
