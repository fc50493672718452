"""Taking a node from its jobs, by the one sequence that Slurm handles well: DOWN, then POWER_DOWN."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from slurm_burst.plan.actions import (
    Action,
    AllowRequeue,
    ChangeNode,
    Comment,
    Follow,
    RequeueJob,
    Unbind,
    Unshield,
)
from slurm_burst.plan.memory import Requeue
from slurm_burst.plan.reasons import set_by_admin
from slurm_burst.plan.world import NOT_READY, World
from slurm_burst.slurm.types import OURS, Job, Node
from slurm_burst.text import printable

# squeue lists jobs by priority, and one scheduling run looks at 100 of them by default.
_NEXT_UP = 200


def our_reason(why: str) -> str:
    return printable(OURS + why)


def comment(job: Job, why: str) -> Iterator[Action]:
    """Ours goes after whatever else the AdminComment holds. An empty `why` removes it."""
    kept = job.comment.partition(OURS)[0].rstrip()
    text = f"{kept} {our_reason(why)}".strip() if why else kept
    if text != job.comment:
        yield Comment(job, text)


def fail_node(node: Node, why: str) -> Iterator[Action]:
    """DOWN requeues its jobs at once. POWER_DOWN_FORCE would leave them COMPLETING for minutes."""
    if set_by_admin(node):
        # A power-down would clear the admin's drain.
        if "DOWN" not in node.state:
            yield ChangeNode(node.name, "DOWN", why, node.reason)
        return
    if "DOWN" not in node.state:
        yield ChangeNode(node.name, "DOWN", why, our_reason(why))
    if node.state.isdisjoint(("POWER_DOWN", "POWERED_DOWN", "MAINTENANCE")):
        if node.address == node.name:
            yield Unbind(node.name)  # slurmctld pings it until the power-down begins
        yield ChangeNode(node.name, "POWER_DOWN", why)


def follow(
    world: World,
    job: Job,
    why: str,
    *,
    waits_for: tuple[str, ...] = (),
    resources: tuple[str, ...] = (),
    witness: str = "",
    retry_at: float = 0.0,
) -> Iterator[Action]:
    """Goes with failing one of the job's nodes, or requeueing it."""
    if not job.batch:
        yield from comment(job, why)  # it is about to end, and Slurm takes no comment after that
    earlier = world.memory.requeues.get(str(job.id))
    if earlier and not earlier.settled:
        resources = tuple(sorted({*resources, *earlier.resources}))
    was_booting = job.id in world.jobs_on_booting_instances
    if earlier and (earlier.was_booting or earlier.held_until > world.now):
        was_booting = True
    requeue = Requeue(job.id, why, world.now, job.restarts, waits_for, resources, witness, retry_at)
    yield Follow(job.id, replace(requeue, was_booting=was_booting))


def shield_unstarted_jobs(world: World, actions: Sequence[Action]) -> Iterator[Action]:
    """Slurm ends a --no-requeue job whose node goes down, even if it never started and so can lose nothing.

    Pending jobs are covered too: Slurm may give one the node between our read and our write.
    """
    for id in world.memory.shielded:
        job = world.jobs.get(int(id))
        owed = job and job.requeue and (job.active or job.state in ("PENDING", "COMPLETING"))
        yield AllowRequeue(job, False) if job and owed else Unshield(id)
    for action in actions:
        if isinstance(action, RequeueJob) and not action.job.requeue:
            yield from (AllowRequeue(action.job, True), AllowRequeue(action.job, False))
    downed = [world.nodes[a.node] for a in actions if isinstance(a, ChangeNode) and a.state == "DOWN"]
    names = {node.name for node in downed if "DOWN" not in node.state}
    if not names:
        return
    partitions = {name for node in downed if not node.out_of_service for name in node.partitions}
    fragile = [job for job in world.jobs.values() if job.batch and not job.requeue]
    placed = [job for job in fragile if job.state == "CONFIGURING" and not names.isdisjoint(job.nodes)]
    next_up = [
        job
        for job in fragile
        if job.state == "PENDING" and not partitions.isdisjoint(job.partitions)
        if not job.reason.startswith(NOT_READY)
    ]
    for job in placed + next_up[:_NEXT_UP]:
        yield from (AllowRequeue(job, True), AllowRequeue(job, False))
