"""Effects: all that the planner can ask the daemon to do in Slurm or in a cloud.

To add one, define it here and add it to a union below. mypy then asks for its case in daemon/slurm_writer.py
or daemon/cloud_calls.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slurm_burst.backends.types import Location
from slurm_burst.core.launches.record import Launch
from slurm_burst.core.overflow.partitions import JobUpdate
from slurm_burst.core.overflow.record import key_of
from slurm_burst.core.reason import Reason
from slurm_burst.slurm.types import Binding, Job, NodeChange, Reservation
from slurm_burst.text import counted


class Description(NamedTuple):
    """An effect as `--dry-run` prints it: "would ACTION NAMES: WHY"."""

    action: str
    names: Sequence[str]
    why: str


@dataclass(frozen=True, slots=True)
class StartLaunch:
    """Ask a cloud for instances, under a new token."""

    launch: Launch
    purpose: Reason

    def describe(self) -> Description:
        count = counted(len(self.launch.nodes), "instance")
        return Description(
            f"ask {self.launch.source_title} for {count} for", self.launch.nodes, self.purpose.message()
        )


@dataclass(frozen=True, slots=True)
class RepeatLaunch:
    """Ask again with the same token, to learn what became of a launch."""

    token: str
    launch: Launch
    reason: Reason

    def describe(self) -> Description:
        return Description("repeat the launch for", self.launch.nodes, self.reason.message())


@dataclass(frozen=True, slots=True)
class CancelLaunch:
    """Take a request out of the cloud's queue."""

    token: str
    launch: Launch

    def describe(self) -> Description:
        return Description("cancel the queued launch for", self.launch.nodes, "it was given up")


@dataclass(frozen=True, slots=True)
class Terminate:
    """Ask a cloud to end a retired instance."""

    id: str
    reason: Reason

    def describe(self) -> Description:
        return Description("terminate", [self.id], self.reason.message())


@dataclass(frozen=True, slots=True)
class DeleteGroup:
    """Delete an empty placement group."""

    location: Location
    name: str

    def describe(self) -> Description:
        return Description("delete the placement group", [self.name], "it is empty")


@dataclass(frozen=True, slots=True)
class Bind:
    """Give a node its instance's address and id."""

    binding: Binding
    jobs: tuple[int, ...]  # those that wait on the node

    def describe(self) -> Description:
        return Description("set the address of", [self.binding.node], "its instance has one")


@dataclass(frozen=True, slots=True)
class Unbind:
    """Take the last instance's address and id off a node."""

    node: str

    def describe(self) -> Description:
        return Description("clear the address of", [self.node], "it has no instance")


@dataclass(frozen=True, slots=True)
class PromptSlurm:
    """Update a node that has no instance, without changing it. Any update makes Slurm scan and schedule."""

    node: str

    def describe(self) -> Description:
        return Description("update", [self.node], "that makes Slurm look at its waiting jobs and nodes")


@dataclass(frozen=True, slots=True)
class SetNodeState:
    """Change a node's State."""

    node: str
    state: NodeChange
    reason: Reason
    slurm_reason: str = ""  # the text for its Reason field

    def describe(self) -> Description:
        return Description(f"set State={self.state} on", [self.node], self.reason.message())


@dataclass(frozen=True, slots=True)
class SetFeatures:
    """Replace a node's ActiveFeatures."""

    node: str
    features: frozenset[str]

    def describe(self) -> Description:
        action = f"set ActiveFeatures={','.join(sorted(self.features))} on"
        return Description(action, [self.node], "jobs choose their capacity by them")


@dataclass(frozen=True, slots=True)
class Reserve:
    """Make or change one of our reservations, or with `reservation=None` delete it."""

    name: str
    reservation: Reservation | None

    def describe(self) -> Description:
        if self.reservation:
            return Description("reserve", sorted(self.reservation.nodes), "their reserved capacity ends")
        return Description("delete the reservation", [self.name], "no resource needs it")


@dataclass(frozen=True, slots=True)
class HoldJob:
    """Keep a pending job from starting until its user or an admin releases it."""

    job: Job
    reason: Reason

    def describe(self) -> Description:
        return Description("hold job", [str(self.job.id)], self.reason.message())


@dataclass(frozen=True, slots=True)
class RequeueJob:
    """Send back a job that Slurm would not, and leave its nodes as they are."""

    job: Job
    reason: Reason

    def describe(self) -> Description:
        return Description("requeue job", [str(self.job.id)], self.reason.message())


@dataclass(frozen=True, slots=True)
class CancelJob:
    """End a job that must not run and cannot be requeued, such as an srun, and tell its user why."""

    job: Job
    reason: Reason

    def describe(self) -> Description:
        return Description("cancel job", [str(self.job.id)], self.reason.message())


@dataclass(frozen=True, slots=True)
class ExcludeNodes:
    """Set a pending job's ExcNodeList to these nodes and those that its user has excluded."""

    job: Job
    nodes: str
    earlier: str  # the nodes that we added last time
    by_user: str  # those that its user had excluded then

    def describe(self) -> Description:
        why = (
            f"its region, capacity or budget rules out {self.nodes}" if self.nodes else "we rule out no node"
        )
        return Description("set the ExcNodeList of job", [str(self.job.id)], why)


@dataclass(frozen=True, slots=True)
class AllowRequeue:
    """Set a job's Requeue flag. A pass sets it before its other writes to Slurm, and clears it after them."""

    job: Job
    allowed: bool

    def describe(self) -> Description:
        why = "it has not started, so it can lose nothing" if self.allowed else "it was submitted so"
        return Description(f"set Requeue={self.allowed:d} on job", [str(self.job.id)], why)


@dataclass(frozen=True, slots=True)
class SetComment:
    """Replace a job's AdminComment."""

    job: Job
    text: str

    def describe(self) -> Description:
        why = self.text or "its reason no longer holds"
        return Description("set the AdminComment of job", [str(self.job.id)], why)


@dataclass(frozen=True, slots=True)
class StartJobAfter:
    """Set when a pending job may start. A delay of 0 lifts the hold that follows a requeue."""

    job: Job
    delay: float
    reason: Reason

    def describe(self) -> Description:
        return Description("move the start time of job", [str(self.job.id)], self.reason.message())


@dataclass(frozen=True, slots=True)
class AddQueue:
    """Let a waiting job use a queue's nodes that are up for it."""

    job: Job  # with those nodes
    queue: str
    update: JobUpdate

    def describe(self) -> Description:
        return Description(f"add partition {self.queue} to job", [key_of(self.job)], "its nodes there are up")


@dataclass(frozen=True, slots=True)
class RemoveQueue:
    """Undo AddQueue, if the job is still pending."""

    job: Job
    queue: str
    nodes: tuple[str, ...]  # all of the queue's

    def describe(self) -> Description:
        why = "no nodes are up for it there"
        return Description(f"take partition {self.queue} off job", [key_of(self.job)], why)


CloudEffect = StartLaunch | RepeatLaunch | CancelLaunch | Terminate | DeleteGroup
SlurmEffect = (
    Bind
    | Unbind
    | PromptSlurm
    | SetNodeState
    | SetFeatures
    | Reserve
    | HoldJob
    | RequeueJob
    | CancelJob
    | ExcludeNodes
    | AllowRequeue
    | SetComment
    | StartJobAfter
    | AddQueue
    | RemoveQueue
)
Effect = CloudEffect | SlurmEffect
