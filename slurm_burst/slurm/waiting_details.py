"""Asks scontrol for what squeue does not show of a pending job."""

import re
import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_burst.slurm.commands import Commands, scratch_file
from slurm_burst.slurm.types import SlurmError, SlurmUnreachable
from slurm_burst.slurm.waiting_rows import Row

_JOBS_PER_CALL = 500
# These come before the job's name.
_FIRST_LINE = re.compile(r"JobId=(\d+) (?:ArrayJobId=\d+ ArrayTaskId=\S+ ArrayTaskThrottle=(\d+) )?")
_NODES = re.compile(r"\n +NumNodes=\d+(?:-(\d+))?")
_MEMORY = re.compile(r"\n +MinCPUsNode=\d+ MinMemory(\w+)=")
_TASKS_PER_GPU = "\n   NtasksPerTRES="


class Details(NamedTuple):
    """What scontrol adds."""

    most_nodes: int  # 0 if the job sets no limit, where squeue shows Slurm's estimate
    memory_is_per_cpu: bool
    task_limit: int  # the `%limit` of its array, or 0
    has_tasks_per_gpu: bool = False


def read_details(commands: Commands, rows: Sequence[Row]) -> dict[int, Details]:
    """By job id. It leaves out a job that Slurm lacks, and a record that lacks the row's last task."""
    found, suspects = {}, []
    for row, head, rest in _records(commands, rows):
        # No free text stands between a job's SubmitTime and its MinMemory, so the first match is Slurm's.
        nodes, memory = _NODES.search(rest), _MEMORY.search(rest)
        first = _FIRST_LINE.match(head, head.find("JobId="))
        if not (nodes and memory and first) or int(first[1]) != row.job.id:
            continue
        found[row.job.id] = Details(
            most_nodes=int(nodes[1] or 0),
            memory_is_per_cpu=memory[1] == "CPU",
            task_limit=int(first[2] or 0),
        )
        if _TASKS_PER_GPU in rest:
            suspects.append((row, rest.count(_TASKS_PER_GPU)))
    # That line comes after free text. With --oneliner, only a user's copy of it keeps its line break.
    again = _records(commands, [row for row, _ in suspects], "--oneliner")
    for (row, _, rest), (_, count) in zip(again, suspects, strict=False):
        if rest.count(_TASKS_PER_GPU) < count:
            found[row.job.id] = found[row.job.id]._replace(has_tasks_per_gpu=True)
    return found


def _records(commands: Commands, rows: Sequence[Row], *options: str) -> Iterator[tuple[Row, str, str]]:
    """Each row, with what scontrol shows of it before and after its SubmitTime."""
    for start in range(0, len(rows), _JOBS_PER_CALL):
        batch = rows[start : start + _JOBS_PER_CALL]
        # Users' text is printed unescaped, so both marks are ones that they cannot guess.
        between, time_mark = (f"x{secrets.token_hex(6)}x" for _ in range(2))
        # `show hostnames` just prints its argument.
        script = "".join(f"show job {_one_record(row)}\nshow hostnames {between}\n" for row in batch)
        shown = _show(commands, script, time_mark, options)
        for row, record in zip(batch, re.split(rf"(?m)^{between}$", shown), strict=False):
            head, _, rest = record.partition(f"SubmitTime={time_mark}")
            yield row, head, rest


def _one_record(row: Row) -> str:
    """An array's own id would show all of its records."""
    if row.tasks and row.job.id == row.job.array_id:
        return f"{row.job.id}_{row.tasks[-1][-1]}"
    return str(row.job.id)


def _show(commands: Commands, script: str, time_mark: str, options: Sequence[str]) -> str:
    with scratch_file() as output:
        try:
            variables = {"SLURM_TIME_FORMAT": f"{time_mark}%s"}
            commands.run("scontrol", "-a", *options, script=script, output=output, variables=variables)
        except SlurmError as error:
            # scontrol exits with 1 if any one job is missing, and still shows the others.
            if isinstance(error, SlurmUnreachable):
                raise
        output.seek(0)
        return output.read().decode(errors="replace")
