"""Nodes that are off: set aside while a launch would fail, and otherwise made available or powered up."""

from collections.abc import Iterator, Mapping

from slurm_burst.config.model import Resource
from slurm_burst.core.money.budget import Commitment
from slurm_burst.plan.actions import Action, ChangeNode, Unbind
from slurm_burst.plan.choosing import LEFT_CONFIG
from slurm_burst.plan.failing import our_reason
from slurm_burst.plan.pairs import Pair, Phase, names_stranger
from slurm_burst.plan.reasons import set_by_admin
from slurm_burst.plan.supply import LOADING, Delay, Obstacle, Offer, Supply, merge
from slurm_burst.plan.world import World
from slurm_burst.text import clock_time

BACK_IN_SERVICE = "back in service"
_SWITCHED_OFF = (Phase.OFF, Phase.STOPPING)


def obstacles(world: World, supply: Supply) -> dict[str, Obstacle]:
    """By resource, what stands in the way of even one more node."""
    found = {id: supply.gate(r) or _unsupplied(world, supply, r) for id, r in world.config.resources.items()}
    return {id: obstacle for id, obstacle in found.items() if obstacle}


def _unsupplied(world: World, supply: Supply, resource: Resource) -> Obstacle | None:
    found = []
    for source in resource.sources:
        offer = supply.offer(source, 1)
        if isinstance(offer, Offer):
            until = supply.budget.end_of(resource, "", world.now)
            if not (
                exceeded := supply.budget.exceeded_by([Commitment(resource.queue, offer.price or 0, until)])
            ):
                return None
            offer = Obstacle(Delay.POLICY, exceeded)
        found.append(offer)
    return merge(found)


def tend_idle_nodes(
    world: World, pairs: Mapping[str, Pair], supply: Supply, blocked: Mapping[str, Obstacle]
) -> Iterator[Action]:
    requeues = world.memory.requeues.values()
    reasons = {id: r.words for r in requeues if r.moving_until > world.now for id in r.resources}
    reasons |= {id: str(obstacle) for id, obstacle in blocked.items() if obstacle.delay is not Delay.BRIEF}
    witnesses = {r.witness: r.words for r in requeues if r.witness and r.retry_at > world.now}
    probes = _probes(world, pairs, supply)

    def tend(pair: Pair) -> Iterator[Action]:
        name, node, resource = pair.node.name, pair.node, pair.resource
        if pair.phase not in _SWITCHED_OFF or set_by_admin(node):
            return
        if pair.tracked and not pair.tracked.halted_at:
            yield from _wait_for_instance(world, pair)
            return
        if pair.phase is Phase.STOPPING and not pair.tracked and names_stranger(world, node):
            return  # its instance was not seen to go, so SuspendTimeout runs its course
        if pair.phase is Phase.OFF and _names_a_gone_instance(world, pair):
            yield Unbind(name)
        if not resource:
            why = LEFT_CONFIG
        else:
            why = "" if name in probes else reasons.get(resource.id) or witnesses.get(name, "")
        if why:
            yield from _set_aside(pair, why)
        elif node.out_of_service or pair.phase is Phase.STOPPING:
            if not (resource and node.out_of_service and blocked.get(resource.id) is LOADING):
                if node.hostname not in ("", name) and pair.phase is Phase.STOPPING:
                    yield Unbind(name)
                why = BACK_IN_SERVICE if node.out_of_service else "its instance is gone"
                # IDLE would not end a power-down, but unlike RESUME it leaves no NOT_RESPONDING behind.
                yield ChangeNode(name, "RESUME" if pair.phase is Phase.STOPPING else "IDLE", why)
        elif resource and node.state.isdisjoint(("POWER_UP", "MAINTENANCE")):
            if name in resource.static_names:
                yield ChangeNode(name, "POWER_UP", "it is static")
            elif name in probes and world.review_jobs and _is_wanted(world, pair):
                yield ChangeNode(name, "POWER_UP", "it probes whether the resource boots again")
            elif may_be_shunned(pair) and world.review_jobs and _is_wanted(world, pair):
                yield ChangeNode(name, "IDLE", "jobs wait, and Slurm may have it as unavailable")

    yield from world.each(pairs.values(), tend)


def _names_a_gone_instance(world: World, pair: Pair) -> bool:
    """Before 23.11 the id outlasts a power-down. The next one would then wait out SuspendTimeout for it."""
    if pair.node.hostname in ("", pair.node.name) or pair.tracked or not pair.resource or world.blind:
        return False
    return all(source.location in world.memory.listed for source in pair.resource.sources)


def may_be_shunned(pair: Pair) -> bool:
    """RESUME leaves NOT_RESPONDING on a node that is off. After its next restart or reconfigure, slurmctld
    gives such a node no job until it is told IDLE."""
    return pair.phase is Phase.OFF and "NOT_RESPONDING" in pair.node.state and not pair.node.out_of_service


def _set_aside(pair: Pair, why: str) -> Iterator[Action]:
    reason = our_reason(why)
    if "DOWN" not in pair.node.state or pair.node.reason != reason:
        yield ChangeNode(pair.node.name, "DOWN", why, reason)


def _wait_for_instance(world: World, pair: Pair) -> Iterator[Action]:
    tracked = pair.tracked
    assert tracked
    if tracked.keep_until > world.now:
        why = f"{tracked.id} is kept for debugging until {clock_time(tracked.keep_until)}: {tracked.retired}"
        yield from _set_aside(pair, why)
    elif tracked.stuck:
        yield from _set_aside(pair, f"{tracked.id} cannot be terminated: {tracked.stuck}")
    elif pair.phase is Phase.OFF and not pair.node.out_of_service and tracked.retired:
        yield from _set_aside(pair, f"waiting for {tracked.id} to end")


def _probes(world: World, pairs: Mapping[str, Pair], supply: Supply) -> set[str]:
    """For each resource whose breaker has run out, one node that may try."""
    probes = set()
    for resource in world.config.resources.values():
        if supply.probe_due(resource) and not _unsupplied(world, supply, resource):
            own = [pairs[name] for name in resource.node_names if name in pairs]
            free = [p for p in own if p.phase in _SWITCHED_OFF and not p.tracked and not set_by_admin(p.node)]
            if free and not any(map(_on_trial, own)):
                probes.add(free[0].node.name)
    return probes


def _on_trial(pair: Pair) -> bool:
    tracked = pair.tracked
    return pair.phase is Phase.WAKING or bool(tracked and not tracked.reached_at and not tracked.retired)


def _is_wanted(world: World, pair: Pair) -> bool:
    return not pair.node.partitions.isdisjoint(world.waiting_partitions)
