"""Tells a waiting job when it will overflow, or why it will not."""

from slurm_burst import hostlist
from slurm_burst.core import reasons
from slurm_burst.core.overflow import eligibility, prospects
from slurm_burst.core.overflow.choosing import sizes_in
from slurm_burst.core.overflow.record import kind_of
from slurm_burst.core.reason import Reason
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.waiting_types import WaitingJob, WaitingJobs


def explain(snapshot: Snapshot, read: WaitingJobs) -> list[Reason]:
    """For the records of one job or array, a reason for each queue that takes jobs from its partitions."""
    found = (
        _in_queue(snapshot, read, waiting, queue)
        for waiting in read.jobs
        for queue in eligibility.queues_for(snapshot.config, waiting.job)
    )
    return list(dict.fromkeys(found))


def _in_queue(snapshot: Snapshot, read: WaitingJobs, waiting: WaitingJob, queue: str) -> Reason:
    overflow, now, job, kind = snapshot.state.overflow, snapshot.now, waiting.job, kind_of(waiting, queue)
    own = (each.job for each in overflow.assignments.values() if each.kind.queue == queue)
    if nodes := [name for each in own if each.array_id == job.array_id for name in each.nodes]:
        return reasons.OVERFLOWS_NOW(queue=queue, nodes=hostlist.fold(dict.fromkeys(nodes)))
    if objection := eligibility.objection(snapshot.config, read, waiting, queue):
        return reasons.DOES_NOT_OVERFLOW(queue=queue, cause=objection)
    if not sizes_in(snapshot, read, job, kind):
        return reasons.DOES_NOT_OVERFLOW(queue=queue, cause=reasons.FITS_NO_RESOURCE())
    if (due_at := eligibility.due_at(snapshot.config.overflow[queue], waiting, overflow.due_arrays)) > now:
        return reasons.OVERFLOWS_AT(queue=queue, at=due_at)
    expected_at = prospects.expected_start(overflow, job, queue, now)
    cause = prospects.why_to_wait(overflow, job, expected_at, now) or overflow.obstacles.get(kind)
    if not cause and not read.free_task_slots.get(job.array_id, 1):
        cause = reasons.AT_SLURMS_LIMIT(limit="its array's %limit")
    return reasons.NO_OVERFLOW_YET(queue=queue, cause=cause) if cause else reasons.OVERFLOWS_NEXT(queue=queue)
