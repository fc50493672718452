"""Picks the source and offerings for each demand, in the config's order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from slurm_burst.config.model import Resource
from slurm_burst.core.money.budget import Commitment, needed_until
from slurm_burst.plan.demand import Demand
from slurm_burst.plan.pairs import Pair, Phase, Stage
from slurm_burst.plan.supply import LOADING, Delay, Obstacle, Offer, Supply, merge
from slurm_burst.plan.world import World

LEFT_CONFIG = "it is no longer in the config; update slurm.conf with `slurm-burst conf`"


class Chooser:
    """One pass's choices. They share a budget, so they are made in turn."""

    def __init__(self, world: World, pairs: Mapping[str, Pair], supply: Supply) -> None:
        self._world, self._supply = world, supply
        self._trying = {
            pair.resource.id
            for name, pair in pairs.items()
            if pair.resource
            and pair.phase is Phase.WAKING
            and (pair.stage is Stage.BOOTING or name in world.launching or _about_to_boot(pair))
        }

    def choose(self, demand: Demand) -> Offer | Obstacle:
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
        regions = {p.tracked.location.place for p in demand.peers if p.tracked}
        obstacles = []
        for source in resources[0].sources:
            if regions - {source.location.place}:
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
                if candidate.location.place == source.location.place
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
        budget = self._supply.budget
        commitments = []
        for pair in demand.wanting:
            assert pair.resource
            if budget.covers(pair.resource.queue):
                own = (
                    pair.resource.name == offer.source.resource and pair.resource.queue == offer.source.queue
                )
                price = offer.price if own else self._first_price(pair.resource, offer)
                end = budget.end_of(pair.resource, pair.node.name, until)
                commitments.append(Commitment(pair.resource.queue, price or 0, end))
        if exceeded := budget.exceeded_by(commitments):
            return Obstacle(Delay.POLICY, exceeded)
        for commitment in commitments:
            budget.commit(commitment)
        return offer

    def _first_price(self, resource: Resource, beside: Offer) -> float | None:
        sources = (s for s in resource.sources if s.location.place == beside.source.location.place)
        offers = (self._supply.offer(source, 1) for source in sources)
        return next((offer.price for offer in offers if isinstance(offer, Offer)), None)


def _about_to_boot(pair: Pair) -> bool:
    """One for a multi-node job is not: it may be waiting for the rest."""
    return pair.stage is Stage.NEW and bool(pair.tracked and not pair.tracked.job)


def _start(demand: Demand) -> float:
    """Slurm stamps a job when it allocates the nodes. Instances from before then served an earlier run."""
    return demand.wide.started_at - 1 if demand.wide else 0.0
