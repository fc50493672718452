"""The rules for an instance that works: it stays while its node needs it, and no longer."""

from collections.abc import Iterator

from slurm_burst.core import reasons
from slurm_burst.core.decisions import Decision
from slurm_burst.core.effects import SetNodeState
from slurm_burst.core.events import InstanceClaimed, InstanceRetired, InstanceUnclaimed
from slurm_burst.core.instances.orphans import retire_after_grace
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.instances.record import Fault, InstanceRecord
from slurm_burst.core.nodes.states import reports_blocked_srun, reports_spot_notice, set_by_admin
from slurm_burst.core.snapshot import Snapshot

# The longest notice that a cloud gives, and a margin. The site's hook runs during it.
_SPOT_NOTICE_TIME = 150
# A hook stamps its request a moment after Slurm's decision, and a new launch may lie in between.
_HOOK_DELAY = 5
_IN_USE = ("MAINTENANCE", "COMPLETING", "REBOOT_REQUESTED", "REBOOT_ISSUED")


def record_of(pair: NodeWithInstance) -> InstanceRecord:
    assert pair.record, f"{pair.node.name} has no instance"
    return pair.record


def was_suspended(snapshot: Snapshot, pair: NodeWithInstance) -> bool:
    """Whether a hook has given the node up since its instance was requested."""
    suspended_at = snapshot.state.nodes.suspended_at.get(pair.node.name, 0)
    return suspended_at > record_of(pair).requested_at + _HOOK_DELAY


def terminate(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    node, record = pair.node, record_of(pair)
    is_broken = reports_blocked_srun(node) and node.reason_at >= record.requested_at
    yield InstanceRetired(
        record.id, reasons.NODE_POWERED_DOWN(node=node.name), Fault.BROKEN if is_broken else Fault.NONE
    )


def terminate_after_grace(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    """The instance served an earlier life of the node. Unless a hook confirms that, it gets a grace time."""
    if was_suspended(snapshot, pair):
        yield from terminate(snapshot, pair)
    else:
        yield from retire_after_grace(snapshot, record_of(pair), reasons.NODE_MOVED_ON(node=pair.node.name))


def power_down_once_drained(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    node, record = pair.node, record_of(pair)
    if record.unclaimed_since:
        yield InstanceClaimed(record.id)
    if (
        "DRAIN" in node.state
        and not node.busy
        and "COMPLETING" not in node.state
        and not snapshot.jobs_on(node)
    ):
        if not reports_spot_notice(node) or snapshot.now - node.reason_at > _SPOT_NOTICE_TIME:
            yield SetNodeState(node.name, "POWER_DOWN", reasons.NODE_DRAINED())


def terminate_after_keep_drained(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    node, record = pair.node, record_of(pair)
    limit = (pair.resource or snapshot.config).keep_drained
    if node.busy or not set_by_admin(node) or not node.state.isdisjoint(_IN_USE):
        if record.unclaimed_since:
            yield InstanceClaimed(record.id)
    elif not record.unclaimed_since:
        yield InstanceUnclaimed(record.id)
    elif record.recycle_reason or snapshot.now - record.unclaimed_since >= limit:
        if not snapshot.jobs_on(node):
            reason = record.recycle_reason or reasons.DRAINED_TOO_LONG(node=node.name, limit=limit)
            yield InstanceRetired(record.id, reason)
