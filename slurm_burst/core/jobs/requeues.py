"""Follows requeued jobs, and gets each going again as soon as that is safe."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from slurm_burst.core import reasons
from slurm_burst.core.capacity.supply import Blocker
from slurm_burst.core.decisions import Decision, for_each
from slurm_burst.core.effects import StartJobAfter
from slurm_burst.core.events import JobRequeued, JournalOutdated, RequeueAdvanced, RetryOrdered
from slurm_burst.core.jobs import transitions
from slurm_burst.core.jobs.index import is_unfinished
from slurm_burst.core.jobs.losses import is_delayed
from slurm_burst.core.jobs.old_runs import OldRuns
from slurm_burst.core.jobs.record import Requeue, RequeueState, RequeueStep
from slurm_burst.core.jobs.requeueing import comment
from slurm_burst.core.reason import Reason
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.core.update import Update
from slurm_burst.slurm.types import Job

# A job that is still running this long after its node failed was submitted with --no-kill.
_TIME_TO_REQUEUE = 60


def restart_requeued_jobs(
    snapshot: Snapshot, blocked: Mapping[str, Blocker], old_runs: OldRuns, deferred: Mapping[int, Reason]
) -> Iterator[Decision]:
    def follow_one(requeue: Requeue) -> Iterator[Decision]:
        if requeue.is_settled:
            if snapshot.now >= requeue.retry_at:
                yield RequeueAdvanced(requeue.job, RequeueStep.FORGOTTEN)
            return
        job, is_overdue = snapshot.jobs.get(requeue.job), snapshot.now - requeue.since > _TIME_TO_REQUEUE
        if job is None or not is_unfinished(job):
            yield RequeueAdvanced(requeue.job, RequeueStep.SETTLED)
        elif job.state == "PENDING":
            if not is_delayed(snapshot, job):
                # After a takeover, a deferral is known only by its comment.
                yield from comment(snapshot, job, deferred.get(job.id, requeue.reason))
            if requeue.was_booting:
                yield RequeueAdvanced(job.id, RequeueStep.LEFT_BOOTING_NODES)
            elif snapshot.now >= requeue.held_until and not old_runs.may_run(job):
                if job.id in deferred:  # a budget decides when it starts
                    yield RequeueAdvanced(job.id, RequeueStep.SETTLED)
                elif not old_runs.may_have_just_lost_node(job):
                    yield from _restart(snapshot, job, requeue, blocked, old_runs)
        elif job.state == "COMPLETING":
            # A change of start time that is sent now would be lost.
            yield from comment(snapshot, job, requeue.reason)
        elif is_overdue or (job.restarts > requeue.restarts and job.state != "CONFIGURING"):
            yield from comment(snapshot, job, None)
            yield RequeueAdvanced(job.id, RequeueStep.FORGOTTEN)
        elif job.restarts > requeue.restarts and requeue.moving_until:
            yield RequeueAdvanced(job.id, RequeueStep.MOVE_ENDED)

    return for_each(snapshot.state.jobs.requeues.values(), follow_one)


def _restart(
    snapshot: Snapshot, job: Job, requeue: Requeue, blocked: Mapping[str, Blocker], old_runs: OldRuns
) -> Iterator[Decision]:
    """Sets when a pending job may start, once nothing is left of its old run to wait for."""
    settle = (RequeueAdvanced(job.id, RequeueStep.MOVE_ENDED), RequeueAdvanced(job.id, RequeueStep.SETTLED))
    lifted = RequeueAdvanced(job.id, RequeueStep.HOLD_LIFTED)
    delay, is_held = requeue.retry_at - snapshot.now, requeue.state is RequeueState.HELD
    records = snapshot.state.instances.records
    if is_delayed(snapshot, job) and not job.held:
        return  # once it is held, Slurm's requeue hold can go, so that a release takes effect at once
    if any(id in records and not records[id].halted_at for id in requeue.waits_for):
        yield StartJobAfter(job, 0, reasons.HOLD_EXPIRED())
        yield from settle
    elif requeue.waits_for and old_runs.is_unconfirmed(job):
        yield from settle  # Slurm's own hold stays
    elif delay <= 0 or (requeue.resources and all(resource in blocked for resource in requeue.resources)):
        if job.reason == "BeginTime" or is_held:
            yield StartJobAfter(job, 0, reasons.HOLD_LIFTED())
        yield from [lifted] if is_held else settle
    elif not requeue.moving_until and is_held and _could_move(snapshot, job, requeue):
        yield RequeueAdvanced(job.id, RequeueStep.MOVE_BEGAN)
    elif requeue.moving_until > snapshot.now:
        if is_held:
            yield StartJobAfter(job, 0, reasons.MAY_MOVE())
            yield lifted
    else:
        # Its resource stays open for smaller jobs, so this one must not come straight back to it.
        yield StartJobAfter(job, delay, reasons.WAITS_FOR_RETRY())
        yield from settle


def _could_move(snapshot: Snapshot, job: Job, requeue: Requeue) -> bool:
    # A move closes the resources to all jobs. One that lacks only the capacity it chose needs none.
    if (
        not requeue.reason_node
        and job.id in snapshot.state.jobs.restrictions
        and snapshot.choices.may_be_choosy(job)
    ):
        return False
    others = (snapshot.resources_in_service[name].difference(requeue.resources) for name in job.partitions)
    return bool(requeue.resources) and any(others)


def follow(update: Update, requeued: Sequence[JobRequeued]) -> None:
    """A job that loses several nodes at once gets one record, which waits for all their instances."""
    requeues = update.state.jobs.requeues
    waits_for: dict[int, set[str]] = defaultdict(set)
    for event in requeued:
        waits_for[event.requeue.job].update(event.requeue.waits_for)
    for job, new in {event.requeue.job: event.requeue for event in requeued}.items():
        old = requeues.pop(job, None)
        if old and not old.is_settled:
            waits_for[job].update(id for id in old.waits_for if id in update.state.instances.records)
        if not old or (old.restarts != new.restarts and old.since != new.since):
            update.log_shared(
                "requeued", reasons.TAKEN_OFF_NODES(cause=new.reason), jobs=[job], level="warning"
            )
        requeues[job] = replace(new, waits_for=tuple(sorted(waits_for[job])))


def advance(update: Update, event: RequeueAdvanced) -> None:
    requeues = update.state.jobs.requeues
    if requeue := transitions.apply(requeues.pop(event.job), event.step, update.now):
        requeues[event.job] = requeue


def retry_now(update: Update, event: RetryOrdered) -> None:
    for job, requeue in list(update.state.jobs.requeues.items()):
        if not set(requeue.resources).isdisjoint(event.resources):
            advance(update, RequeueAdvanced(job, RequeueStep.RETRY_ORDERED))


def forget_all(update: Update, event: JournalOutdated) -> None:
    update.state.jobs.requeues.clear()
    update.state.jobs.losses.clear()
