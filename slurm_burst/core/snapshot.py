"""All that a pass is planned from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from slurm_burst.config.model import OUR_FEATURE, Config, Resource
from slurm_burst.core.instances.pairing import NodeWithInstance, pair_up
from slurm_burst.core.jobs.index import JobIndex, JobsNeeded
from slurm_burst.core.jobs.record import TIME_TO_START
from slurm_burst.core.launches.choices import Choices
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.overflow.record import AssignmentState
from slurm_burst.core.reason import Reason, ShowTime
from slurm_burst.core.reason_formats import to_slurm
from slurm_burst.core.state import State
from slurm_burst.slurm.types import Job, Node
from slurm_burst.slurm.waiting_types import WaitingJobs

__all__ = ["JobsNeeded", "Snapshot"]


@dataclass(frozen=True)
class Snapshot:
    """Slurm, the config and a frozen copy of the state, at one moment."""

    now: float
    show_time: ShowTime  # in the host's time zone, which the core does not know
    config: Config
    owner: str  # the id that marks this cluster's instances
    state: State
    spent: Mapping[str, float]  # this month, by queue
    all_nodes: Mapping[str, Node]
    nodes: Mapping[str, Node]  # ours: in the config, or once in it
    pairs: Mapping[str, NodeWithInstance]  # by node
    # A long queue is costly for slurmctld to send, and most passes never look at it.
    job_index: JobIndex | None = None
    review_jobs: bool = False  # this pass also tends the jobs that no node asks about
    aliases_lost_at: float = 0.0  # when slurmctld forgot its jobs' node addresses, until that is mended
    at_gate: Sequence[Sequence[str]] = ()  # the nodes of each job that waits at the gate
    has_gate: bool = False  # slurmctld runs it. `conf` leaves it out at a site with a prolog of its own.
    reconfigured: bool = False  # slurmctld has read its config since the last review of a long queue
    # The jobs that may overflow, in the one pass that follows each read of them.
    waiting: WaitingJobs | None = None
    waiting_read_at: float = 0.0  # when that read began

    @classmethod
    def take(
        cls,
        now: float,
        show_time: ShowTime,
        config: Config,
        owner: str,
        state: State,
        all_nodes: Mapping[str, Node],
    ) -> "Snapshot":
        records = state.instances.records
        serving = {record.node for record in records.values() if record.node}
        nodes = {
            name: node
            for name, node in all_nodes.items()
            if name in config.resource_of or name in serving or OUR_FEATURE in node.features
        }
        pairs = pair_up(nodes, records, config)
        return cls(
            now, show_time, config, owner, state.frozen(), state.ledger.spent(now), all_nodes, nodes, pairs
        )

    @property
    def index(self) -> JobIndex:
        if self.job_index is None:
            raise JobsNeeded
        return self.job_index

    @property
    def jobs(self) -> Mapping[int, Job]:
        """Those of our partitions. Only a snapshot that `has_queue` can list them."""
        return self.index.jobs

    @property
    def has_queue(self) -> bool:
        return bool(self.job_index and self.job_index.is_queue)

    @property
    def jobs_at_hand(self) -> Iterable[Job]:
        """The jobs that were read, if any. With each task of an array come all the others."""
        return self.job_index.by_id.values() if self.job_index else ()

    @property
    def partitions(self) -> set[str]:
        """The partitions whose jobs are read."""
        ours = set().union(*{node.partitions for node in self.nodes.values()})
        known = set().union(*{node.partitions for node in self.all_nodes.values()})
        return ours | known.intersection(self.config.queues)

    @property
    def followed_jobs(self) -> list[int]:
        """The ids of the jobs that we are acting on, whatever their partition is now."""
        jobs = self.state.jobs
        requeued = (id for id, each in jobs.requeues.items() if not each.is_settled)
        return [*requeued, *jobs.made_requeueable, *jobs.losses, *self.newly_restricted]

    @property
    def newly_restricted(self) -> list[int]:
        """The ids of the restricted jobs that each pass looks at. The others wait for a read of the queue."""
        jobs = self.state.jobs
        requeued = {id for id, each in jobs.requeues.items() if not each.is_settled}
        since = self.now - TIME_TO_START
        return [id for id, each in jobs.restrictions.items() if each.since > since or id in requeued]

    def _index_for(self, node: Node) -> JobIndex:
        if node.name in self.index.unsure_nodes:
            raise JobsNeeded
        return self.index

    def jobs_on(self, node: Node) -> list[Job]:
        """The jobs that have the node. Suspended ones count, though Slurm shows their node as idle."""
        return self._index_for(node).active_by_node.get(node.name, [])

    @cached_property
    def assigned_jobs(self) -> Mapping[str, list[Job]]:
        """By node, the waiting jobs that overflow has set it aside for, as they would be on it."""
        found = defaultdict(list)
        for assignment in self.state.overflow.assignments.values():
            for name in () if assignment.state is AssignmentState.LAPSED else assignment.job.nodes:
                found[name].append(assignment.job)
        return dict(found)

    def jobs_leaving(self, node: Node) -> list[Job]:
        """The jobs that Slurm has told to stop, and that the node has not yet answered for."""
        if "COMPLETING" not in node.state:
            return []
        return [job for job in self._index_for(node).completing if node.name in job.nodes]

    @property
    def waiting_partitions(self) -> set[str]:
        """The partitions in which a job may be waiting for nodes."""
        # After a reconfigure, nodes that are off may get no job until they are told IDLE. The next read of a
        # long queue may be minutes away, so they are told now. A tripped breaker would launch for nothing.
        if self.reconfigured and not any(each.tripped_at for each in self.state.capacity.breakers.values()):
            return self._all_partitions
        return self.index.waiting_partitions

    @cached_property
    def _all_partitions(self) -> set[str]:
        return self.partitions

    @cached_property
    def jobs_on_booting_instances(self) -> set[int]:
        """The ids of jobs on booting nodes, including those that Slurm has just requeued."""
        booting = {
            name: node
            for name, node in self.nodes.items()
            if "POWERING_UP" in node.state and node.has_address and not node.out_of_service
        }
        placed = {job.id for node in booting.values() for job in self.jobs_on(node)}
        records = self.state.instances.records.values()
        return placed.union(*(record.jobs_at_bind for record in records if record.node in booting))

    @cached_property
    def resources_in_service(self) -> Mapping[str, set[str]]:
        """By partition, the resources with a node in service. The site's own nodes have the empty name."""
        found = defaultdict(set)
        for name, node in self.all_nodes.items():
            resource = self.config.resource_of.get(name)
            for partition in () if node.out_of_service else node.partitions:
                found[partition].add(resource.id if resource else "")
        return found

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.now, self.config, self.state, self.pairs, self.job_index)

    @cached_property
    def powering_up(self) -> list[NodeWithInstance]:
        return [pair for pair in self.pairs.values() if pair.node_state is NodeState.POWERING_UP]

    def is_listed_everywhere(self, resource: Resource) -> bool:
        """Whether the last listing was whole in each location that could hold an instance of the resource."""
        return all(self.state.capacity.is_listed(source.location) for source in resource.sources)

    @cached_property
    def nodes_being_launched(self) -> set[str]:
        launches = self.state.launches.records.values()
        return {name for launch in launches if launch.is_awaited for name in launch.nodes}

    def is_silent(self, node: Node) -> bool:
        """Whether the node has shown NOT_RESPONDING for long. A healthy one does so until its next ping."""
        since = self.state.nodes.silent_since.get(node.name)
        return since is not None and self.now - since >= self.config.sync.settle_time

    def may_have_unseen_instance(self, node: Node) -> bool:
        """Whether Slurm names an instance for the node that was not seen to go."""
        named = node.instance_id or node.hostname
        return named not in ("", node.name) and node.name not in self.state.instances.vacated_nodes

    @property
    def is_recovering(self) -> bool:
        """Whether the daemon has lately lost track, so that an unknown instance may just be unlisted."""
        return self.now < self.state.nodes.recovering_until

    def slurm_text(self, reason: Reason) -> str:
        """The reason as a node's Reason or a job's AdminComment. Thousands of nodes may share one."""
        if (text := self._slurm_texts.get(reason)) is None:
            text = self._slurm_texts[reason] = to_slurm(reason, self.show_time)
        return text

    @cached_property
    def _slurm_texts(self) -> dict[Reason, str]:
        return {}
