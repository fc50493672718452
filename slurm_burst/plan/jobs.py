"""Tells jobs why they wait, and gets requeued ones going again."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from slurm_burst.plan.actions import Action, Follow, StartJobAfter
from slurm_burst.plan.failing import comment
from slurm_burst.plan.losses import losses_of
from slurm_burst.plan.memory import Requeue
from slurm_burst.plan.old_runs import OldRuns
from slurm_burst.plan.supply import Obstacle
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import OURS, Job

# Long enough for Slurm's scheduler to place an eligible job.
_TIME_TO_MOVE = 10
# A job that is still running this long after its node failed was submitted with --no-kill.
_TIME_TO_REQUEUE = 60
# Slurm does not wait for a booting node to confirm a kill, and tries to deliver it for up to 11 s.
# It would end a new run of the job there, as FAILED.
KILL_IN_FLIGHT = 12
_COMMENTS_PER_PASS = 500
_WAITING_FOR_NODES = ("Resources", "ReqNodeNotAvail", "Nodes required", "Priority", "None")


def follow_requeues(world: World, held: Mapping[str, Obstacle], old_runs: OldRuns) -> Iterator[Action]:

    def follow_one(requeue: Requeue) -> Iterator[Action]:
        if requeue.settled:
            if world.now >= requeue.retry_at:
                yield Follow(requeue.job, None)
            return
        job = world.jobs.get(requeue.job)
        if job is None or not (job.active or job.state in ("PENDING", "COMPLETING")):
            yield Follow(requeue.job, replace(requeue, settled=True))
        elif job.state == "PENDING":
            if not _is_delayed(world, job):
                yield from comment(job, requeue.words)
            yield from _restart(world, job, requeue, held, old_runs)
        elif job.state == "COMPLETING":
            # A change of start time that is sent now would be lost.
            yield from comment(job, requeue.words)
        elif job.restarts > requeue.restarts or world.now - requeue.since > _TIME_TO_REQUEUE:
            if job.state != "CONFIGURING" or world.now - requeue.since > _TIME_TO_REQUEUE:
                yield from comment(job, "")
                yield Follow(job.id, None)
            elif requeue.moving_until:
                yield Follow(job.id, replace(requeue, moving_until=0.0))

    yield from world.each(world.memory.requeues.values(), follow_one)


def _restart(
    world: World, job: Job, requeue: Requeue, held: Mapping[str, Obstacle], old_runs: OldRuns
) -> Iterator[Action]:
    if requeue.was_booting:
        yield Follow(job.id, replace(requeue, was_booting=False, held_until=world.now + KILL_IN_FLIGHT))
    if requeue.was_booting or world.now < requeue.held_until:
        return
    if old_runs.may_run(job):
        return
    settled = Follow(job.id, replace(requeue, settled=True, moving_until=0.0))
    delay = requeue.retry_at - world.now
    instances = world.memory.instances
    if _is_delayed(world, job) and not job.held:
        return  # once it is held, Slurm's requeue hold can go, so that a release takes effect at once
    if any(id in instances and not instances[id].halted_at for id in requeue.waits_for):
        yield StartJobAfter(job, 0, "its old instance has not halted in time, and may still be running it")
        yield settled
    elif requeue.waits_for and old_runs.is_unconfirmed(job):
        yield settled  # Slurm's own hold stays
    elif delay <= 0 or all(resource in held for resource in requeue.resources):
        if job.reason == "BeginTime" or not requeue.lifted:
            yield StartJobAfter(job, 0, "nothing runs its old copy, so Slurm's requeue hold is lifted")
        yield Follow(job.id, replace(requeue, lifted=True)) if not requeue.lifted else settled
    elif not requeue.moving_until and not requeue.lifted and _could_move(world, job, requeue):
        yield Follow(job.id, replace(requeue, moving_until=world.now + _TIME_TO_MOVE))
    elif requeue.moving_until > world.now:
        if not requeue.lifted:
            yield StartJobAfter(job, 0, "another resource may serve it")
            yield Follow(job.id, replace(requeue, lifted=True))
    else:
        # Its resource stays open for smaller jobs, so this one must not come straight back to it.
        yield StartJobAfter(job, delay, "it waits for the next try")
        yield settled


def _is_delayed(world: World, job: Job) -> bool:
    """Whether it has lost so many nodes that `losses` decides when it starts."""
    losses = losses_of(world, job.id)
    return bool(losses and losses.delays(world.now))


def _could_move(world: World, job: Job, requeue: Requeue) -> bool:
    return any(world.resources_in_service[name].difference(requeue.resources) for name in job.partitions)


def review_comments(world: World, held: Mapping[str, Obstacle]) -> list[Action]:
    """Pending jobs that never got as far as a node also learn why, and no job keeps an old reason."""
    by_queue = {world.config.resources[id].queue: str(obstacle) for id, obstacle in held.items()}
    actions: list[Action] = []
    for job in world.jobs.values():
        if str(job.id) in world.memory.requeues or _is_delayed(world, job):
            continue
        if job.state == "RUNNING" and OURS in job.comment:
            actions += comment(job, "")
        elif job.state == "PENDING" and job.reason.startswith(_WAITING_FOR_NODES):
            actions += comment(job, next((by_queue[p] for p in job.partitions if p in by_queue), ""))
    return actions[:_COMMENTS_PER_PASS]
