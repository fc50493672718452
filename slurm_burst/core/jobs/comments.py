"""Tells the jobs that never got as far as a node why they wait, and takes old reasons off the others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from slurm_burst.core import reasons
from slurm_burst.core.capacity.supply import Blocker
from slurm_burst.core.decisions import Decision
from slurm_burst.core.effects import SetComment
from slurm_burst.core.jobs.index import lacks_only_nodes
from slurm_burst.core.jobs.losses import is_delayed
from slurm_burst.core.jobs.requeueing import comment
from slurm_burst.core.launches.record import LaunchState
from slurm_burst.core.overflow.partitions import added_queue
from slurm_burst.core.reason import Reason
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.types import OURS, Job

# Each is a request to slurmctld, which the pass waits for. Another review follows one that reaches this.
COMMENTS_PER_PASS = 500


def review(
    snapshot: Snapshot,
    blocked: Mapping[str, Blocker],
    over_budget: Mapping[int, Reason],
    decided: Sequence[Decision],
) -> Iterator[Decision]:
    """It leaves alone the jobs that earlier steps have given a reason, since it sees them as they were."""
    if not snapshot.review_jobs:
        return iter(())
    explained = {each.job.id for each in decided if isinstance(each, SetComment) and OURS in each.text}
    jobs = (job for job in snapshot.jobs.values() if job.id not in explained)
    return islice(_comments(snapshot, jobs, blocked, over_budget), COMMENTS_PER_PASS)


def _comments(
    snapshot: Snapshot, jobs: Iterable[Job], blocked: Mapping[str, Blocker], over_budget: Mapping[int, Reason]
) -> Iterator[Decision]:
    by_queue = {snapshot.config.resources[id].queue: blocker.reason for id, blocker in blocked.items()}
    queued = (each for each in snapshot.state.launches.records.values() if each.state is LaunchState.QUEUED)
    by_job = {
        id: reasons.LAUNCH_QUEUED(source=launch.source_title) for launch in queued for id in launch.jobs
    }
    for job in jobs:
        if job.id in snapshot.state.jobs.requeues or is_delayed(snapshot, job) or added_queue(job):
            continue
        if job.state == "RUNNING" and OURS in job.comment:
            yield from comment(snapshot, job, None)
        elif job.state == "CONFIGURING" and job.id in by_job:
            yield from comment(snapshot, job, by_job[job.id])
        elif job.id in over_budget:
            yield from comment(snapshot, job, over_budget[job.id])
        elif lacks_only_nodes(job):
            choice = snapshot.state.jobs.restrictions.get(job.id)
            kept = reasons.KEPT_TO_REGION(region=choice.region) if choice and choice.region else None
            yield from comment(
                snapshot, job, next((by_queue[p] for p in job.partitions if p in by_queue), kept)
            )
        elif job.state == "PENDING" and by_queue.keys().isdisjoint(job.partitions) and _shows_a_block(job):
            yield from comment(snapshot, job, None)  # it has been held, say, since it got that comment


def _shows_a_block(job: Job) -> bool:
    """Whether it has a comment of ours, other than one that says why we held it."""
    own_holds = (
        reasons.HELD_AFTER_LOSSES,
        reasons.NO_REGION_IS_LARGE_ENOUGH,
        reasons.NO_SOURCE_MEETS_CONSTRAINT,
    )
    return OURS in job.comment and not any(f"[{code.name}" in job.comment for code in own_holds)
