"""What is remembered of jobs."""

from dataclasses import dataclass, field, replace
from enum import Enum

from slurm_burst.core import reasons
from slurm_burst.core.moments import Moment
from slurm_burst.core.reason import Reason
from slurm_burst.slurm.types import Job

# Slurm does not wait for a booting node to confirm a kill, and tries to deliver it for up to 11 s.
# It would end a new run of the job there, as FAILED.
KILL_IN_FLIGHT = 12
# Slurm's backfill scheduler runs this often by default, so it has tried a pending job by then.
TIME_TO_START = 30


class RequeueState(str, Enum):
    """Where a requeued job stands. `transitions.py` has the table of its changes."""

    HELD = "held"  # by the hold that Slurm puts on a requeued job
    RELEASED = "released"  # we have lifted that hold once
    SETTLED = "settled"  # nothing is left to do; the record stays until `retry_at`


class RequeueStep(Enum):
    """What can happen to a requeued job."""

    LEFT_BOOTING_NODES = "left booting nodes"
    MOVE_BEGAN = "move began"
    MOVE_ENDED = "move ended"
    HOLD_LIFTED = "hold lifted"
    SETTLED = "settled"
    RETRY_ORDERED = "retry ordered"
    FORGOTTEN = "forgotten"


@dataclass(frozen=True, slots=True)
class Requeue:
    """A job that went back to the queue because of our nodes. It is followed until it can run again."""

    job: int
    reason: Reason
    since: Moment
    restarts: int  # the job's restart count in the run that it lost
    state: RequeueState = RequeueState.HELD
    waits_for: tuple[str, ...] = ()  # instances that may still run its old copy
    resources: tuple[str, ...] = ()  # those that refused it
    reason_node: str = ""  # a node that shows the reason until `retry_at`
    retry_at: Moment = 0.0
    moving_until: Moment = 0.0  # its resources are blocked until then, so that Slurm places it elsewhere
    was_booting: bool = False  # so Slurm's kill of its old copy may arrive late
    held_until: Moment = 0.0  # when that kill can arrive no more

    @property
    def is_settled(self) -> bool:
        return self.state is RequeueState.SETTLED


class LossState(str, Enum):
    """Where a job stands that has lost a node."""

    WAITING = "waiting"  # to run again, at `retry_at` or later
    HOLDING = "holding"  # it has reached the limit, and is to be held
    HELD = "held"  # Slurm has taken the hold
    RUNNING = "running"  # again


@dataclass(frozen=True, slots=True)
class Losses:
    """The runs of one job that ended because a node was lost, and not to a reclaim."""

    state: LossState
    count: int
    restarts: int  # the job's restart count in the last of those runs
    node: str
    instance: str
    cause: Reason
    retry_at: Moment

    @property
    def is_at_limit(self) -> bool:
        return self.state in (LossState.HOLDING, LossState.HELD)

    @property
    def reason(self) -> Reason:
        code = reasons.HELD_AFTER_LOSSES if self.is_at_limit else reasons.DELAYED_AFTER_LOSSES
        return code(count=self.count, node=self.node, cause=self.cause)

    def delays(self, now: float) -> bool:
        """Whether the job must not start now."""
        return self.is_at_limit or (self.state is LossState.WAITING and now < self.retry_at)


@dataclass(frozen=True, slots=True)
class Restriction:
    """What a job is kept from, since Slurm gave it nodes in two regions or nodes that a budget cannot pay."""

    since: Moment = 0.0  # when it was taken off those nodes, or last moved to another region
    excluded: str = ""  # the hostlist that we have added to its ExcNodeList
    excluded_by_user: str = ""  # the rest of that list, when we last wrote it
    may_be_edited: bool = False  # it has been taken back since then, so the list is written again
    # For the regions.
    spans_regions: bool = False
    region: str = ""  # that it is kept to; empty if none can hold it
    unfit: tuple[str, ...] = ()  # the regions in which Slurm found that it could never run
    tried: tuple[str, ...] = ()  # those that it was moved to for their free CPUs alone
    # For the budgets.
    over_budget_on: tuple[str, ...] = ()  # the resources that Slurm gave it
    node_count: int = 0  # that Slurm gave it
    deferred_until: Moment = 0.0  # the start time that we gave it

    @property
    def is_over_budget(self) -> bool:
        return bool(self.over_budget_on or self.deferred_until)

    def within_budget(self) -> "Restriction":
        return replace(self, over_budget_on=(), node_count=0, deferred_until=0.0)


@dataclass(frozen=True, slots=True)
class CheckedRun:
    """A run of a job on our nodes that has fitted the budgets and grants, or that began before they did."""

    restarts: int  # the job's restart count in that run
    time_limit: float | None


@dataclass
class Jobs:
    """The state of the jobs that we act on, by job id."""

    # In the journal.
    requeues: dict[int, Requeue] = field(default_factory=dict)
    losses: dict[int, Losses] = field(default_factory=dict)
    restrictions: dict[int, Restriction] = field(default_factory=dict)
    made_requeueable: dict[int, Moment] = field(default_factory=dict)  # though submitted with --no-requeue
    checked: dict[int, CheckedRun] = field(default_factory=dict)
    # A run that began after this and is not in `checked` has got past the gate. The one key is a hash of the
    # limits, so that a daemon can tell whether they changed while none ran.
    unchecked_since: dict[str, Moment] = field(default_factory=dict)
    # In memory only.
    checked_changed_at: Moment = 0.0
    # Each unfinished job as it was when it last had nodes. Slurm forgets them when it requeues the job.
    last_runs: dict[int, Job] = field(default_factory=dict)
