"""What the planner can ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from slurm_burst.backends.types import Location
from slurm_burst.core.jobs.losses import Losses
from slurm_burst.plan.memory import Launch, Requeue
from slurm_burst.slurm.types import Binding, Job, NodeChange, Reservation


@dataclass(frozen=True, slots=True)
class StartLaunch:
    launch: Launch
    why: str


@dataclass(frozen=True, slots=True)
class RepeatLaunch:
    """With the same token, to learn what became of it."""

    token: str
    why: str


@dataclass(frozen=True, slots=True)
class AbandonLaunch:
    token: str
    why: str


@dataclass(frozen=True, slots=True)
class Bind:
    binding: Binding
    jobs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Unbind:
    node: str


@dataclass(frozen=True, slots=True)
class Amend:
    """Change what is remembered of an instance."""

    id: str
    changes: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Registered:
    id: str


@dataclass(frozen=True, slots=True)
class Retire:
    """Decide that an instance must go. Terminate follows until it has."""

    id: str
    why: str
    failed_boot: bool = False  # counts towards the resource's breaker
    faulty: bool = False  # its console is worth saving, as a failed boot's always is


@dataclass(frozen=True, slots=True)
class Terminate:
    id: str
    why: str


@dataclass(frozen=True, slots=True)
class Forget:
    id: str


@dataclass(frozen=True, slots=True)
class DeleteGroup:
    location: Location
    name: str


@dataclass(frozen=True, slots=True)
class ChangeNode:
    node: str
    state: NodeChange
    why: str
    reason: str = ""  # for Slurm to show


@dataclass(frozen=True, slots=True)
class Reserve:
    """Make or change one of our reservations, or with `reservation=None` delete it."""

    name: str
    reservation: Reservation | None


@dataclass(frozen=True, slots=True)
class CountLosses:
    """Remember the nodes that a job has lost, or with `losses=None` forget them."""

    job: int
    losses: Losses | None


@dataclass(frozen=True, slots=True)
class HoldJob:
    """Keep a pending job from starting until its user or an admin releases it."""

    job: Job
    why: str


@dataclass(frozen=True, slots=True)
class Follow:
    """Remember a requeued job, or with `requeue=None` stop following it."""

    job: int
    requeue: Requeue | None


@dataclass(frozen=True, slots=True)
class RequeueJob:
    """Send back a job that Slurm would not, and leave its nodes as they are."""

    job: Job
    why: str


@dataclass(frozen=True, slots=True)
class AllowRequeue:
    """A pass allows before it changes any node or requeues any job, and forbids after."""

    job: Job
    allowed: bool


@dataclass(frozen=True, slots=True)
class Unshield:
    """Slurm shows the job as --no-requeue again, or no longer has it."""

    job: str


@dataclass(frozen=True, slots=True)
class Comment:
    job: Job
    text: str


@dataclass(frozen=True, slots=True)
class StartJobAfter:
    job: Job
    delay: float
    why: str


Action = (
    StartLaunch
    | RepeatLaunch
    | AbandonLaunch
    | Bind
    | Unbind
    | Amend
    | Registered
    | Retire
    | Terminate
    | Forget
    | DeleteGroup
    | ChangeNode
    | Reserve
    | CountLosses
    | HoldJob
    | Follow
    | RequeueJob
    | AllowRequeue
    | Unshield
    | Comment
    | StartJobAfter
)
