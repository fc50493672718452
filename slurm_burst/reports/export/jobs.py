"""The record of a finished run, as JSON Lines and as CSV. etc/bigquery-schema.json describes its fields."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from slurm_burst.journal import books
from slurm_burst.journal.finished_runs import INSTANCE_FIELDS, Selection, finished_runs
from slurm_burst.reports.export.cells import as_cell, as_text, line, quoted
from slurm_burst.reports.export.cursor import Cursor
from slurm_burst.text import UTC_TIME_FORMAT

_FREE_TEXT = ("name", "user", "account", "partition", "qos")
_MAY_HOLD_COMMAS = ("id", "cluster", "nodes", "tres")
_TIMES = ("submitted_at", "allocated_at", "started_at", "ended_at")
# Each field before `instances`, in SQL for finished_runs. What is not known is NULL.
_FIELDS = {
    "id": "printf('%s/%d/%d', :cluster, job, submitted_at)",
    "cluster": ":cluster",
    "job_id": "job",
    "array_job_id": "CASE WHEN array_task != '' THEN array_id END",
    "array_task_id": "CAST(nullif(array_task, '') AS INTEGER)",
    "restarts": "restarts",
    **{name: f"nullif(\"{name}\", '')" for name in _FREE_TEXT},
    "state": "state",
    "exit_code": "nullif(exit_code, '')",
    **{name: f"strftime('{UTC_TIME_FORMAT}', {name}, 'unixepoch')" for name in _TIMES},
    "elapsed_seconds": "coalesce(CAST(ended_at - started_at AS INTEGER), 0)",
    "nodes": "nodes",
    "tres": "nullif(tres, '')",
    # A short job on a small instance costs less than a millionth.
    "cost": "CASE WHEN NOT unpriced THEN round(cost * 1e9) / 1e9 END",
    "priced_cost": "round(cost * 1e9) / 1e9",
    "currency": ":currency",
    "node_hours": "round(seconds / 3600 * 1e9) / 1e9",
    "cost_is_final": "json(CASE WHEN is_final THEN 'true' ELSE 'false' END)",
}


def as_json_lines(
    db: sqlite3.Connection, cluster: str, selection: Selection, cursor: Cursor | None
) -> Iterator[str]:
    """Each line is ASCII, so that no job name can break it or reach a terminal as a control character."""
    pairs = ", ".join(f"'{name}', {value}" for name, value in _FIELDS.items())
    for _, _, fields, instances in _rows(db, cluster, selection, cursor, f"json_object({pairs}), instances"):
        text = f'{fields[:-1]},"instances":{instances}}}\n'
        yield text if text.isascii() else json.dumps(json.loads(text), separators=(",", ":")) + "\n"


def as_csv(
    db: sqlite3.Connection, cluster: str, selection: Selection, cursor: Cursor | None
) -> Iterator[str]:
    """SQLite joins the cells before and after the free text. The module `csv` would double the time."""
    names = list(_FIELDS)
    before, after = names[: names.index(_FREE_TEXT[0])], names[names.index(_FREE_TEXT[-1]) + 1 :]
    columns = [_joined(before), *_FREE_TEXT, _joined(after), "instances"]
    rows = _rows(db, cluster, selection, cursor, ", ".join(columns))
    yield line([*names, *(f"instance_{name}" for name in INSTANCE_FIELDS)])
    for _, _, first, name, user, account, partition, qos, last, instances in rows:
        owner = _text_cells(user, account, partition, qos)
        yield f"{first},{as_cell(name)},{owner},{last},{_instance_cells(instances)}\r\n"


def _joined(names: list[str]) -> str:
    """SQL for these cells of CSV. In SQLite's printf, %s leaves out a NULL, and %w doubles quotes."""
    fields = _FIELDS | {"cost": f"coalesce({_FIELDS['cost']}, 'unknown')", "tres": "tres"}
    template = ",".join('"%w"' if name in _MAY_HOLD_COMMAS else "%s" for name in names)
    return f"printf('{template}', {', '.join(fields[name] for name in names)})"


def _rows(
    db: sqlite3.Connection, cluster: str, selection: Selection, cursor: Cursor | None, columns: str
) -> Iterable[tuple[Any, ...]]:
    if cursor:
        selection = selection._replace(without=cursor.runs(), only_final=True)
    rows = finished_runs(db, selection, time.time(), columns, cluster=cluster, currency=books.currency(db))
    return cursor.adding(rows) if cursor else rows


@lru_cache(4096)
def _text_cells(*texts: str) -> str:
    return ",".join(map(as_cell, texts))


@lru_cache(256)
def _instance_cells(instances: str) -> str:
    """For each field, its different values."""
    each = json.loads(instances)
    if len(each) == 1:  # the usual case, which this makes faster
        return ",".join(map(as_cell, each[0].values()))
    columns = (dict.fromkeys(instance[name] for instance in each) for name in INSTANCE_FIELDS)
    return ",".join(quoted(" ".join(map(as_text, filter(None, values)))) for values in columns)
