"""Taking a node from its jobs, by the one sequence that Slurm handles well: DOWN, then POWER_DOWN."""

from collections.abc import Iterator

from slurm_burst.plan.actions import Action, AllowRequeue, ChangeNode, Follow
from slurm_burst.plan.memory import Requeue
from slurm_burst.plan.pairs import set_by_admin
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import OURS, Job, Node
from slurm_burst.text import printable


def our_reason(why: str) -> str:
    return printable(OURS + why)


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
    """Goes with failing one of the job's nodes."""
    # A job that never started loses nothing by a requeue, whereas Slurm would end it as NODE_FAIL.
    unlock = job.batch and not job.requeue and job.state == "CONFIGURING"
    if unlock:
        yield AllowRequeue(job, True)
    earlier = world.memory.requeues.get(str(job.id))
    if earlier and not earlier.settled:
        resources = tuple(sorted({*resources, *earlier.resources}))
    forbid_again = unlock or bool(earlier and earlier.forbid_again)
    yield Follow(
        job.id,
        Requeue(job.id, why, world.now, job.restarts, waits_for, forbid_again, resources, witness, retry_at),
    )
