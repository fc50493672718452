"""Turns demand into launches, source by source, or sends the jobs back when no source can serve."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from slurm_burst.config.model import Resource
from slurm_burst.plan.actions import Action, ChangeNode, Retire, StartLaunch
from slurm_burst.plan.budget import Charge, needed_until
from slurm_burst.plan.demand import Demand, gather
from slurm_burst.plan.failing import comment, fail_node, follow, our_reason
from slurm_burst.plan.memory import Launch
from slurm_burst.plan.pacing import Pace, is_small
from slurm_burst.plan.pairs import Pair, Phase, Stage
from slurm_burst.plan.supply import LOADING, RECHECK, Delay, Obstacle, Offer, Supply, merge, region_of
from slurm_burst.plan.world import World
from slurm_burst.text import counted

LEFT_CONFIG = "it is no longer in the config; update slurm.conf with `slurm-burst conf`"


class Launcher:
    """One pass's launch decisions. They share a purse and a pace, so they are made in turn."""

    def __init__(self, world: World, pairs: Mapping[str, Pair], supply: Supply) -> None:
        self._world, self._pairs, self._supply = world, pairs, supply
        self._pace = Pace(world)
        self._trying = {
            pair.resource.id
            for name, pair in pairs.items()
            if pair.resource
            and pair.phase is Phase.WAKING
            and (pair.stage is Stage.BOOTING or name in world.launching or _about_to_boot(pair))
        }

    def plan(self) -> Iterator[Action]:
        demands = gather(self._world, self._pairs)
        if not demands:
            return
        sizes = Counter(demand.family for demand in demands)
        # Slurm starts an array's tasks in waves. Those that come during a launch share the next one.
        in_flight = {
            job.array_id
            for launch in self._world.memory.launches.values()
            if not launch.abandoned_at and not launch.together
            for id in launch.jobs
            if (job := self._world.jobs.get(id)) and job.array_task
        }
        shared: dict[tuple[bool, str], tuple[Offer, list[Demand]]] = {}
        wide: list[tuple[Offer, Demand]] = []
        for demand in demands:
            if not demand.wide and demand.family in in_flight:
                continue
            choice = self._choose(demand)
            if isinstance(choice, Obstacle):
                yield from self._hold_back(demand, choice)
            elif demand.wide:
                wide.append((choice, demand))
            else:
                key = (is_small(sizes[demand.family]), choice.source.key)
                shared.setdefault(key, (choice, []))[1].append(demand)
        for (small, _), (offer, group) in shared.items():
            if small:
                yield from self._launch_shared(offer, group)
        for offer, demand in wide:
            yield from self._launch_together(offer, demand)
        for (small, _), (offer, group) in shared.items():
            if not small:
                yield from self._launch_shared(offer, group)

    def _choose(self, demand: Demand) -> Offer | Obstacle:
        """An offer for the demand's first resource, in zones where its other resources can follow."""
        parts: dict[str, list[Pair]] = defaultdict(list)
        for pair in demand.wanting:
            if not pair.resource:
                return Obstacle(Delay.REFUSED, f"{pair.node.name}: {LEFT_CONFIG}")
            parts[pair.resource.id].append(pair)
        resources = [self._world.config.resources[id] for id in parts]
        for resource in resources:
            if obstacle := self._stopped(resource, len(parts[resource.id])):
                return obstacle
        until = needed_until(self._world.now, demand.jobs)
        regions = {(p.tracked.location.cloud, p.tracked.location.region) for p in demand.peers if p.tracked}
        obstacles = []
        for source in resources[0].sources:
            if regions - {region_of(source)}:
                continue
            offer = self._supply.offer(source, len(parts[resources[0].id]), until)
            if offer is LOADING:
                return LOADING
            if isinstance(offer, Offer) and demand.wide:
                offer = self._narrow(offer, demand, resources, parts, until)
            if isinstance(offer, Offer):
                offer = self._pay(offer, demand, until)
            if isinstance(offer, Offer):
                self._trying.update(parts)
                return offer
            obstacles.append(offer)
        return merge(obstacles or [Obstacle(Delay.REFUSED, "no source is in the region of its other nodes")])

    def _stopped(self, resource: Resource, count: int) -> Obstacle | None:
        obstacle = self._supply.gate(resource)
        if not obstacle or obstacle.delay is Delay.POLICY:
            return obstacle
        if resource.id in self._trying:
            return replace(obstacle, delay=Delay.BRIEF)  # one that boots would close the breaker
        return None if self._supply.probe_due(resource) and count == 1 else obstacle

    def _narrow(
        self,
        offer: Offer,
        demand: Demand,
        resources: Sequence[Resource],
        parts: Mapping[str, Sequence[Pair]],
        until: float,
    ) -> Offer | Obstacle:
        assert demand.wide
        source, zones = offer.source, offer.zones
        size_cap = source.limits().group_size
        if resources[0].placement == "cluster" and size_cap and len(demand.wide.nodes) > size_cap:
            return Obstacle(
                Delay.REFUSED, f"{source.title}: a placement group holds at most {size_cap} nodes"
            )
        peers = [pair.tracked for pair in demand.peers if pair.tracked]
        if pinned := {t.instance.zone for t in peers if t.since >= _start(demand)}:
            zones &= pinned
        for other in resources[1:]:
            offers = [
                self._supply.offer(candidate, len(parts[other.id]), until)
                for candidate in other.sources
                if region_of(candidate) == region_of(source)
            ]
            if not offers:
                words = f"{other.id} has no source in {source.location}; pick one resource with --constraint"
                return Obstacle(Delay.REFUSED, words)
            if not any(isinstance(each, Offer) for each in offers) or LOADING in offers:
                return merge([each for each in offers if isinstance(each, Obstacle)])
            zones &= {zone for each in offers if isinstance(each, Offer) for zone in each.zones}
        if not zones:
            return Obstacle(Delay.REFUSED, f"{source.title}: no capacity in one zone for all the job's nodes")
        zones = zones & {tracked.instance.zone for tracked in peers} or zones
        return replace(offer, offerings=tuple(o for o in offer.offerings if o.zone in zones))

    def _pay(self, offer: Offer, demand: Demand, until: float) -> Offer | Obstacle:
        purse = self._supply.purse
        charges = []
        for pair in demand.wanting:
            assert pair.resource
            if purse.covers(pair.resource.queue):
                own = (
                    pair.resource.name == offer.source.resource and pair.resource.queue == offer.source.queue
                )
                price = offer.price if own else self._first_price(pair.resource, offer)
                end = purse.end_of(pair.resource, pair.node.name, until)
                charges.append(Charge(pair.resource.queue, price or 0, end))
        if objection := purse.objection(charges):
            return Obstacle(Delay.POLICY, objection)
        for charge in charges:
            purse.add(charge)
        return offer

    def _first_price(self, resource: Resource, beside: Offer) -> float | None:
        sources = (s for s in resource.sources if region_of(s) == region_of(beside.source))
        offers = (self._supply.offer(source, 1) for source in sources)
        return next((offer.price for offer in offers if isinstance(offer, Offer)), None)

    def _launch_shared(self, offer: Offer, demands: Sequence[Demand]) -> Iterator[Action]:
        while demands and (size := self._pace.take(offer.source, len(demands), divisible=True)):
            batch, demands = demands[:size], demands[size:]
            launch = self._launch(offer, [demand.wanting[0] for demand in batch], together=False)
            yield StartLaunch(
                launch, f"for {counted(len(launch.jobs), 'job')}" if launch.jobs else "powered up"
            )

    def _launch_together(self, offer: Offer, demand: Demand) -> Iterator[Action]:
        """Several resources, or more nodes than one call takes, need several. The first picks the zone."""
        assert demand.wide
        resource = demand.wanting[0].resource
        assert resource
        pairs = [pair for pair in demand.wanting if pair.resource is resource]
        if size := self._pace.take(offer.source, len(pairs), divisible=False):
            launch = self._launch(offer, pairs[:size], together=True)
            jobs = (demand.wide.id, *(id for id in launch.jobs if id != demand.wide.id))
            group = self._group(offer, demand) if resource.placement == "cluster" else ""
            yield StartLaunch(
                replace(launch, jobs=jobs, group=group), f"for job {demand.wide.id}, in one zone"
            )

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
            needed_until=max(self._supply.purse.end_of(resource, pair.node.name, until) for pair in pairs),
        )

    def _hold_back(self, demand: Demand, obstacle: Obstacle) -> Iterator[Action]:
        if obstacle.delay is Delay.BRIEF:
            return
        unnamed = [p.tracked for p in demand.peers if p.tracked and p.stage is Stage.NEW and p.tracked.job]
        if unnamed:
            # No node has heard of them, so the whole job can start over in another zone or source.
            for tracked in unnamed:
                yield Retire(
                    tracked.id, f"the rest of its job cannot be launched beside it: {obstacle.words}"
                )
        elif obstacle.delay is Delay.POLICY and not (demand.jobs and all(job.batch for job in demand.jobs)):
            for job in demand.jobs:
                yield from comment(job, str(obstacle))
        else:
            yield from self._refuse(demand, obstacle)

    def _refuse(self, demand: Demand, obstacle: Obstacle) -> Iterator[Action]:
        world, why = self._world, str(obstacle)
        failing = list(demand.wanting)
        retry_at = obstacle.until or world.now + RECHECK
        for peer in demand.peers:
            if any(job is not demand.wide for job in world.jobs_on(peer.node)):
                continue
            if peer.phase is Phase.WAKING:
                failing.append(peer)
            elif peer.phase is Phase.UP and self._has_offer_elsewhere(peer, demand):
                # With this node gone, nothing ties the job to a region that cannot serve it.
                retry_at = world.now
                yield ChangeNode(peer.node.name, "DRAIN", why, our_reason(f"its job must move region: {why}"))
        resources = tuple(sorted({pair.resource.id for pair in demand.wanting if pair.resource}))
        witness = demand.wanting[0].node.name if demand.wide else ""
        for job in demand.jobs:
            yield from follow(world, job, why, resources=resources, witness=witness, retry_at=retry_at)
        for pair in failing:
            if pair.tracked:
                yield Retire(pair.tracked.id, f"its job cannot have all its nodes: {obstacle.words}")
            yield from fail_node(pair.node, why)

    def _has_offer_elsewhere(self, peer: Pair, demand: Demand) -> bool:
        if not (peer.resource and peer.tracked and demand.wide):
            return False
        here = (peer.tracked.location.cloud, peer.tracked.location.region)
        return peer.node.name not in peer.resource.static_names and any(
            region_of(source) != here
            and isinstance(self._supply.offer(source, len(demand.wide.nodes)), Offer)
            for source in peer.resource.sources
        )


def _about_to_boot(pair: Pair) -> bool:
    """One for a multi-node job is not: it may be waiting for the rest."""
    return pair.stage is Stage.NEW and bool(pair.tracked and not pair.tracked.job)


def _start(demand: Demand) -> float:
    """Slurm stamps a job when it allocates the nodes. Instances from before then served an earlier run."""
    return demand.wide.started_at - 1 if demand.wide else 0.0
