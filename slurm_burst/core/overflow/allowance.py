"""What Slurm's limits, licenses and `%limit` still allow, once the assigned jobs are counted as running."""

from collections import Counter
from collections.abc import Iterator

from slurm_burst.core import reasons
from slurm_burst.core.overflow.record import Assignment
from slurm_burst.core.reason import Reason
from slurm_burst.slurm.waiting_types import Limit, WaitingJobs


class Allowance:
    """Slurm names a limit as a job's Reason only once it binds, and by then the nodes would be paid for."""

    def __init__(self, read: WaitingJobs) -> None:
        self._read = read
        self._taken: Counter[tuple[str, str]] = Counter()  # by limit and unit

    def exceeded_by(self, assignment: Assignment) -> Reason | None:
        for limit, unit, amount in self._uses(assignment):
            if self._taken[limit.name, unit] + amount > limit.left[unit]:
                return reasons.AT_SLURMS_LIMIT(limit=limit.name)
        return None

    def take(self, assignment: Assignment) -> None:
        for limit, unit, amount in self._uses(assignment):
            if not limit.is_per_job:
                self._taken[limit.name, unit] += amount

    def _uses(self, assignment: Assignment) -> Iterator[tuple[Limit, str, int]]:
        read, kind, share, count = self._read, assignment.kind, assignment.share, len(assignment.job.nodes)
        amounts = {
            "jobs": 1,
            "node": count,
            "cpu": count * share.cpus if count == 1 or kind.needs.exclusive else kind.needs.cpus,
            "mem": count * share.memory_mib,
            "gres/gpu": count * share.gpus,
        }
        for limit in read.access[kind.submitter, kind.queue].limits:
            yield from ((limit, unit, amounts[unit]) for unit in limit.left if amounts.get(unit))
        for name, number in kind.needs.licenses:
            yield Limit(f"license {name}", {"license": read.free_licenses.get(name, 0)}), "license", number
        if (slots := read.free_task_slots.get(assignment.job.array_id)) is not None:
            yield Limit(f"the %limit of array {assignment.job.array_id}", {"jobs": slots}), "jobs", 1
