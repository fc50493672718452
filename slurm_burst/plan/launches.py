"""Turns demand into as few launch calls as is safe."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from slurm_burst.backends.types import Offering
from slurm_burst.core.money.budget import needed_until
from slurm_burst.plan import arrays
from slurm_burst.plan.actions import Action, StartLaunch, Unbind
from slurm_burst.plan.choosing import Chooser
from slurm_burst.plan.demand import Demand, gather
from slurm_burst.plan.memory import Launch
from slurm_burst.plan.pacing import Pace, is_small
from slurm_burst.plan.pairs import Pair
from slurm_burst.plan.refusing import hold_back
from slurm_burst.plan.supply import Obstacle, Offer, Supply
from slurm_burst.plan.world import World
from slurm_burst.text import counted

# Up to this many multi-node jobs get a call each. More would queue for the cloud's concurrent calls.
_FEW_JOBS = 4


class Launcher:
    def __init__(self, world: World, pairs: Mapping[str, Pair], supply: Supply) -> None:
        self._world, self._pairs, self._supply = world, pairs, supply
        self._pace, self._chooser = Pace(world), Chooser(world, pairs, supply)

    def plan(self) -> Iterator[Action]:
        demands = gather(self._world, self._pairs)
        if not demands:
            return
        sizes = Counter(demand.family for demand in demands)
        gathering = arrays.gathering(self._world, demands)
        later = gathering | arrays.launching(self._world)
        if gathered := next((d for d in demands if not d.wide and d.family in gathering), None):
            # Slurm starts the next wave after an update of any node, and otherwise only once a minute.
            yield Unbind(gathered.wanting[0].node.name)
        shared: dict[tuple[bool, str], tuple[Offer, list[Demand]]] = {}
        wide: list[tuple[Offer, Demand]] = []

        def choose(demand: Demand) -> Iterator[Action]:
            if not demand.wide and demand.family in later:
                return
            choice = self._chooser.choose(demand)
            if isinstance(choice, Obstacle):
                yield from hold_back(self._world, self._supply, demand, choice)
            elif demand.wide:
                wide.append((choice, demand))
            else:
                key = (is_small(sizes[demand.family]), choice.source.key)
                shared.setdefault(key, (choice, []))[1].append(demand)

        yield from self._world.each(demands, choose)
        for (small, _), (offer, group) in shared.items():
            if small:
                yield from self._launch_shared(offer, group)
        for offer, group in self._pooled(wide):
            yield from self._launch_together(offer, group)
        for (small, _), (offer, group) in shared.items():
            if not small:
                yield from self._launch_shared(offer, group)

    def _launch_shared(self, offer: Offer, demands: Sequence[Demand]) -> Iterator[Action]:
        while demands and (size := self._pace.take(offer.source, len(demands), divisible=True)):
            batch, demands = demands[:size], demands[size:]
            launch = self._launch(offer, [demand.wanting[0] for demand in batch], together=False)
            yield StartLaunch(
                launch, f"for {counted(len(launch.jobs), 'job')}" if launch.jobs else "powered up"
            )

    def _pooled(self, wide: Sequence[tuple[Offer, Demand]]) -> Iterator[tuple[Offer, list[Demand]]]:
        """Alike jobs share one all-or-nothing call. If that size is refused, each then gets its own."""
        pools: dict[tuple[str, tuple[Offering, ...]], tuple[Offer, list[Demand], int]] = {}
        for offer, demand in wide:
            if len(wide) <= _FEW_JOBS or not _self_contained(demand) or self._pace.binds(offer.source):
                yield offer, [demand]
                continue
            key = (offer.source.key, offer.offerings)
            _, pool, size = pools.get(key, (offer, [], 0))
            if pool and not self._can_ask_for(offer, size + len(demand.wanting)):
                yield offer, pool
                pool, size = [], 0
            pool.append(demand)
            pools[key] = (offer, pool, size + len(demand.wanting))
        for offer, pool, _ in pools.values():
            yield offer, pool

    def _can_ask_for(self, offer: Offer, size: int) -> bool:
        whole = self._supply.offer(offer.source, size)
        fits = size <= offer.source.limits().per_call
        return fits and isinstance(whole, Offer) and whole.offerings == offer.offerings

    def _launch_together(self, offer: Offer, demands: Sequence[Demand]) -> Iterator[Action]:
        """Several resources, or more nodes than one call takes, need several. The first picks the zone."""
        first = demands[0]
        resource = first.wanting[0].resource
        assert first.wide and resource
        pairs = [pair for demand in demands for pair in demand.wanting if pair.resource is resource]
        if size := self._pace.take(offer.source, len(pairs), divisible=False):
            launch = self._launch(offer, pairs[:size], together=True)
            if len(demands) > 1:
                yield StartLaunch(launch, f"for {counted(len(demands), 'job')}")
                return
            group = self._group(offer, first) if resource.placement == "cluster" else ""
            launch = replace(launch, job=first.wide.id, group=group)
            yield StartLaunch(launch, f"for job {first.wide.id}, in one zone")

    def _group(self, offer: Offer, demand: Demand) -> str:
        assert demand.wide
        zones = offer.zones
        for pair in demand.peers:
            if pair.tracked and pair.tracked.instance.group and zones == {pair.tracked.instance.zone}:
                return pair.tracked.instance.group
        # A group may stay tied to the zone of a failed launch, so only a like try uses it again.
        salt = hashlib.sha256(
            repr((demand.wide.restarts, offer.source.key, sorted(zones))).encode()
        ).hexdigest()[:6]
        return f"slurm-burst-{self._world.mark.owner}-{demand.wide.id}-{salt}"

    def _launch(self, offer: Offer, pairs: Sequence[Pair], together: bool) -> Launch:
        resource = pairs[0].resource
        assert resource
        jobs = {job.id: job for pair in pairs for job in self._world.jobs_on(pair.node)}
        until = needed_until(self._world.now, jobs.values())
        return Launch(
            source=offer.source.key,
            resource=resource.id,
            location=offer.source.location,
            offerings=offer.offerings,
            nodes=tuple(pair.node.name for pair in pairs),
            jobs=tuple(jobs),
            together=together,
            price=offer.price,
            needed_until=max(self._supply.budget.end_of(resource, pair.node.name, until) for pair in pairs),
        )


def _self_contained(demand: Demand) -> bool:
    resource = demand.wanting[0].resource
    alone = not demand.peers and all(pair.resource is resource for pair in demand.wanting)
    return bool(alone and resource and resource.placement == "none")
