"""What a job allows on one node, by the features that Slurm has for that node.

They may differ from the config's: `conf` may not have been run since it changed, and an admin may add some.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache

from slurm_burst import hostlist
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Place
from slurm_burst.config.model import Config, Resource
from slurm_burst.core.capacity.record import PauseScope
from slurm_burst.core.instances.pairing import InstanceState, NodeWithInstance
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.core.jobs.index import JobIndex
from slurm_burst.core.launches import allowed
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.state import State
from slurm_burst.slurm.constraints import is_met
from slurm_burst.slurm.types import Job

_ON_ITS_WAY = (InstanceState.NEW, InstanceState.BOOTING, InstanceState.MISSING)


def instance_for_jobs(pair: NodeWithInstance) -> InstanceRecord | None:
    """The instance on which a job that has this node would run, if there is one yet."""
    is_coming = pair.node_state is NodeState.POWERING_UP and pair.instance_state in _ON_ITS_WAY
    return pair.record if is_coming or pair.node.powered else None


class Choices:
    """The answers for one snapshot."""

    def __init__(
        self,
        now: float,
        config: Config,
        state: State,
        pairs: Mapping[str, NodeWithInstance],
        index: JobIndex | None,
    ) -> None:
        self._now, self._config, self._state, self._pairs, self._index = now, config, state, pairs, index
        self._ties: dict[object, set[Place]] = {}
        self._varying: dict[tuple[str, frozenset[str]], frozenset[str]] = {}

    def varying_features(self, pair: NodeWithInstance) -> frozenset[str]:
        """Those of the node's features that it has on some instances and not on others."""
        if not (resource := pair.resource):
            return frozenset()
        key = (resource.id, pair.node.features)
        if key not in self._varying:
            of_all = set.intersection(*(set(allowed.features_of(each)) for each in resource.sources))
            named = pair.node.features & self._source_features
            self._varying[key] = named.difference(allowed.own_features(resource), of_all)
        return self._varying[key]

    def matter_on(self, pair: NodeWithInstance) -> bool:
        """Whether any job could allow some of the node's sources and not the others."""
        return bool(pair.resource and (pair.resource.id in self._partly_spot or self.varying_features(pair)))

    def may_be_choosy(self, job: Job) -> bool:
        return bool(job.constraint or job.het_id) or not self._can_be_requeued(job)

    def wishes_of(self, job: Job) -> tuple[object, ...]:
        """Jobs for which this is equal allow the same."""
        size, named = len(job.nodes) or job.node_count, job.required_nodes if self.may_be_choosy(job) else ""
        return job.constraint, job.batch, self._can_be_requeued(job), size, named

    @cached_property
    def absent(self) -> frozenset[str]:
        """The keys of the sources that are paused or gone for good. A mere shortage does not count."""
        capacity = self._state.capacity

        def is_absent(source: Source) -> bool:
            known = capacity.offerings.get(source.key)
            is_gone = known is not None and all(each.closes_at <= self._now for each in known.offerings)
            return is_gone or PauseScope("cloud", source.cloud) in capacity.paused_for

        return frozenset(key for key, source in self._config.sources.items() if is_absent(source))

    def sources(self, pairs: Iterable[NodeWithInstance], jobs: Iterable[Job]) -> list[Source]:
        """The sources that these jobs allow for these nodes, which are of one resource."""
        pairs, jobs = list(pairs), [job for job in jobs if self.may_be_choosy(job)]
        first, resource = pairs[0], pairs[0].resource
        assert resource
        if not jobs or not self.matter_on(first):
            return list(resource.sources)
        judged = [self._as_judged(pair, job) for job in jobs for pair in (pairs if job.het_id else pairs[:1])]
        fixed, absent = self._fixed_features(first), self._out_of_reach(resource, jobs)
        return allowed.allowed_sources(resource, judged, fixed, absent) or allowed.allowed_sources(
            resource, [_sparing_interactive(job) for job in judged], fixed, absent
        )

    def rules_out(self, pair: NodeWithInstance, job: Job) -> bool:
        """Whether the node has an instance on which the job must not start."""
        if not (pair.resource and self.may_be_choosy(job) and self.matter_on(pair)):
            return False
        if record := instance_for_jobs(pair):
            return not self._may_run_on(pair, record, job, self._out_of_reach(pair.resource, [job]))
        if not pair.node.powered:
            return False
        job, fixed = _sparing_interactive(self._as_judged(pair, job)), self._fixed_features(pair)
        # No listing has shown its instance, which may be from any source that its active features fit.
        active = pair.node.active_features & self.varying_features(pair)
        sources = pair.resource.sources
        likely = [each for each in sources if active.issubset(allowed.features_of(each))] or sources
        wanted = allowed.allowed_sources(pair.resource, [replace(job, requeue=True)], fixed)
        return any(each not in wanted for each in likely)

    def _may_run_on(
        self, pair: NodeWithInstance, record: InstanceRecord, job: Job, absent: frozenset[str]
    ) -> bool:
        assert pair.resource
        job = _sparing_interactive(self._as_judged(pair, job))
        return allowed.may_run_on(pair.resource, record, job, self._fixed_features(pair), absent)

    def _out_of_reach(self, resource: Resource, jobs: Iterable[Job]) -> frozenset[str]:
        """The absent sources, and those outside a region that one of the jobs is tied to."""
        regions = {place for job in jobs for place in self._tied_to(job)}
        return self.absent.union(each.key for each in resource.sources if regions - {each.location.place})

    def _tied_to(self, job: Job) -> set[Place]:
        """The regions of the instances that the job has or names, and that it will not be taken off."""
        if self._can_be_requeued(job):
            return set()  # it allows spot in any case
        key = (job.id, job.nodes)
        if key not in self._ties:
            pairs = (self._pairs.get(name) for name in job.nodes or required_by(job))
            self._ties[key] = {
                record.location.place
                for pair in pairs
                if pair and pair.resource and (record := instance_for_jobs(pair))
                if self._may_run_on(pair, record, job, self.absent)
            }
        return self._ties[key]

    def _as_judged(self, pair: NodeWithInstance, job: Job) -> Job:
        assert pair.resource
        constraint = (
            self._het_parts.get((job.het_id, pair.node.name), job).constraint
            if job.het_id
            else job.constraint
        )
        if not is_met(constraint, pair.node.features):
            constraint = ""  # Slurm has given it this node all the same, as it may for `[big*1&small*2]`
        requeue = self._can_be_requeued(job) or _needs_static_node(pair.resource, pair.node.name, job)
        return replace(job, constraint=constraint, requeue=requeue)

    def _can_be_requeued(self, job: Job) -> bool:
        """A read may come while we have lifted its --no-requeue."""
        return allowed.can_be_requeued(job) and job.id not in self._state.jobs.made_requeueable

    def _fixed_features(self, pair: NodeWithInstance) -> frozenset[str]:
        return pair.node.features - self.varying_features(pair)

    @cached_property
    def _source_features(self) -> frozenset[str]:
        """With those of sources that have left the config, which slurm.conf may still have."""
        configured = (name for each in self._config.sources.values() for name in allowed.features_of(each))
        in_use = {record.location.cloud for record in self._state.instances.records.values()}
        return frozenset({allowed.SPOT, allowed.ON_DEMAND, *configured, *in_use})

    @cached_property
    def _partly_spot(self) -> set[str]:
        resources = self._config.resources.items()
        return {id for id, r in resources if len({s.capacity == allowed.SPOT for s in r.sources}) > 1}

    @cached_property
    def _het_parts(self) -> Mapping[tuple[int, str], Job]:
        """By heterogeneous job and node. Each part has a constraint of its own."""
        parts = (job for job in (self._index.as_read.values() if self._index else ()) if job.het_id)
        return {(part.het_id, name): part for part in parts for name in part.nodes}


def by_resource(pairs: Iterable[NodeWithInstance]) -> dict[str, list[NodeWithInstance]]:
    found = defaultdict(list)
    for pair in pairs:
        if pair.resource:
            found[pair.resource.id].append(pair)
    return found


def required_by(job: Job) -> frozenset[str]:
    """The nodes of its --nodelist."""
    return _names_in(job.required_nodes)


@lru_cache(maxsize=64)  # a job is judged once for each node
def _names_in(nodes: str) -> frozenset[str]:
    return frozenset(hostlist.expand(nodes))


def _sparing_interactive(job: Job) -> Job:
    """An srun could be kept off a spot node only by ending it, which is the worst that a reclaim could do."""
    return job if job.batch else replace(job, batch=True, requeue=True)


def _needs_static_node(resource: Resource, name: str, job: Job) -> bool:
    """A static node keeps its instance, so a job that cannot do without it has nothing else."""
    others = len(resource.node_names) - len(resource.static_names)
    has_too_few = others < (len(job.nodes) or job.node_count)
    return name in resource.static_names and (has_too_few or name in required_by(job))
