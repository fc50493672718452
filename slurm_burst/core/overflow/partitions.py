"""Adds a queue to a job's partitions, and takes it off again.

The job's ExcNodeList gets the queue's other nodes, so that Slurm can give it only nodes that are up. Its
AdminComment gets `slurm-burst-overflow:QUEUE`, so any daemon knows that the queue was not its user's choice.
"""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from slurm_burst import hostlist
from slurm_burst.slurm.types import OURS, Job, Node
from slurm_burst.slurm.waiting_types import WaitingJob

_MARK = re.compile(r" ?slurm-burst-overflow:(\S+)")


class JobUpdate(NamedTuple):
    """The arguments of `OverflowClient.set_partitions`."""

    partitions: tuple[str, ...]
    excluded_nodes: str
    comment: str
    fix_time_limit: bool = False


def last_queue(job: Job) -> str:
    """The queue that the job has overflowed to, now or in an earlier run."""
    mark = _MARK.search(job.comment.partition(OURS)[0]) if job.comment else None
    return mark[1] if mark else ""


def added_queue(job: Job) -> str:
    """The queue that we have added to a pending job's partitions, if it is still there."""
    queue = last_queue(job) if job.state == "PENDING" and len(job.partitions) > 1 else ""
    return queue if queue in job.partitions else ""


def changed_for(job: Job) -> str:
    """As `added_queue`, but also if a user or Slurm has left only the rest of that change."""
    if job.restarts or job.state != "PENDING" or job.partitions == (queue := last_queue(job),):
        return added_queue(job)
    return queue


def nodes_in(queue: str, nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes if queue in node.partitions)


def with_queue(waiting: WaitingJob, queue: str, other_nodes: str) -> JobUpdate:
    kept = _MARK.sub("", waiting.job.comment.partition(OURS)[0]).strip()
    excluded = ",".join(
        filter(None, (waiting.excluded_nodes.removesuffix(other_nodes).rstrip(","), other_nodes))
    )
    # A job in several partitions may need another time limit in each.
    own, comment = waiting.job.partitions, f"{kept} slurm-burst-overflow:{queue}".strip()
    return JobUpdate((*own, queue), excluded, comment, fix_time_limit=len(own) == 1)


def without_queue(waiting: WaitingJob, queue: str, its_nodes: Collection[str]) -> JobUpdate:
    """A job that was requeued keeps the mark, so that it need not wait for `after` again."""
    job, ours = waiting.job, set(its_nodes)
    excluded = hostlist.fold(name for name in hostlist.expand(waiting.excluded_nodes) if name not in ours)
    comment = job.comment if job.restarts else _MARK.sub("", job.comment.partition(OURS)[0]).strip()
    return JobUpdate(tuple(name for name in job.partitions if name != queue), excluded, comment)
