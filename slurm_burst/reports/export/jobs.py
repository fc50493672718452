"""The record of a finished run, as JSON Lines and as CSV. etc/bigquery-schema.json describes its fields."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_burst.journal.finished_runs import FinishedRun, UsedInstance
from slurm_burst.journal.split import HOUR
from slurm_burst.reports.export.cells import as_text, csv_lines, timestamp


class Record(NamedTuple):
    """One line of the export. What is not known is None."""

    id: str
    cluster: str
    job_id: int
    array_job_id: int | None
    array_task_id: int | None
    restarts: int
    name: str | None
    user: str | None
    account: str | None
    partition: str | None
    qos: str | None
    state: str
    exit_code: str | None
    submitted_at: str
    allocated_at: str
    started_at: str | None
    ended_at: str
    elapsed_seconds: int
    nodes: str
    tres: str | None
    cost: float | None
    priced_cost: float
    currency: str
    node_hours: float
    cost_is_final: bool
    instances: list[UsedInstance]


_USERS_TEXT = [Record._fields.index(name) for name in ("name", "user", "account", "partition", "qos", "tres")]
_CSV_HEADER = (*Record._fields[:-1], *(f"instance_{name}" for name in UsedInstance._fields))


def record_of(run: FinishedRun, cluster: str, currency: str) -> Record:
    row, instances, amount, is_final = run
    assert row.ended_at is not None
    # A short job on a small instance costs less than a millionth.
    cost, is_task = round(amount.cost, 9), row.array_task.isdigit()
    return Record(
        f"{cluster}/{row.job}/{row.submitted_at:.0f}",
        cluster,
        row.job,
        row.array_id if is_task else None,
        int(row.array_task) if is_task else None,
        row.restarts,
        row.name or None,
        row.user or None,
        row.account or None,
        row.partition or None,
        row.qos or None,
        row.state,
        row.exit_code or None,
        timestamp(row.submitted_at),
        timestamp(row.allocated_at),
        timestamp(row.started_at) if row.started_at else None,
        timestamp(row.ended_at),
        int(row.ended_at - row.started_at) if row.started_at else 0,
        row.nodes,
        row.tres or None,
        None if amount.unpriced else cost,
        cost,
        currency,
        round(amount.seconds / HOUR, 9),
        is_final,
        instances,
    )


def as_json_lines(records: Iterable[Record]) -> Iterator[str]:
    """Each line is ASCII, so that no job name can break it or reach a terminal as a control character."""
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    described = lru_cache(4096)(UsedInstance._asdict)
    for record in records:
        fields = record._asdict()
        fields["instances"] = list(map(described, record.instances))
        yield encode(fields) + "\n"


def as_csv(records: Iterable[Record]) -> Iterator[str]:
    return csv_lines(_CSV_HEADER, map(_csv_row, records))


def _csv_row(record: Record) -> list[Any]:
    cells: list[Any] = [*record[:-2], "true" if record.cost_is_final else "false"]
    for index in _USERS_TEXT:
        cells[index] = cells[index] and as_text(cells[index])
    if record.cost is None:
        cells[Record._fields.index("cost")] = "unknown"
    return cells + _instance_cells(tuple(record.instances))


@lru_cache(256)
def _instance_cells(instances: tuple[UsedInstance, ...]) -> list[str]:
    """For each field, its different values."""
    columns = zip(*instances, strict=True) if instances else [()] * len(UsedInstance._fields)
    return [" ".join(map(as_text, filter(None, dict.fromkeys(column)))) for column in columns]
