"""What squeue gets wrong or leaves out about the arrays that have pending tasks."""

from collections.abc import Sequence
from dataclasses import replace

from slurm_burst.slurm.commands import Commands
from slurm_burst.slurm.squeue import one_step_on
from slurm_burst.slurm.waiting_details import read_details
from slurm_burst.slurm.waiting_rows import Row, running_tasks


def add_last_tasks(commands: Commands, rows: Sequence[Row]) -> None:
    """Adds the task that squeue has lost, if scontrol shows it in the same record."""
    singles = (row for row in rows if all(len(span) == 1 for span in row.tasks))
    suspects = [(row, task) for row in singles if (task := one_step_on([span.start for span in row.tasks]))]
    found = read_details(commands, [replace(row, tasks=[range(task, task + 1)]) for row, task in suspects])
    for row, task in suspects:
        if row.job.id in found:
            row.tasks.append(range(task, task + 1))
            row.job = replace(row.job, array_task=f"{row.job.array_task},{task}")


def free_task_slots(commands: Commands, rows: Sequence[Row]) -> dict[int, int]:
    """squeue drops an array's `%limit` once a waiting task has its own record, so scontrol is asked."""
    samples: dict[int, Row] = {}
    for row in rows:
        # For the record with the array's own id, slurmctld would send all the other records too.
        if row.tasks and (row.job.array_id not in samples or row.job.id != row.job.array_id):
            samples[row.job.array_id] = row
    found = read_details(commands, list(samples.values()))
    slots = {}
    for array, row in samples.items():
        if row.job.id not in found:
            # The task has left its record meanwhile, so the limit is unknown until the next read.
            slots[array] = 0
        elif limit := found[row.job.id].task_limit:
            slots[array] = limit
    if not slots:
        return {}
    running = running_tasks(commands, slots)
    return {array: max(limit - running[array], 0) for array, limit in slots.items()}
