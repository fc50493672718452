"""Chooses the nodes for one job, and commits what they will cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Place
from slurm_burst.config.model import Resource
from slurm_burst.core import reasons
from slurm_burst.core.capacity.supply import READING_CLOUD, Blocker, Delay, Supply, merge
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.jobs.costs import JobCosts
from slurm_burst.core.launches.allowed import allowed_sources
from slurm_burst.core.money.budget import Commitment, needed_until
from slurm_burst.core.overflow.allowance import Allowance
from slurm_burst.core.overflow.fitting import fit
from slurm_burst.core.overflow.partitions import changed_for
from slurm_burst.core.overflow.record import Assignment, JobKind, Share, kind_of, submitter_of
from slurm_burst.core.overflow.room import Room, is_off
from slurm_burst.core.reason import Reason
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.constraints import is_met, names_in
from slurm_burst.slurm.types import Job
from slurm_burst.slurm.waiting_types import WaitingJobs

# Nodes, with the hourly price of those among them that are to be powered up.
_Choice = tuple[Sequence[NodeWithInstance], float]


def sizes_in(
    snapshot: Snapshot, read: WaitingJobs, job: Job, kind: JobKind, gpus_for_any: bool = False
) -> list[tuple[Resource, int, Share]]:
    """The queue's resources that could hold the job, each with the number of nodes and the share of each."""
    access, setback = read.access[kind.submitter, kind.queue], snapshot.state.overflow.setbacks.get(kind)
    if setback and setback.needs_whole_nodes:
        access = replace(access, exclusive=True)
    sizes = []
    for resource in snapshot.config.queues[kind.queue].resources.values():
        node = snapshot.nodes.get(resource.node_names[0])
        has_features = node and is_met(job.constraint, node.features) and allowed_sources(resource, [job])
        size = node and has_features and fit(kind.needs, node, access)
        if not (node and size and max(1, access.fewest_nodes) <= size[0] <= len(resource.node_names)):
            continue
        # GPUs are too costly to buy for a job that has not asked for them.
        wants_gpus = kind.needs.gpus or kind.needs.gpus_per_node or resource.name in names_in(job.constraint)
        if wants_gpus or gpus_for_any or not node.gpus:
            sizes.append((resource, *size))
    return sizes


