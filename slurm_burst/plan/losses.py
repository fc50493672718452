"""Finds the jobs that lose a node in this pass, and delays or holds those that keep doing so."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from slurm_burst.core.jobs.losses import Losses, LossState, after_loss, after_read, after_reclaim
from slurm_burst.plan.actions import Action, CountLosses, HoldJob, Retire, StartJobAfter
from slurm_burst.plan.failing import comment
from slurm_burst.plan.old_runs import requeued_since
from slurm_burst.plan.pairs import Pair, Phase
from slurm_burst.plan.rules import SPOT_NOTICE
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import Job

# Slurm keeps whole seconds, and a write takes a moment.
_NEAR_ENOUGH = 5


def losses_of(world: World, job: int) -> Losses | None:
    """The job's losses, less one that has turned out to be a reclaim."""
    losses = world.memory.losses.get(str(job))
    tracked = world.memory.instances.get(losses.instance) if losses else None
    return after_reclaim(losses) if losses and tracked and tracked.instance.reclaimed else losses


def follow_losses(world: World) -> Iterator[Action]:
    return world.each(map(int, world.memory.losses), partial(_follow, world))


def count_losses(world: World, pairs: Mapping[str, Pair], actions: Sequence[Action]) -> Iterator[Action]:
    causes = {a.id: a.why for a in actions if isinstance(a, Retire) and a.faulty and not a.failed_boot}
    for name, pair in pairs.items() if causes else ():
        tracked = pair.tracked
        if not tracked or tracked.id not in causes or pair.phase is Phase.WAKING:
            continue
        if tracked.instance.reclaimed or pair.node.reason.startswith(SPOT_NOTICE):
            continue
        for run in _runs_on(world, pair):
            old, sync = losses_of(world, run.id), world.config.sync
            yield CountLosses(
                run.id, after_loss(old, run, name, tracked.id, causes[tracked.id], sync, world.now)
            )


def _runs_on(world: World, pair: Pair) -> Iterator[Job]:
    """The batch jobs that run on the node, or that did until it went down."""
    node = pair.node
    yield from (job for job in world.jobs_on(node) if job.batch and job.state != "CONFIGURING")
    leaving = {job.id for job in world.jobs_leaving(node)}
    for id, run in world.memory.last_runs.items():
        job = world.jobs.get(id)
        if job and job.batch and not job.active and node.name in run.nodes:
            requeued = job.restarts == run.restarts + 1 and requeued_since(job, node.reason_at)
            if id in leaving or ("DOWN" in node.state and requeued):
                yield run


def _follow(world: World, id: int) -> Iterator[Action]:
    losses = losses_of(world, id)
    if losses and (losses.delays(world.now) or world.review_jobs):
        job, requeue = world.jobs.get(id), world.memory.requeues.get(str(id))
        if job and job.state == "PENDING" and losses.delays(world.now):
            yield from _delay(world, job, losses)
        # While its old run is awaited, the job would get that as its reason again.
        if not requeue or requeue.settled:
            losses = after_read(losses, job)
    if losses != world.memory.losses[str(id)]:
        yield CountLosses(id, losses)


def _delay(world: World, job: Job, losses: Losses) -> Iterator[Action]:
    yield from comment(job, losses.message)
    if job.held:
        return
    if losses.state is LossState.HOLDING:
        yield HoldJob(job, losses.message)
    elif max(job.started_at, world.now) < losses.retry_at - _NEAR_ENOUGH:
        yield StartJobAfter(job, losses.retry_at - world.now, losses.message)
