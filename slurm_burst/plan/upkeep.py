"""Drains serving nodes whose instance should be replaced. Their jobs finish, and then they power down."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

from slurm_burst.backends.types import Place
from slurm_burst.plan.actions import Action, ChangeNode
from slurm_burst.plan.choosing import LEFT_CONFIG
from slurm_burst.plan.failing import fail_node, follow, our_reason
from slurm_burst.plan.fitting import fitting_source
from slurm_burst.plan.pairs import Pair, Phase, Stage
from slurm_burst.plan.supply import Supply
from slurm_burst.plan.world import World
from slurm_burst.text import clock_time


def drain_outdated(world: World, pairs: Mapping[str, Pair], supply: Supply) -> Iterator[Action]:
    homes = _home_regions(pairs)
    spent = {
        name for name in world.config.queues if supply.budget.is_spent(name) and not supply.spend_in_doubt
    }

    def drain(pair: Pair) -> Iterator[Action]:
        if pair.phase is Phase.UP and not pair.node.out_of_service:
            if why := _outdated(world, pair, homes, spent):
                yield ChangeNode(pair.node.name, "DRAIN", why, our_reason(why))

    yield from world.each((pair for pair in pairs.values() if pair.stage is Stage.SERVING), drain)
    if homes:
        yield from _split_straddling_jobs(world, pairs, homes)


def _outdated(world: World, pair: Pair, homes: Mapping[str, Place], spent: set[str]) -> str:
    tracked, resource = pair.tracked, pair.resource
    assert tracked
    if not resource:
        return LEFT_CONFIG
    source = fitting_source(world.config, world.memory, tracked)
    maintenance_at = tracked.health.maintenance_at
    if tracked.recycle:
        return tracked.recycle
    if not source or (source.queue, source.resource) != (resource.queue, resource.name):
        return "its source has changed in the config"
    if maintenance_at is not None and not source.windowed:
        if maintenance_at - world.now < resource.maintenance_lead:
            # With a run time shorter than the lead, each instance would drain as soon as it had booted.
            if not tracked.health.timed or world.now - tracked.since > maintenance_at - world.now:
                return f"the cloud will interrupt its instance at {clock_time(maintenance_at)}"
    if resource.queue in spent:
        return "the month's budget is spent"
    if homes.get(resource.id, tracked.location.place) != tracked.location.place:
        if pair.node.name not in resource.static_names:
            return "the resource's other nodes are in another region, and no job may span two"
    return ""


def _home_regions(pairs: Mapping[str, Pair]) -> dict[str, Place]:
    """For each resource with nodes in several regions, the one whose nodes may take further jobs.

    Slurm knows nothing of regions, and would start a job at once on idle nodes of two.
    """
    weights: dict[str, Counter[Place]] = defaultdict(Counter)
    for name, pair in pairs.items():
        resource = pair.resource
        if pair.tracked and resource and not resource.mix_regions and not pair.node.out_of_service:
            if pair.phase in (Phase.UP, Phase.WAKING) and not pair.tracked.retired:
                weight = len(pairs) if name in resource.static_names else 1
                weights[resource.id][pair.tracked.location.place] += weight
    return {id: regions.most_common(1)[0][0] for id, regions in weights.items() if len(regions) > 1}


def _split_straddling_jobs(
    world: World, pairs: Mapping[str, Pair], homes: Mapping[str, Place]
) -> Iterator[Action]:
    """Slurm can also hand a job nodes that are booting in two regions. It goes back before it starts."""

    @cache
    def straddles(id: int) -> bool:
        own = (pairs[name].tracked for name in world.jobs[id].nodes if name in pairs)
        return len({tracked.location.place for tracked in own if tracked and not tracked.retired}) > 1

    for pair in pairs.values():
        if pair.phase is Phase.WAKING and pair.tracked and pair.resource and pair.resource.id in homes:
            jobs = world.jobs_on(pair.node)
            if wide := next((job for job in jobs if straddles(job.id)), None):
                why = f"job {wide.id} was given nodes in two regions"
                for job in jobs:
                    yield from follow(world, job, why)
                yield from fail_node(pair.node, why)