class Chooser:
    """One pass's choices. They share the nodes, the limits and the budgets, so they are made in turn."""

    def __init__(self, snapshot: Snapshot, supply: Supply, read: WaitingJobs, room: Room) -> None:
        self._snapshot, self._supply, self._read, self._room = snapshot, supply, read, room
        self._costs, self.allowance = JobCosts(snapshot, supply), Allowance(read)
        self._prices: dict[str, float] = {}  # by node, for those that have yet to get a launch
        self.to_power_up: list[str] = []
        self.wants_accounts = False

    def assign(self, job: Job, kind: JobKind) -> Assignment | Reason:
        """Nodes that are on come before any that would have to be powered up."""
        if barred := self._barred_by_grants(job, kind.queue):
            return barred
        sizes = sizes_in(self._snapshot, self._read, job, kind)
        causes = [reasons.KEPT_FOR_QUEUES_JOB(resource=r.id) for r, *_ in sizes if r.id in self._awaited]
        sizes = [size for size in sizes if size[0].id not in self._awaited]
        for choices in (self._nodes_that_are_on, self._nodes_to_power_up):
            for resource, count, share in sizes:
                for choice in choices(resource, job, kind, count, share):
                    outcome = choice if isinstance(choice, Reason) else self._take(job, kind, share, *choice)
                    if isinstance(outcome, Assignment):
                        return outcome
                    causes.append(outcome)
        return merge(
            [Blocker(Delay.REFUSED, cause) for cause in causes or [reasons.FITS_NO_RESOURCE()]]
        ).reason

    def move_to_ready_node(self, old: Assignment) -> Assignment | None:
        """Gives a node that has come free to a one-node job that waits for a boot."""
        resource = self._snapshot.config.resource_of[old.job.nodes[0]]
        pair = self._room.one_node(resource, old.job, old.share, ready=True)
        if not pair:
            return None
        new = replace(old, job=replace(old.job, nodes=(pair.node.name,)))
        if self._costs.commit_ahead(new.job, {}):
            return None
        self._room.give_back(old)
        self._room.take(new)
        return new

    def count_unlaunched(self, assignment: Assignment) -> None:
        """The budgets count a node from its launch. That follows within seconds of a power-up."""
        budget, until = self._supply.budget, needed_until(self._snapshot.now, [assignment.job])
        for pair in map(self._snapshot.pairs.__getitem__, assignment.job.nodes):
            name = pair.node.name
            if pair.resource and "POWERED_DOWN" in pair.node.state and name not in self._prices:
                price = self._prices[name] = self._supply.launch_price(pair.resource)
                budget.commit(
                    Commitment(pair.resource.queue, price, budget.end_of(pair.resource, name, until))
                )

    @cached_property
    def _awaited(self) -> set[str]:
        """The resources whose free nodes Slurm keeps for a job that was submitted to their queue."""
        return {
            resource.id
            for waiting in self._read.jobs
            if waiting.job.reason == "Resources" and not changed_for(waiting.job)
            for queue in self._snapshot.config.overflow.keys() & waiting.job.partitions
            for resource, *_ in sizes_in(
                self._snapshot, self._read, waiting.job, kind_of(waiting, queue), gpus_for_any=True
            )
        }

    def _barred_by_grants(self, job: Job, queue: str) -> Reason | None:
        snapshot, budget = self._snapshot, self._supply.budget
        if snapshot.config.accounts is None:
            return reasons.READING_CLOUD() if self._supply.spend_is_unknown else None
        lineage = self._read.access[submitter_of(job), queue].accounts
        is_new_account = len(lineage) > 1 and snapshot.state.money.parents.get(lineage[0]) != lineage[1]
        self.wants_accounts |= is_new_account
        if is_new_account or not budget.knows_grants or self._supply.spend_is_unknown:
            return reasons.GRANT_UNCHECKED()
        return budget.bars(job.account)

    def _nodes_that_are_on(
        self, resource: Resource, job: Job, kind: JobKind, count: int, share: Share
    ) -> Iterator[_Choice | Reason]:
        if count > 1:
            regions = self._room.free_by_region(resource, job).values()
            yield from ((pairs[:count], 0.0) for pairs in regions if len(pairs) >= count)
            return
        for ready in (True, False):
            if pair := self._room.one_node(resource, job, share, ready):
                yield [pair], 0.0

    def _nodes_to_power_up(
        self, resource: Resource, job: Job, kind: JobKind, count: int, share: Share
    ) -> Iterator[_Choice | Reason]:
        if blocker := self._supply.blocker_of_resource(resource):
            yield blocker.reason
            return
        free: dict[Place, list[NodeWithInstance]] = (
            self._room.free_by_region(resource, job) if count > 1 else {}
        )
        sources = allowed_sources(resource, [job], absent=self._snapshot.choices.absent)
        # Free nodes are paid for already, so the sources of their regions come first.
        for source in sorted(sources, key=lambda each: not free.get(each.location.place)):
            peers = free.get(source.location.place, [])[: count - 1]
            choice = self._from_source(resource, source, job, peers, count - len(peers))
            yield choice.reason if isinstance(choice, Blocker) else choice
            if choice is READING_CLOUD:
                return

    def _from_source(
        self, resource: Resource, source: Source, job: Job, peers: Sequence[NodeWithInstance], count: int
    ) -> _Choice | Blocker | Reason:
        offer = self._supply.offer(source, count, needed_until(self._snapshot.now, [job]))
        if isinstance(offer, Blocker):
            return offer
        off = self._room.off(resource, job, count)
        if len(off) < count:
            return reasons.TOO_FEW_FREE_NODES(resource=resource.id)
        return [*peers, *off], offer.price or 0.0

    def _take(
        self, job: Job, kind: JobKind, share: Share, pairs: Sequence[NodeWithInstance], price: float
    ) -> Assignment | Reason:
        room, names = self._room, tuple(pair.node.name for pair in pairs)
        new = Assignment(replace(job, nodes=names), kind, share, self._snapshot.now)
        off = [pair for pair in pairs if is_off(pair) and not room.is_assigned(pair.node.name)]
        prices = {pair.node.name: self._price_of(pair) for pair in pairs if not pair.instance}
        prices |= {pair.node.name: price for pair in off}
        if exceeded := self.allowance.exceeded_by(new) or self._costs.commit_ahead(new.job, prices, len(off)):
            return exceeded
        self._prices |= prices
        self.allowance.take(new)
        room.take(new)
        for pair in off:
            room.open(pair)
        self.to_power_up += (pair.node.name for pair in off)
        return new

    def _price_of(self, pair: NodeWithInstance) -> float:
        """For a node without an instance."""
        assert pair.resource
        if launch := self._room.launches.get(pair.node.name):
            return launch.price or 0.0
        return self._prices.get(pair.node.name, self._supply.launch_price(pair.resource))
