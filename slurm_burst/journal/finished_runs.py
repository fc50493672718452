"""The runs that have ended, each with its instances and its cost.

It is one query, since Python would take over a minute to put a million of them together.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_burst import hostlist
from slurm_burst.journal.run_costs import RunCosts
from slurm_burst.journal.split import DAY
from slurm_burst.journal.standing import why_incomplete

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
    CASE WHEN run.ended_at >= :final_before OR (run.job, run.born) IN growing THEN 0
    WHEN run.ended_at >= (SELECT min(launched_at) FROM instances AS used WHERE {_END_IS_GUESSED})
    THEN NOT EXISTS (SELECT 1 FROM {_ITS_INSTANCES} WHERE {_END_IS_GUESSED})
    ELSE 1 END
"""
_IS_SELECTED = """
    run.ended_at >= :start AND run.ended_at < :end
    AND NOT EXISTS (SELECT 1 FROM left_out WHERE submitted_at = run.submitted_at AND job = run.job)
"""
# Any other run costs just what the books have for its job.
_NEEDS_WORKING_OUT = """
    EXISTS (SELECT 1 FROM runs WHERE job = run.job AND submitted_at != run.submitted_at)
    OR EXISTS (SELECT 1 FROM unsettled_hours WHERE job = run.job)
"""
_RUNS = f"""
    SELECT run.*, {_IS_FINAL} AS is_final,
        '[' || coalesce({_INSTANCES}, '') || ']' AS instances,
        coalesce(worked_out.cost, total(hours.cost)) AS cost,
        coalesce(worked_out.seconds, total(hours.seconds)) AS seconds,
        coalesce(worked_out.unpriced, total(hours.unpriced)) AS unpriced
    FROM runs AS run INDEXED BY runs_by_end
    LEFT JOIN worked_out ON worked_out.id = run.rowid
    LEFT JOIN job_hours AS hours
        ON hours.job = run.job AND hours.born = run.born AND hours.start >= :first AND hours.start < :last
    WHERE {_IS_SELECTED} GROUP BY run.ended_at, run.rowid ORDER BY run.ended_at, run.rowid
"""
_TABLES = (
    "left_out (submitted_at REAL, job INTEGER, PRIMARY KEY (submitted_at, job)) WITHOUT ROWID",
    "growing (job INTEGER, born REAL)",
    "worked_out (id INTEGER PRIMARY KEY, cost, seconds, unpriced)",
)


def finished_runs(
    db: sqlite3.Connection, selection: Selection, now: float, columns: str, **values: str
) -> Iterator[tuple[Any, ...]]:
    """Each run's job id and submit time and then `columns`, in the order of the runs' ends.

    `columns` is SQL. It can use `values`, the columns of the table `runs`, the fields of the run's Amount,
    `instances` as JSON, and `is_final`, which says that no more is going to be charged to the run.
    """
    db.execute("PRAGMA cache_size = -32000")  # kilobytes; the look-ups by node jump about
    costs = RunCosts(db, now)
    # An hour must be whole first, since a requeue within it changes how it is divided among the job's runs.
    final_before = 0 if why_incomplete(db) else min(now, costs.last)
    parameters = {
        **values,
        **{"start": selection.start, "end": selection.end, "first": costs.first, "last": costs.last},
        **{"now": now, "final_before": final_before},
    }
    db.create_function("expanded", 1, lru_cache(256)(lambda nodes: json.dumps(hostlist.expand(nodes))))
    for table in _TABLES:
        db.execute(f"CREATE TEMP TABLE {table}")
    db.executemany("INSERT INTO left_out (job, submitted_at) VALUES (?, ?)", selection.without)
    db.executemany("INSERT INTO growing VALUES (?, ?)", costs.growing_at(final_before))
    query = f"SELECT rowid, job, born, submitted_at FROM runs AS run WHERE {_IS_SELECTED}"
    db.executemany(
        "INSERT INTO worked_out VALUES (?, ?, ?, ?)",
        (
            (id, *costs.of_run(*run))
            for id, *run in db.execute(f"{query} AND ({_NEEDS_WORKING_OUT})", parameters)
        ),
    )
    # The LIMIT keeps SQLite from moving the condition inside, where it would be worked out twice.
    wanted = "is_final" if selection.only_final else "1"
    return db.execute(
        f"SELECT job, submitted_at, {columns} FROM ({_RUNS} LIMIT -1) WHERE {wanted}", parameters
    )
