"""Which nodes could serve a job that allows only some sources."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from slurm_burst.backends.source import Source
from slurm_burst.config.model import Resource
from slurm_burst.core.capacity.supply import Blocker, Delay, Supply, merge
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.launches.choices import instance_for_jobs, required_by
from slurm_burst.core.nodes.states import set_by_admin
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.constraints import is_met
from slurm_burst.slurm.types import Job


@dataclass
class Prospect:
    """The nodes of a job's partitions that meet its constraint when they are off."""

    usable: Counter[str] = field(default_factory=Counter)  # by resource; the site's own have the empty name
    ruled_out: list[NodeWithInstance] = field(default_factory=list)  # for as long as they keep their instance
    short: list[str] = field(default_factory=list)  # the sources that it allows have nothing for them now
    impossible: list[str] = field(default_factory=list)  # it allows none of their sources
    shortage: Blocker | None = None
    admin_drained: int = 0  # they would do, but may be out of service for weeks
    required: frozenset[str] = frozenset()  # the job's --nodelist

    @cached_property
    def unsuitable(self) -> frozenset[str]:
        return frozenset((*(pair.node.name for pair in self.ruled_out), *self.short, *self.impossible))

    def has_enough(self, count: int) -> bool:
        return self.usable.total() >= count and self.required.isdisjoint(self.unsuitable)

    def is_hopeless(self, count: int) -> bool:
        if not self.required.isdisjoint(self.impossible):
            return True
        some_day = self.usable.total() + len(self.ruled_out) + len(self.short) + self.admin_drained
        return bool(self.impossible) and some_day < count


class Prospects:
    """The answers for one pass. Thousands of jobs may share one."""

    def __init__(self, snapshot: Snapshot, supply: Supply) -> None:
        self._snapshot, self._supply = snapshot, supply
        self._known: dict[object, Prospect] = {}

    def of(self, job: Job) -> Prospect:
        key = (job.partitions, self._snapshot.choices.wishes_of(job))
        if key not in self._known:
            # Other jobs share the answer, so the nodes that this one has now must play no part.
            size = len(job.nodes) or job.node_count
            self._known[key] = self._work_out(replace(job, het_id=0, nodes=(), node_count=size))
        return self._known[key]

    def nodes_to_exclude(self, job: Job) -> frozenset[str]:
        """Those that Slurm might give a pending job in vain.

        None if too few would be left, or if the job names one of them. Slurm would then hold the job, and for
        good if the journal were lost.
        """
        if job.het_id or not self._snapshot.choices.may_be_choosy(job):
            return frozenset()
        prospect = self.of(job)
        return prospect.unsuitable if prospect.has_enough(job.node_count) else frozenset()

    def shortage(self, resource: Resource, sources: Sequence[Source]) -> Blocker | None:
        """What blocks all these sources, if the resource can still launch for other jobs."""
        supply = self._supply
        if len(sources) == len(resource.sources) or supply.blocker_of_resource(resource):
            return None
        blockers = [offer for each in sources if isinstance(offer := supply.offer(each, 1), Blocker)]
        if not sources or len(blockers) < len(sources) or not supply.offers(resource):
            return None
        blocker = merge(blockers)
        return None if blocker.delay is Delay.BRIEF else blocker

    def has_partial_shortage(self) -> bool:
        resources = self._snapshot.config.resources.values()
        return any(0 < len(self._supply.offers(each)) < len(each.sources) for each in resources)

    def _work_out(self, job: Job) -> Prospect:
        snapshot, found = self._snapshot, Prospect(required=required_by(job))
        by_kind: dict[object, tuple[bool, Blocker | None]] = {}
        for name, node in snapshot.all_nodes.items():
            if node.partitions.isdisjoint(job.partitions) or not is_met(job.constraint, node.features):
                continue
            pair = snapshot.pairs.get(name)
            if not pair or not pair.resource or not snapshot.choices.matter_on(pair):
                if set_by_admin(node):
                    found.admin_drained += 1
                else:
                    found.usable[pair.resource.id if pair and pair.resource else ""] += 1
                continue
            kind = (
                pair.resource.id,
                node.features,
                name in pair.resource.static_names,
                name in found.required,
            )
            if kind not in by_kind:
                sources = snapshot.choices.sources([pair], [job])
                by_kind[kind] = bool(sources), self.shortage(pair.resource, sources)
            has_sources, shortage = by_kind[kind]
            keeps_instance = (node.powered or instance_for_jobs(pair)) and not node.out_of_service
            if not has_sources:
                found.impossible.append(name)
            elif set_by_admin(node):
                found.admin_drained += 1
            elif keeps_instance and snapshot.choices.rules_out(pair, job):
                found.ruled_out.append(pair)
                found.shortage = found.shortage or shortage
            elif shortage and not keeps_instance:
                found.short.append(name)
                found.shortage = found.shortage or shortage
            else:
                found.usable[pair.resource.id] += 1
        return found
