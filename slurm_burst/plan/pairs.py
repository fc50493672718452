"""Pairs each node with its instance, and names the state of both."""

from dataclasses import dataclass
from enum import Enum

from slurm_burst.backends.types import Status
from slurm_burst.config.model import Resource
from slurm_burst.plan.memory import Tracked
from slurm_burst.plan.reasons import set_by_admin
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import Node


class Phase(str, Enum):
    """A node, as Slurm has it."""

    OFF = "off"
    WAKING = "waking"
    UP = "up"
    HELD = "held"  # switched on, and drained, downed, rebooting or under maintenance by an admin
    FAILED = "failed"  # switched on, and down by Slurm's doing or ours
    LEAVING = "leaving"  # free of jobs, with a power-down pending
    STOPPING = "stopping"


class Stage(str, Enum):
    """A node's instance."""

    NONE = "none"
    NEW = "new"  # Slurm does not name it yet
    BOOTING = "booting"
    SERVING = "serving"
    BROKEN = "broken"  # impaired, ending, stopped or gone, and not by our decision
    MISSING = "missing"
    RETIRED = "retired"


@dataclass(frozen=True, slots=True)
class Pair:
    node: Node
    resource: Resource | None  # None once the node has left the config
    tracked: Tracked | None
    phase: Phase
    stage: Stage


def phase_of(node: Node) -> Phase:
    state = node.state
    if "POWERING_DOWN" in state:
        return Phase.STOPPING
    if "DOWN" not in state and "INVALID_REG" not in state:
        if "POWERING_UP" in state or ("POWERED_DOWN" in state and node.busy):
            return Phase.WAKING
    if "POWER_DOWN" in state and not node.busy:
        return Phase.LEAVING
    if "POWERED_DOWN" in state:
        return Phase.OFF
    if set_by_admin(node) or not state.isdisjoint(("MAINTENANCE", "REBOOT_REQUESTED", "REBOOT_ISSUED")):
        return Phase.HELD
    return Phase.FAILED if "DOWN" in state or "INVALID_REG" in state else Phase.UP


def names(node: Node, tracked: Tracked) -> bool:
    return tracked.id in (node.instance_id, node.hostname)


def names_stranger(world: World, node: Node) -> bool:
    """Whether Slurm may have bound it to an instance that we have not seen."""
    named = node.instance_id or node.hostname
    return named not in ("", node.name) and node.name not in world.memory.vacated


def _stage_of(node: Node, tracked: Tracked | None) -> Stage:
    if tracked is None:
        return Stage.NONE
    if tracked.retired:
        return Stage.RETIRED
    if tracked.instance.status is Status.MISSING:
        return Stage.MISSING
    if not tracked.alive or tracked.health.impaired:
        return Stage.BROKEN
    if tracked.registered_at:
        return Stage.SERVING
    return Stage.BOOTING if names(node, tracked) or (node.powered and tracked.bound_at) else Stage.NEW


def pair_up(world: World) -> dict[str, Pair]:
    """Slurm's record wins over the journal, which may be lost or stale."""
    instances = world.memory.instances
    assigned = {t.node: t for t in sorted(instances.values(), key=lambda t: t.since) if t.node}
    pairs = {}
    for name, node in world.nodes.items():
        tracked = instances.get(node.instance_id) or instances.get(node.hostname)
        if tracked is None or tracked.node not in ("", name):
            tracked = assigned.get(name)
            if tracked and node.powered and node.instance_id:
                tracked = None  # Slurm runs it on some other instance
        resource = world.config.resource_of.get(name)
        pairs[name] = Pair(node, resource, tracked, phase_of(node), _stage_of(node, tracked))
    _pair_by_address(world, pairs)
    return pairs


def _pair_by_address(world: World, pairs: dict[str, Pair]) -> None:
    """With cloud_reg_addrs, Slurm before 23.11 keeps only the address of a node that has registered."""
    unexplained = [p for p in pairs.values() if not p.tracked and p.node.powered and not p.node.instance_id]
    if not unexplained:
        return
    taken = {pair.tracked.id for pair in pairs.values() if pair.tracked}
    free = {
        address: tracked
        for tracked in world.memory.instances.values()
        if tracked.alive and not (tracked.node or tracked.retired or tracked.id in taken)
        for address in tracked.instance.addresses.values()
    }
    for pair in unexplained:
        if tracked := free.pop(pair.node.address, None):
            pairs[pair.node.name] = Pair(pair.node, pair.resource, tracked, pair.phase, Stage.BOOTING)
