"""Pairs each node with its instance, and names the state of both."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from slurm_burst.backends.types import Status
from slurm_burst.config.model import Config, Resource
from slurm_burst.core.instances.record import InstanceRecord, Lifecycle
from slurm_burst.core.nodes.states import NodeState, state_of
from slurm_burst.slurm.types import Node


class InstanceState(str, Enum):
    """A node's instance, by its record, its cloud and Slurm together."""

    NONE = "none"
    NEW = "new"  # Slurm does not name it yet
    BOOTING = "booting"
    SERVING = "serving"
    BROKEN = "broken"  # impaired, ending, stopped or gone, and not by our decision
    MISSING = "missing"  # unknown to its cloud, as it would also be with the wrong credentials
    RETIRED = "retired"


class NodeWithInstance(NamedTuple):
    """One of our nodes, with its instance if it has one."""

    node: Node
    resource: Resource | None  # None once the node has left the config
    record: InstanceRecord | None
    node_state: NodeState
    instance_state: InstanceState

    @property
    def instance(self) -> InstanceRecord | None:
        """The record, unless its instance is retired and so will serve no job."""
        return self.record if self.record and not self.record.is_retired else None

    @property
    def has_instance(self) -> bool:
        return self.instance is not None


def pair_up(
    nodes: Mapping[str, Node], records: Mapping[str, InstanceRecord], config: Config
) -> dict[str, NodeWithInstance]:
    """The pairs by node. What Slurm shows wins over the journal, which may be lost or stale."""
    assigned = {r.node: r for r in sorted(records.values(), key=lambda r: r.requested_at) if r.node}
    pairs = {}
    for name, node in nodes.items():
        record = records.get(node.instance_id) or records.get(node.hostname)
        if record is None or record.node not in ("", name):
            record = assigned.get(name)
            if record and _runs_on_another(node, record):
                record = None
        resource = config.resource_of.get(name)
        pairs[name] = NodeWithInstance(node, resource, record, state_of(node), _instance_state(node, record))
    _pair_by_address(pairs, records)
    return pairs


def _runs_on_another(node: Node, record: InstanceRecord) -> bool:
    """Whether Slurm has the node up on some other instance than this one, which it does not name."""
    if not node.powered or node.instance_id:
        return node.powered
    # Before 23.11 the host name and the address may be the node's own, so they count only against a record
    # that would otherwise set the node down.
    names_another = (
        node.hostname not in ("", node.name) and node.address not in record.instance.addresses.values()
    )
    return names_another and (record.is_retired or not record.is_alive)


def _instance_state(node: Node, record: InstanceRecord | None) -> InstanceState:
    if record is None:
        return InstanceState.NONE
    if record.lifecycle is Lifecycle.RETIRED:
        return InstanceState.RETIRED
    if record.instance.status is Status.MISSING:
        return InstanceState.MISSING
    if not record.is_alive or record.health.impaired:
        return InstanceState.BROKEN
    if record.lifecycle is Lifecycle.REGISTERED:
        return InstanceState.SERVING
    named = record.id in (node.instance_id, node.hostname)
    is_booting = named or (node.powered and record.lifecycle is Lifecycle.BOUND)
    return InstanceState.BOOTING if is_booting else InstanceState.NEW


def _pair_by_address(pairs: dict[str, NodeWithInstance], records: Mapping[str, InstanceRecord]) -> None:
    """With cloud_reg_addrs, Slurm before 23.11 keeps only the address of a node that has registered."""
    unexplained = [p for p in pairs.values() if not p.record and p.node.powered and not p.node.instance_id]
    if not unexplained:
        return
    taken = {pair.record.id for pair in pairs.values() if pair.record}
    free = {
        address: record
        for record in records.values()
        if record.is_alive and not (record.node or record.is_retired or record.id in taken)
        for address in record.instance.addresses.values()
    }
    for pair in unexplained:
        if record := free.pop(pair.node.address, None):
            pairs[pair.node.name] = pair._replace(record=record, instance_state=InstanceState.BOOTING)
