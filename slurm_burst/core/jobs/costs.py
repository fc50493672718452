"""What a job would add to the commitments, on each node that it could have."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from slurm_burst.config.model import Resource
from slurm_burst.core import reasons
from slurm_burst.core.capacity.supply import Offer, Supply
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.money.budget import Commitment, needed_until
from slurm_burst.core.money.commitments import add_ends, ends_of, with_idle_nodes
from slurm_burst.core.reason import Reason
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.types import Job

# For each limit that a job would exceed, what it is told if a shorter time would fit, and if none would.
_REFUSALS = {
    reasons.MONTHLY_BUDGET: (reasons.JOB_OVER_BUDGET, reasons.NO_JOB_FITS_BUDGET),
    reasons.OVER_GRANT: (reasons.JOB_OVER_GRANT, reasons.NO_JOB_FITS_GRANT),
    reasons.GRANT_ENDS_FIRST: (reasons.JOB_OUTLASTS_GRANT, reasons.GRANT_ENDS_FIRST),
}


@dataclass(frozen=True, slots=True)
class _Terms:
    """All that decides what one more job costs on a node. Many nodes share the same."""

    queue: str
    resource: str
    per_hour: float
    extra_seconds: float  # the boot and the idle time, beyond the job's own
    paid_until: float | None  # by the budgets, already; None if a job adds nothing to them


@dataclass(frozen=True)
class Outlook:
    """Where a pending job would fit the monthly budgets and its grants."""

    costly_nodes: frozenset[str]  # it would not fit on nodes like these
    other_nodes: int  # the number of the rest
    reason: Reason | None  # if any node is too costly


class JobCosts:
    """The costs in one pass. It remembers its outlooks, so ask for them after the pass's commitments."""

    def __init__(self, snapshot: Snapshot, supply: Supply) -> None:
        self._snapshot, self._supply, self._budget = snapshot, supply, supply.budget
        self._outlooks: dict[object, Outlook] = {}
        self._names: dict[tuple[int, ...], frozenset[str]] = {}

    def has_price(self, pair: NodeWithInstance) -> bool:
        """A resource with no offer has no price, and gets no launch either."""
        return pair.has_instance or not pair.resource or bool(self._supply.offers(pair.resource))

    def commit(self, job: Job, pairs: Sequence[NodeWithInstance]) -> Reason | None:
        """Commits the nodes to the job, or else returns the limit which that would exceed."""
        until = ends_of(self._snapshot, job)

        def added(priced_for: Job | None) -> list[tuple[NodeWithInstance, Commitment]]:
            return [
                (pair, commitment)
                for pair in pairs
                if (terms := self._terms(pair, priced_for))
                for commitment in self._added(terms, job.account, 1, until[pair.node.name], pair.node.name)
            ]

        if exceeded := self._budget.exceeded_by(commitment for _, commitment in added(job)):
            return exceeded
        # A launch adds what its source costs beyond the resource's cheapest, so that is not committed here.
        for pair, commitment in added(None):
            # A budget counts a node without an instance at its launch, by the source that it then gets.
            if pair.has_instance or commitment.grant is not None:
                self._budget.commit(commitment)
        ours = {pair.node.name: until[pair.node.name] for pair in pairs}
        add_ends(self._supply.placed_job_ends, job.account, ours)
        add_ends(self._supply.job_ends, job.account, ours)
        return None

    def commit_ahead(self, job: Job, prices: Mapping[str, float], launches: int = 0) -> Reason | None:
        """As `commit`, for a job that Slurm has yet to place. It counts nodes without an instance too.

        Those have these hourly `prices`. The last `launches` of the job's nodes are yet to be powered up.
        """
        now, until, added = self._snapshot.now, ends_of(self._snapshot, job), []
        for position, name in enumerate(reversed(job.nodes)):
            resource = self._snapshot.config.resource_of[name]
            terms = self._terms(self._snapshot.pairs[name])
            assert terms
            if name in prices:
                extra, ends = terms.extra_seconds, self._supply.job_ends.get(name, {}).values()
                paid_until = now if position < launches else max(ends, default=now) + extra
                terms = self._with_budget(
                    resource, prices[name], extra, paid_until, name in resource.static_names
                )
            if position < launches:
                added.append(Commitment(resource.queue, prices[name], now))  # for the hourly budget
            added += self._added(terms, job.account, 1, until[name], name)
        if exceeded := self._budget.exceeded_by(added):
            return exceeded
        for commitment in added:
            self._budget.commit(commitment)
        add_ends(self._supply.job_ends, job.account, until)
        return None

    def refusal(
        self, exceeded: Reason, job: Job, resources: Iterable[Resource], count: int, until: float
    ) -> Reason:
        """The reason for a job's user, with the longest time that fits on `count` nodes of each resource."""
        # It is worked out for new instances, since those that are up may be gone when the user acts on it.
        terms = [self._terms_of_launch(resource, job) for resource in resources]
        minutes = min((self._longest(each, job.account, count, until) for each in terms), default=0)
        (too_long, nothing_fits), about = _REFUSALS[exceeded.code], dict(exceeded.fields)
        if not minutes:
            return nothing_fits(**about)
        # A round figure stays true for longer, and so needs fewer changes to the comments.
        minutes -= minutes % (60 if minutes > 24 * 60 else 10 if minutes > 60 else 1)
        return too_long(**about, time=f"{minutes // 60}:{minutes % 60:02}:00")

    def outlook(self, job: Job, count: int, tried: Sequence[str]) -> Outlook:
        """For a job that needs `count` nodes. The resources that Slurm has `tried` are known to suit it."""
        payer = job.account if self._snapshot.config.accounts is not None else ""
        key = (job.partitions, job.time_limit, payer, count, tried, self._snapshot.choices.wishes_of(job))
        if key not in self._outlooks:
            self._outlooks[key] = self._work_out(job, count, tried)
        return self._outlooks[key]

    def _work_out(self, job: Job, count: int, tried: Sequence[str]) -> Outlook:
        config, account = self._snapshot.config, job.account
        until = needed_until(self._snapshot.now, [replace(job, state="CONFIGURING")])
        barred, own = self._budget.bars(account), self._nodes_paid_by(account)
        costly, shared, others, exceeded = [], set[str](), 0, None
        for number, (partitions, example, names) in enumerate(self._nodes_alike):
            if partitions.isdisjoint(job.partitions):
                continue
            terms = example and self._terms(example, job)
            if not terms or not (limit := barred or self._exceeded_on(terms, account, count, until)):
                others += len(names)
                continue
            # A grant that pays for a node already has less to add there.
            mine = () if barred else own & names
            fitting = {name for name in mine if not self._exceeded_on(terms, account, count, until, name)}
            shared |= fitting
            if len(fitting) < len(names):
                costly.append((number, config.resources[terms.resource]))
                exceeded = limit
        if not exceeded:
            return Outlook(frozenset(), others + len(shared), None)
        resources = sorted({each.id: each for _, each in costly}.values(), key=lambda each: each.id)
        suitable = [each for each in resources if each.id in tried] or [
            min(resources, key=lambda each: self._launch_price(each, job))
        ]
        nodes = self._names_in(tuple(number for number, _ in costly))
        reason = barred or self.refusal(exceeded, job, suitable, count, until)
        return Outlook(nodes - shared if shared else nodes, others + len(shared), reason)

    @cached_property
    def _nodes_alike(self) -> list[tuple[frozenset[str], NodeWithInstance | None, set[str]]]:
        """The nodes that have the same partitions, terms and source, with one of them if they are ours."""
        found, pairs = defaultdict(set), self._snapshot.pairs
        for name, node in self._snapshot.all_nodes.items():
            pair = pairs.get(name)
            source = pair.instance.instance.source if pair and pair.instance else ""
            found[node.partitions, pair and self._terms(pair), source].add(name)
        return [(key[0], pairs.get(min(names)), names) for key, names in found.items()]

    def _names_in(self, groups: tuple[int, ...]) -> frozenset[str]:
        """Thousands of accounts may be refused the same thousands of nodes."""
        if groups not in self._names:
            self._names[groups] = frozenset().union(*(self._nodes_alike[each][2] for each in groups))
        return self._names[groups]

    def _nodes_paid_by(self, account: str) -> set[str]:
        return set().union(*(self._nodes_by_grant.get(each, ()) for each in self._budget.grants_of(account)))

    @cached_property
    def _nodes_by_grant(self) -> Mapping[str, list[str]]:
        found = defaultdict(list)
        for name in self._idle_payers.keys() | self._supply.job_ends.keys():
            for grant in self._paid_by_grants(name):
                found[grant].append(name)
        return found

    @cached_property
    def _idle_payers(self) -> Mapping[str, Mapping[str, float]]:
        ends = self._supply.job_ends
        return {
            name: each for name, each in with_idle_nodes(self._snapshot, ends).items() if name not in ends
        }

    def _paid_by_grants(self, node: str) -> Mapping[str, float]:
        """By grant, the end of the jobs for which it has committed the node."""
        return self._budget.by_grant(
            {**self._idle_payers.get(node, {}), **self._supply.job_ends.get(node, {})}
        )

    def _added(
        self, terms: _Terms, account: str, count: int, until: float, node: str = ""
    ) -> list[Commitment]:
        """What `count` such nodes cost beyond their commitments so far, if a job has them until then."""
        now, extra, paid = self._snapshot.now, terms.extra_seconds, self._paid_by_grants(node) if node else {}
        starts: dict[str | None, float | None] = {None: terms.paid_until}
        starts |= {
            each: paid[each] + extra if each in paid else now for each in self._budget.grants_of(account)
        }
        return [
            Commitment(terms.queue, terms.per_hour * count, until + extra, start, grant)
            for grant, start in starts.items()
            if terms.per_hour and start is not None and until + extra > start
        ]

    def _exceeded_on(
        self, terms: _Terms, account: str, count: int, until: float, node: str = ""
    ) -> Reason | None:
        return self._budget.exceeded_by(self._added(terms, account, count, until, node))

    def _longest(self, terms: _Terms, account: str, count: int, until: float) -> int:
        """In minutes, and less than the time until `until`."""
        now = self._snapshot.now
        shorter = range(1, round((until - now) / 60))
        return bisect_left(
            shorter, True, key=lambda m: bool(self._exceeded_on(terms, account, count, now + 60 * m))
        )

    def _terms(self, pair: NodeWithInstance, job: Job | None = None) -> _Terms | None:
        """None for a node that has left the config. A job that rules out its instance needs a new one."""
        resource, record, name, now = pair.resource, pair.instance, pair.node.name, self._snapshot.now
        if not resource:
            return None
        is_static = name in resource.static_names
        if not record or (job and self._snapshot.choices.rules_out(pair, job)):
            return self._terms_of_launch(resource, job, is_static)
        extra = self._budget.time_beyond_jobs(resource, bool(record.registered_at), is_static)
        paid_until = max(self._supply.job_ends.get(name, {}).values(), default=now) + extra
        return self._with_budget(resource, record.price or 0, extra, paid_until, is_static)

    def _terms_of_launch(self, resource: Resource, job: Job | None, is_static: bool = False) -> _Terms:
        extra = self._budget.time_beyond_jobs(resource, False, is_static)
        return self._with_budget(
            resource, self._launch_price(resource, job), extra, self._snapshot.now, is_static
        )

    def _launch_price(self, resource: Resource, job: Job | None) -> float:
        """As `Supply.launch_price`, but among the sources that the job allows."""
        snapshot, cheapest = self._snapshot, self._supply.launch_price(resource)
        if not job or not snapshot.choices.may_be_choosy(job):
            return cheapest
        own = (pair for name in job.nodes if (pair := snapshot.pairs.get(name)) and pair.resource is resource)
        pair = next(own, None) or snapshot.pairs.get(resource.node_names[-1])
        sources = snapshot.choices.sources([pair], [job]) if pair else resource.sources
        offers = (self._supply.offer(source, 1) for source in sources)
        known = (snapshot.state.capacity.offerings.get(source.key) for source in sources)
        prices = [offer.price or 0 for offer in offers if isinstance(offer, Offer)] or [
            price for each in known if each for price in each.prices if price is not None
        ]
        return min(prices, default=cheapest)

    def _with_budget(
        self, resource: Resource, price: float, extra: float, paid_until: float, is_static: bool
    ) -> _Terms:
        """A budget has committed a static node for good."""
        adds = self._budget.covers(resource.queue) and not is_static
        return _Terms(resource.queue, resource.id, price, extra, paid_until if adds else None)
