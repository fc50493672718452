"""Nodes that are off: kept DOWN while a launch would fail, and otherwise made available or powered up."""

from collections.abc import Iterator, Mapping

from slurm_burst.core import reasons
from slurm_burst.core.capacity.breaker import is_on_probation
from slurm_burst.core.capacity.supply import READING_CLOUD, Blocker, Delay, Supply
from slurm_burst.core.decisions import Decision, for_each
from slurm_burst.core.effects import SetNodeState, Unbind
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.core.nodes.states import NodeState, set_by_admin
from slurm_burst.core.reason import Reason
from slurm_burst.core.reason_formats import without_headline
from slurm_burst.core.snapshot import Snapshot

_SWITCHED_OFF = (NodeState.POWERED_DOWN, NodeState.POWERING_DOWN)
_BREAKERS = (reasons.BOOTS_KEEP_FAILING, reasons.FAULTS_KEEP_COMING)


def tend_switched_off_nodes(
    snapshot: Snapshot, supply: Supply, blockers: Mapping[str, Blocker]
) -> Iterator[Decision]:
    requeues, now = snapshot.state.jobs.requeues.values(), snapshot.now
    by_resource = {id: r.reason for r in requeues if r.moving_until > now for id in r.resources}
    by_resource |= {id: each.reason for id, each in blockers.items() if each.delay is not Delay.BRIEF}
    by_node = {r.reason_node: r.reason for r in requeues if r.reason_node and r.retry_at > now}
    probes = _probing_nodes(snapshot, supply)

    def tend(pair: NodeWithInstance) -> Iterator[Decision]:
        name, node, resource = pair.node.name, pair.node, pair.resource
        is_powering_down = pair.node_state is NodeState.POWERING_DOWN
        if pair.record and not pair.record.halted_at:
            yield from _block_while_instance_stays(snapshot, pair, pair.record)
            return
        if is_powering_down and not pair.record and snapshot.may_have_unseen_instance(node):
            return  # its instance was not seen to go, so SuspendTimeout runs its course
        if not is_powering_down and _names_a_gone_instance(snapshot, pair):
            yield Unbind(name)
        if not resource:
            yield from _block(snapshot, pair, reasons.NOT_IN_CONFIG())
        elif name not in probes and (reason := by_resource.get(resource.id) or by_node.get(name)):
            yield from _block(snapshot, pair, reason)
        elif node.out_of_service or is_powering_down:
            if not (node.out_of_service and blockers.get(resource.id) is READING_CLOUD):
                yield from _release(pair)
        elif node.state.isdisjoint(("POWER_UP", "MAINTENANCE")):
            if name in resource.static_names:
                yield SetNodeState(name, "POWER_UP", reasons.STATIC_NODE())
            elif name in probes and (_overflow_waits_for(snapshot, pair) or _jobs_wait_for(snapshot, pair)):
                yield SetNodeState(name, "POWER_UP", reasons.BOOT_PROBE())
            elif may_seem_unavailable(pair) and _jobs_wait_for(snapshot, pair):
                yield SetNodeState(name, "IDLE", reasons.SEEMS_UNAVAILABLE())

    ours = (p for p in snapshot.pairs.values() if p.node_state in _SWITCHED_OFF and not set_by_admin(p.node))
    return for_each(ours, tend)


def may_seem_unavailable(pair: NodeWithInstance) -> bool:
    """Whether Slurm may give this free node no job until it is told IDLE.

    RESUME leaves NOT_RESPONDING on a node that is off, and slurmctld heeds that after its next
    restart or reconfigure.
    """
    node = pair.node
    return (
        pair.node_state is NodeState.POWERED_DOWN
        and "NOT_RESPONDING" in node.state
        and not node.out_of_service
    )


def _names_a_gone_instance(snapshot: Snapshot, pair: NodeWithInstance) -> bool:
    """Before 23.11 the id outlasts a power-down. The next one would then wait out SuspendTimeout for it."""
    if (
        pair.node.hostname in ("", pair.node.name)
        or pair.record
        or not pair.resource
        or snapshot.is_recovering
    ):
        return False
    return snapshot.is_listed_everywhere(pair.resource)


def _block(snapshot: Snapshot, pair: NodeWithInstance, reason: Reason) -> Iterator[Decision]:
    text = snapshot.slurm_text(reason)
    if "DOWN" not in pair.node.state or without_headline(pair.node.reason) != text:
        yield SetNodeState(pair.node.name, "DOWN", reason, text)


def _release(pair: NodeWithInstance) -> Iterator[Decision]:
    node, is_powering_down = pair.node, pair.node_state is NodeState.POWERING_DOWN
    if is_powering_down and node.hostname not in ("", node.name):
        yield Unbind(node.name)
    reason = reasons.BACK_IN_SERVICE() if node.out_of_service else reasons.INSTANCE_GONE()
    # IDLE would not end a power-down, but unlike RESUME it leaves no NOT_RESPONDING behind.
    yield SetNodeState(node.name, "RESUME" if is_powering_down else "IDLE", reason)


def _block_while_instance_stays(
    snapshot: Snapshot, pair: NodeWithInstance, record: InstanceRecord
) -> Iterator[Decision]:
    if record.keep_until > snapshot.now and record.retire_reason:
        reason = reasons.KEPT_FOR_DEBUGGING(
            instance=record.id, until=record.keep_until, cause=record.retire_reason
        )
        yield from _block(snapshot, pair, reason)
    elif record.stuck_reason:
        yield from _block(
            snapshot, pair, reasons.STUCK_INSTANCE(instance=record.id, cause=record.stuck_reason)
        )
    elif pair.node_state is NodeState.POWERED_DOWN and not pair.node.out_of_service and record.is_retired:
        yield from _block(snapshot, pair, reasons.INSTANCE_ENDING(instance=record.id))


def _probing_nodes(snapshot: Snapshot, supply: Supply) -> set[str]:
    """For each resource whose breaker has run out, the one node that may try to boot."""
    probes = set()
    for resource in snapshot.config.resources.values():
        if supply.is_probe_due(resource) and not supply.blocker_of_sources(resource):
            own = [snapshot.pairs[name] for name in resource.node_names if name in snapshot.pairs]
            free = [
                p for p in own if p.node_state in _SWITCHED_OFF and not p.record and not set_by_admin(p.node)
            ]
            if free and not any(_is_on_trial(snapshot, resource.id, pair) for pair in own):
                probes.add(free[0].node.name)
    return probes


def _is_on_trial(snapshot: Snapshot, resource: str, pair: NodeWithInstance) -> bool:
    """Whether the node may yet show that its resource works."""
    record = pair.record
    if pair.node_state is NodeState.POWERING_UP:
        return True
    if not record or record.is_retired or record.fault_reason:
        return False
    return not record.reached_at or is_on_probation(snapshot.state.capacity.breakers[resource], pair)


def _overflow_waits_for(snapshot: Snapshot, pair: NodeWithInstance) -> bool:
    """Whether a breaker keeps jobs from overflowing to the node's queue."""
    obstacles = snapshot.state.overflow.obstacles.items()
    return any(kind.queue in pair.node.partitions and why.involves(_BREAKERS) for kind, why in obstacles)


def _jobs_wait_for(snapshot: Snapshot, pair: NodeWithInstance) -> bool:
    """Whether a pending job could use the node. Only the passes that review the jobs ask."""
    return snapshot.review_jobs and not pair.node.partitions.isdisjoint(snapshot.waiting_partitions)
