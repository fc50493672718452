"""The runs that have ended, each with its instances and its cost.

It is one query, since Python would take over a minute to put a million of them together.
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_burst import hostlist
from slurm_burst.journal import books
from slurm_burst.journal.split import DAY, HOUR, split
from slurm_burst.journal.standing import why_behind

INSTANCE_FIELDS = ("id", "node", "cloud", "cloud_account", "region", "zone", "type", "capacity")


class Selection(NamedTuple):
    """The runs that ended between two moments."""

    start: float
    end: float
    without: Iterable[tuple[int, float]] = ()  # job ids and submit times
    only_final: bool = False


def _instance_on(node: str) -> str:
    """SQL for the rowid of the instance on which the run started, or else of the last that it waited for."""
    last = f"""(
        SELECT CASE WHEN ended_at IS NULL OR ended_at > {{}} THEN rowid END FROM instances
        WHERE node = {node} AND launched_at < {{}} ORDER BY launched_at DESC LIMIT 1
    )"""
    at_start = last.format("run.started_at", "run.started_at + 1")  # Slurm rounds down to whole seconds
    return f"coalesce({at_start}, {last.format('run.allocated_at', 'run.ended_at')})"


_ITS_INSTANCES = f"""
    json_each(expanded(run.nodes)) AS each_node
    CROSS JOIN instances AS used ON used.rowid = {_instance_on("each_node.value")}
"""
_DESCRIBED = "json_object({})".format(", ".join(f"'{name}', used.{name}" for name in INSTANCE_FIELDS))
# Most runs have one node, and need not wait for Python to expand a hostlist.
_INSTANCES = f"""
    CASE WHEN instr(run.nodes, '[') OR instr(run.nodes, ',')
    THEN (SELECT group_concat({_DESCRIBED}) FROM {_ITS_INSTANCES})
    ELSE (SELECT {_DESCRIBED} FROM instances AS used WHERE rowid = {_instance_on("run.nodes")}) END
"""
# After a takeover or a lost journal, an end without a reason is a guess until the cloud has been listed.
_END_IS_GUESSED = f"used.ended_at > :now - {DAY} AND used.why_ended = ''"
_IS_FINAL = f"""
    CASE WHEN run.ended_at >= :final_before OR (run.job, run.submitted_at) IN growing THEN 0
    WHEN run.ended_at >= (SELECT min(launched_at) FROM instances AS used WHERE {_END_IS_GUESSED})
    THEN NOT EXISTS (SELECT 1 FROM {_ITS_INSTANCES} WHERE {_END_IS_GUESSED})
    ELSE 1 END
"""
_IS_SELECTED = """
    run.ended_at >= :start AND run.ended_at < :end
    AND NOT EXISTS (SELECT 1 FROM left_out WHERE submitted_at = run.submitted_at AND job = run.job)
"""
_RUNS = f"""
    SELECT run.*, {_IS_FINAL} AS is_final,
        '[' || coalesce({_INSTANCES}, '') || ']' AS instances,
        total(hours.cost) + coalesce(unsettled.cost, 0) AS cost,
        total(hours.seconds) + coalesce(unsettled.seconds, 0) AS seconds,
        total(hours.unpriced) + coalesce(unsettled.unpriced, 0) AS unpriced
    FROM runs AS run INDEXED BY runs_by_end
    LEFT JOIN unsettled ON unsettled.job = run.job AND unsettled.submitted_at = run.submitted_at
    LEFT JOIN job_hours AS hours
        ON hours.job = run.job AND hours.born = run.born AND hours.submitted_at = run.submitted_at
        AND hours.start < :settled_until AND hours.start NOT BETWEEN :old_start AND :old_stop - 1
    WHERE {_IS_SELECTED} GROUP BY run.ended_at, run.rowid ORDER BY run.ended_at, run.rowid
"""
_TABLES = (
    "left_out (submitted_at REAL, job INTEGER, PRIMARY KEY (submitted_at, job)) WITHOUT ROWID",
    "growing (job INTEGER, submitted_at REAL)",
    # What the books do not have yet. After a takeover or an upgrade, it can be too much to keep in memory.
    "unsettled (job INTEGER, submitted_at REAL, cost, seconds, unpriced, PRIMARY KEY (job, submitted_at))",
)
_ADD_UNSETTLED = """
    INSERT INTO unsettled VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (job, submitted_at)
    DO UPDATE SET cost = cost + ?3, seconds = seconds + ?4, unpriced = unpriced + ?5
"""


def finished_runs(
    db: sqlite3.Connection, selection: Selection, now: float, columns: str, **values: str
) -> Iterator[tuple[Any, ...]]:
    """Each run's job id and submit time and then `columns`, in the order of the runs' ends.

    `columns` is SQL. It can use `values`, the columns of the table `runs`, the fields of the run's Amount,
    `instances` as JSON, and `is_final`, which says that no more is going to be charged to the run.
    """
    db.execute("PRAGMA cache_size = -32000")  # kilobytes; the look-ups by node jump about
    settled_until = books.settled_until(db)
    old = books.hours_to_detail(db, 0, settled_until)
    # Until its hour is settled, news of other jobs on the node can change a run's share.
    final_before = 0 if why_behind(db) else min(now, settled_until)
    parameters = {
        **values,
        **{"start": selection.start, "end": selection.end, "now": now, "final_before": final_before},
        **{"settled_until": settled_until, "old_start": old.start, "old_stop": old.stop},
    }
    db.create_function("expanded", 1, lru_cache(256)(lambda nodes: json.dumps(hostlist.expand(nodes))))
    for table in _TABLES:
        db.execute(f"CREATE TEMP TABLE {table}")
    db.executemany("INSERT INTO left_out (job, submitted_at) VALUES (?, ?)", selection.without)
    db.executemany("INSERT INTO growing VALUES (?, ?)", _growing_at(db, final_before))
    for hour in (*old, *range(settled_until, math.ceil(now), HOUR)):
        items = split(db, hour, min(hour + HOUR, now)).items()
        db.executemany(
            _ADD_UNSETTLED, ((item.job.id, item.submitted_at, *amount) for item, amount in items if item.job)
        )
    # The LIMIT keeps SQLite from moving the condition inside, where it would be worked out twice.
    wanted = "is_final" if selection.only_final else "1"
    return db.execute(
        f"SELECT job, submitted_at, {columns} FROM ({_RUNS} LIMIT -1) WHERE {wanted}", parameters
    )


def _growing_at(db: sqlite3.Connection, moment: float) -> set[tuple[int, float]]:
    """The runs that pay for a node that is idle or booting at that moment."""
    items = split(db, moment, moment + 1)
    return {(item.job.id, item.submitted_at) for item in items if item.job and item.part != "jobs"}
