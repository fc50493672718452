"""Chooses one region for a job, where Slurm has no topology that keeps it in one.

Slurm gives a job any free nodes of its partition. If they are in two regions, the job goes back before it
starts. `restrictions.py` then keeps it to the chosen region, which changes if another can serve it sooner.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from slurm_burst import hostlist
from slurm_burst.core import reasons
from slurm_burst.core.decisions import Decision, for_each
from slurm_burst.core.jobs.index import lacks_only_nodes
from slurm_burst.core.jobs.record import TIME_TO_START, Restriction
from slurm_burst.core.jobs.taking_back import TakenBack
from slurm_burst.core.nodes.regions import Regions
from slurm_burst.core.snapshot import JobsNeeded, Snapshot
from slurm_burst.slurm.types import Job, Node


class OneRegion:
    """One pass's choices for the jobs that Slurm has spread over regions, now or earlier."""

    def __init__(self, snapshot: Snapshot, taken_back: TakenBack) -> None:
        self._snapshot, self._regions, self._taken_back = snapshot, Regions(snapshot), taken_back
        self._hostlists: dict[object, str] = {}  # thousands of jobs may share one

    def take_back_jobs(self) -> Iterator[Decision]:
        snapshot = self._snapshot
        if not snapshot.job_index and any(map(self._regions.are_apart, snapshot.at_gate)):
            raise JobsNeeded
        jobs = snapshot.jobs_at_hand
        # A job is CONFIGURING while its nodes boot, and while it is at the gate.
        return for_each([job for job in jobs if job.state == "CONFIGURING"], self._take_back)

    def reconsidered(self, job: Job, old: Restriction, costly: Set[str]) -> Restriction:
        """The restriction of a pending job, with another region if that can serve it sooner."""
        now = self._snapshot.now
        if not old.region or old.excluded != self.to_exclude(job, old.region, costly):
            return old  # Slurm has yet to try it
        is_refused = job.reason == "BadConstraints"
        # A region that only the budget rules out may do later.
        if is_refused and not costly:
            new = replace(old, unfit=(*old.unfit, old.region), since=now)
            return replace(new, region=self._best_region(job, new))
        nodes = self._nodes_by_region(job, old, costly)
        with_room = [region for region in nodes if _are_enough(job, self._free(job, nodes[region]))]
        is_overdue = (is_refused or lacks_only_nodes(job)) and now - old.since >= TIME_TO_START
        others = [region for region in with_room if region != old.region]
        if not with_room and is_overdue:
            return self._with_larger_nodes(job, old, nodes)
        if not others or (old.region in with_room and not is_overdue):
            return old
        order = self._regions.all
        later = order[order.index(old.region) :] if old.region in order else ()
        return replace(old, region=next((each for each in others if each in later), others[0]), since=now)

    def to_exclude(self, job: Job, region: str, costly: Set[str]) -> str:
        """The hostlist of the costly nodes, and of other regions' nodes where the job could span two."""
        if not (region or costly):
            return ""
        key = (job.partitions, region, frozenset(costly))
        if key not in self._hostlists:
            self._hostlists[key] = self._fold_excluded(job, region, costly)
        return self._hostlists[key]

    def _fold_excluded(self, job: Job, region: str, costly: Set[str]) -> str:
        nodes, regions = self._in_partitions(job), self._regions
        partitions = job.partitions if region else ()
        mixed = {p for p in partitions if regions.are_apart(n.name for n in nodes if p in n.partitions)}
        return hostlist.fold(
            node.name
            for node in nodes
            if node.name in costly or (node.partitions & mixed and region not in regions.of(node.name))
        )

    def _with_larger_nodes(self, job: Job, old: Restriction, nodes: Mapping[str, list[Node]]) -> Restriction:
        """Tries once each region with enough free CPUs.

        A requeued job still shows the number of nodes that it had, though with --ntasks fewer may do.
        """
        for region in nodes:
            has_cpus = sum(node.cpus for node in self._free(job, nodes[region])) >= job.cpus
            if has_cpus and region != old.region and region not in old.tried:
                return replace(old, region=region, tried=(*old.tried, region), since=self._snapshot.now)
        return old

    def _take_back(self, job: Job) -> Iterator[Decision]:
        snapshot, are_apart = self._snapshot, self._regions.are_apart
        # A user who names the nodes, or a partition for each part of a job, has chosen where it runs.
        if job.het_id or not are_apart(job.nodes) or are_apart(hostlist.expand(job.required_nodes)):
            return
        if not job.batch:
            resources = snapshot.config.resource_of
            example = next((resources[name].name for name in job.nodes if name in resources), "RESOURCE")
            yield from self._taken_back.add(job, reasons.INTERACTIVE_JOB_SPANS_REGIONS(resource=example))
            return
        old = snapshot.state.jobs.restrictions.get(job.id) or Restriction()
        region = self._best_region(job, replace(old, unfit=()))
        new = replace(old, spans_regions=True, region=region, unfit=(), tried=())
        yield from self._taken_back.add(job, reasons.JOB_SPANS_REGIONS(), new)

    def _best_region(self, job: Job, restriction: Restriction) -> str:
        """The first region that can serve the job now, or else later. Empty if Slurm has ruled all out."""
        nodes = self._nodes_by_region(job, restriction)

        def rank(region: str) -> tuple[bool, bool, int]:
            # The nodes that Slurm gave it are known to suit it, and some of them may be up.
            given = sum(node.name in job.nodes for node in nodes[region])
            return _are_enough(job, self._free(job, nodes[region])), _are_enough(job, nodes[region]), given

        return max(nodes, key=rank, default="")

    def _nodes_by_region(
        self, job: Job, restriction: Restriction, costly: Set[str] = frozenset()
    ) -> Mapping[str, list[Node]]:
        """The nodes that the job could have, in each region that is not ruled out."""
        found, regions = defaultdict(list), self._regions
        unwanted = {*hostlist.expand(restriction.excluded_by_user), *costly}
        for node in self._in_partitions(job):
            for region in () if node.name in unwanted else set(regions.of(node.name)):
                found[region].append(node)
        required = [regions.of(name) for name in hostlist.expand(job.required_nodes)]
        return {
            region: found[region]
            for region in regions.all
            if region in found
            and region not in restriction.unfit
            and all(region in each for each in required)
        }

    def _free(self, job: Job, nodes: Sequence[Node]) -> list[Node]:
        requeue, resources = self._snapshot.state.jobs.requeues.get(job.id), self._snapshot.config.resource_of
        refusing = requeue.resources if requeue else ()
        return [
            node
            for node in nodes
            if (node.name in job.nodes or not (node.busy or node.out_of_service))
            and (node.powered or node.name not in resources or resources[node.name].id not in refusing)
        ]

    def _in_partitions(self, job: Job) -> list[Node]:
        nodes = self._snapshot.all_nodes.values()
        return [node for node in nodes if not node.partitions.isdisjoint(job.partitions)]


def _are_enough(job: Job, nodes: Sequence[Node]) -> bool:
    """By their number and their CPUs. Whether they suit the job in other ways, only Slurm knows."""
    return len(nodes) >= job.node_count and sum(node.cpus for node in nodes) >= job.cpus
