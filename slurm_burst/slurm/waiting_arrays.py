"""What squeue gets wrong or leaves out about the arrays that have pending tasks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from slurm_burst.slurm.commands import Commands
from slurm_burst.slurm.waiting_details import read_details
from slurm_burst.slurm.waiting_rows import Row, running_tasks

# Slurm writes tasks as a range with a step only if there are more than this many.
_FEWEST_STEPPED = 5


def add_last_tasks(commands: Commands, rows: Sequence[Row]) -> None:
    """squeue --array loses the last task of a range with a step, such as 99 of 1-99:2.

    scontrol is therefore asked whether the task one step further belongs to the same record.
    """
    suspects = [(row, 2 * row.tasks[-1].start - row.tasks[-2].start) for row in rows if _has_step(row.tasks)]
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


def _has_step(tasks: Sequence[range]) -> bool:
    if len(tasks) < _FEWEST_STEPPED or any(len(span) > 1 for span in tasks):
        return False
    return len({after.start - before.start for before, after in pairwise(tasks)}) == 1
