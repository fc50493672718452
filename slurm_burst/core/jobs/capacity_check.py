"""Keeps a job from starting on capacity that it rules out, and gets it nodes that it allows.

The nodes' features steer Slurm, but they cannot say everything, and they lag. So each job is checked while it
is CONFIGURING. One that fails goes back, and `restrictions.py` then keeps it off such nodes.
"""

from collections.abc import Iterable, Iterator, Sequence, Set

from slurm_burst.core import reasons
from slurm_burst.core.capacity.supply import Blocker, Delay, Supply
from slurm_burst.core.decisions import Decision, for_each
from slurm_burst.core.demand.from_slurm import Demand, gather
from slurm_burst.core.effects import SetNodeState
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.jobs.index import lacks_only_nodes
from slurm_burst.core.jobs.prospects import Prospects
from slurm_burst.core.jobs.record import Restriction
from slurm_burst.core.jobs.taking_back import TakenBack
from slurm_burst.core.launches.choices import by_resource
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.reason import Reason
from slurm_burst.core.snapshot import JobsNeeded, Snapshot
from slurm_burst.slurm.types import Job


class CapacityCheck:
    """One pass's checks."""

    def __init__(self, snapshot: Snapshot, supply: Supply, taken_back: TakenBack) -> None:
        self._snapshot, self._choices, self._taken_back = snapshot, snapshot.choices, taken_back
        self.prospects = Prospects(snapshot, supply)
        self.kept_at_gate: set[int] = set()  # also those that go back, in case Slurm refuses that
        self._drained: set[str] = set()
        self._room_made_for: set[object] = set()  # thousands of jobs may want the same

    def plan(self) -> Iterator[Decision]:
        snapshot = self._snapshot
        if not snapshot.job_index and any(map(self._could_start_unseen, snapshot.at_gate)):
            raise JobsNeeded
        choosy = [job for job in snapshot.jobs_at_hand if self._choices.may_be_choosy(job)]
        placed = [job for job in choosy if job.state == "CONFIGURING"]
        yield from for_each(placed, self._check_instances)
        if any(self._choices.matter_on(pair) for job in placed for pair in self._pairs(job.nodes)):
            yield from for_each(gather(snapshot), self._check_demand)
        if snapshot.review_jobs:
            yield from for_each(choosy, self._make_room_if_stuck)

    def _could_start_unseen(self, names: Sequence[str]) -> bool:
        pairs = self._pairs(names)
        return all(pair.node.powered for pair in pairs) and any(map(self._choices.matter_on, pairs))

    def _check_instances(self, job: Job) -> Iterator[Decision]:
        wrong = [pair for pair in self._pairs(job.nodes) if self._choices.rules_out(pair, job)]
        if not wrong or job.id in self._taken_back.ids:
            return
        self.kept_at_gate.add(job.id)
        if self._snapshot.is_recovering and not any(pair.record for pair in wrong):
            return  # the next listing may show that they suit it
        if not all(self._choices.sources([pair], [job]) for pair in wrong):
            yield from self._take_back(job, reasons.NO_SOURCE_MEETS_CONSTRAINT())
            return
        code = reasons.CAPACITY_RULED_OUT if job.batch else reasons.INTERACTIVE_CAPACITY_RULED_OUT
        yield from self._take_back(job, code(node=wrong[0].node.name))
        if job.het_id:
            yield from self._drain(wrong)  # no list of excluded nodes can serve all its parts
        elif not self.prospects.of(job).has_enough(len(job.nodes)):
            yield from self._make_room(job, len(job.nodes))

    def _check_demand(self, demand: Demand) -> Iterator[Decision]:
        """The nodes of a demand get one source for each resource, so their jobs must agree on it."""
        # An srun has the first claim, since it cannot go back to the queue.
        jobs = sorted(demand.jobs, key=lambda job: (job.batch, job.started_at, job.id))
        for pairs in by_resource(demand.nodes).values():
            names, agreed = {pair.node.name for pair in pairs}, list[Job]()
            for job in jobs:
                if (
                    job.id in self._taken_back.ids
                    or job.state != "CONFIGURING"
                    or names.isdisjoint(job.nodes)
                ):
                    continue
                if not self._choices.sources(pairs, [job]):
                    yield from self._take_back(job, reasons.NO_SOURCE_MEETS_CONSTRAINT())
                elif not demand.peers and (shortage := self._shortage(pairs, job)):
                    yield from self._take_back_for_shortage(job, pairs, shortage)
                elif not self._can_join(pairs, agreed, job):
                    yield from self._take_back(job, reasons.NODE_WANTED_OTHERWISE())
                else:
                    agreed.append(job)

    def _can_join(self, pairs: Sequence[NodeWithInstance], agreed: Sequence[Job], job: Job) -> bool:
        assert pairs[0].resource
        sources = self._choices.sources(pairs, [*agreed, job])
        if not sources or not agreed or not job.batch:
            return bool(sources)
        # An srun keeps the node powering up through a pause, and until that ends Slurm cannot finish
        # taking another job off it.
        blocker = self.prospects.shortage(pairs[0].resource, self._choices.sources(pairs, agreed))
        if blocker and blocker.delay is Delay.POLICY and not agreed[0].batch:
            return True
        return not self.prospects.shortage(pairs[0].resource, sources)

    def _shortage(self, pairs: Sequence[NodeWithInstance], job: Job) -> Blocker | None:
        assert pairs[0].resource
        blocker = self.prospects.shortage(pairs[0].resource, self._choices.sources(pairs, [job]))
        return blocker if blocker and (job.batch or blocker.delay is Delay.REFUSED) else None

    def _take_back_for_shortage(
        self, job: Job, pairs: Sequence[NodeWithInstance], shortage: Blocker
    ) -> Iterator[Decision]:
        """Only this job goes back. The resource stays open to the jobs that allow its other sources."""
        now, backoff = self._snapshot.now, self._snapshot.config.sync.backoff
        retry_at = shortage.reason.retry_at or now + backoff
        if not job.het_id and self.prospects.of(job).has_enough(len(job.nodes)):
            # It may go elsewhere. Slurm shows --prefer as a constraint only while the job has nodes, so
            # nothing is excluded for that, and only a delay keeps such a job from coming straight back.
            retry_at = min(retry_at, now + backoff / 2) if job.restarts else now
        return self._take_back(job, shortage.reason, tuple(by_resource(pairs)), retry_at)

    def _take_back(
        self, job: Job, reason: Reason, resources: tuple[str, ...] = (), retry_at: float = 0.0
    ) -> Iterator[Decision]:
        restriction = self._snapshot.state.jobs.restrictions.get(job.id) or Restriction()
        return self._taken_back.add(job, reason, restriction, resources=resources, retry_at=retry_at)

    def _make_room_if_stuck(self, job: Job) -> Iterator[Decision]:
        """Other jobs could keep the nodes on the wrong instances for ever."""
        if job.state == "PENDING" and job.reason == "BadConstraints":
            yield from self._make_room(job, job.node_count)
        elif lacks_only_nodes(job):
            prospect = self.prospects.of(job)
            # Slurm counts on drained nodes, so it does not give a batch job that reason while they would do.
            if (not job.batch or prospect.admin_drained) and not prospect.has_enough(job.node_count):
                yield from self._make_room(job, job.node_count)

    def _make_room(self, job: Job, count: int) -> Iterator[Decision]:
        """Drains nodes until each resource has `count` that could serve the job, the least busy first.

        A node that the job names is drained however many others there are.
        """
        wish = (job.partitions, self._choices.wishes_of(job), count)
        if wish in self._room_made_for:
            return
        self._room_made_for.add(wish)
        prospect = self.prospects.of(job)
        if prospect.shortage:
            return  # a working instance would go for one that cannot be had
        for id, pairs in by_resource(prospect.ruled_out).items():
            pairs = sorted(filter(_can_be_replaced, pairs), key=lambda pair: pair.node.allocated_cpus)
            named = [pair for pair in pairs if pair.node.name in prospect.required]
            others = [pair for pair in pairs if pair.node.name not in prospect.required]
            lacking = count - max(prospect.usable[id] + len(named), len(prospect.required))
            yield from self._drain(named + others[: max(0, lacking)])

    def _drain(self, pairs: Iterable[NodeWithInstance]) -> Iterator[Decision]:
        reason = reasons.OTHER_CAPACITY_WANTED()
        for pair in filter(_can_be_replaced, pairs):
            if pair.node.name not in self._drained:
                self._drained.add(pair.node.name)
                yield SetNodeState(pair.node.name, "DRAIN", reason, self._snapshot.slurm_text(reason))

    def _pairs(self, names: Iterable[str]) -> list[NodeWithInstance]:
        return [self._snapshot.pairs[name] for name in names if name in self._snapshot.pairs]


def watched_at_gate(snapshot: Snapshot) -> set[str]:
    """The nodes that are up, and on which a job must be seen by the daemon before it starts."""
    pairs = snapshot.pairs.items()
    return {name for name, pair in pairs if pair.node.powered and snapshot.choices.matter_on(pair)}


def guarded_at_gate(snapshot: Snapshot) -> Set[str]:
    """In order, the nodes whose jobs wait even for a daemon that is down.

    They are those under a budget, and those whose features may be wrong meanwhile. A restart of slurmctld
    makes all of them active.
    """
    under_budget = snapshot.config.checked_nodes
    varying = [name for name, pair in snapshot.pairs.items() if snapshot.choices.varying_features(pair)]
    return dict.fromkeys([*under_budget, *varying]).keys() if varying else under_budget


def _can_be_replaced(pair: NodeWithInstance) -> bool:
    is_static = pair.resource and pair.node.name in pair.resource.static_names
    return pair.node_state is NodeState.UP and not pair.node.out_of_service and not is_static
