"""What the daemon remembers between passes. The planner reads it; only the daemon writes it."""

from dataclasses import dataclass, field

from slurm_burst.backends.types import Cause, Health, Instance, Location, Offering, Status
from slurm_burst.core.jobs.losses import Losses
from slurm_burst.core.money.ledger import Ledger
from slurm_burst.slurm.types import Job, Reservation


@dataclass(frozen=True, slots=True)
class Tracked:
    """One of our instances, and what it is to us. It serves one node, once."""

    instance: Instance
    location: Location
    since: float  # when it was asked for, by our clock
    resource: str = ""
    node: str = ""
    job: int = 0  # the multi-node job that it was launched for
    waiting: tuple[int, ...] = ()  # the jobs on its node when it was bound
    price: float | None = None
    bound_at: float = 0.0
    registered_at: float = 0.0
    reached_at: float = 0.0  # when we last connected to its slurmd
    unclaimed_since: float = 0.0
    health: Health = field(default_factory=Health)
    boot_error: str = ""  # from its console
    recycle: str = ""  # why an admin wants it replaced once idle
    retired: str = ""  # why it is to be terminated
    retired_at: float = 0.0
    failed_boot: bool = False
    faulty: bool = False  # it is retired for a fault other than a failed boot
    console_wanted: bool = False
    keep_until: float = 0.0
    stuck: str = ""  # why the cloud will not terminate it
    missing_since: float = 0.0
    down_at: float = 0.0  # when its node went DOWN, and so lost its jobs
    halted_at: float = 0.0  # when it was first seen to run nothing
    # Its lifetime in the ledger.
    billed_from: float = 0.0
    billed_until: float = 0.0  # 0 while it is taken to run

    @property
    def id(self) -> str:
        return self.instance.id

    @property
    def queue(self) -> str:
        return self.resource.partition("/")[0]

    @property
    def alive(self) -> bool:
        return self.instance.status in (Status.PENDING, Status.RUNNING)


@dataclass(frozen=True, slots=True)
class Launch:
    """A launch whose outcome is not known yet. It is in the journal before the cloud hears of it."""

    source: str
    resource: str
    location: Location
    offerings: tuple[Offering, ...]
    nodes: tuple[str, ...]
    jobs: tuple[int, ...]
    together: bool
    price: float | None  # of the dearest offering
    needed_until: float  # when its instances should be gone again, for the monthly budget
    job: int = 0  # the multi-node job that it is for, which may need further launches
    group: str = ""
    started_at: float = 0.0
    tries: int = 0
    retry_at: float = 0.0
    abandoned_at: float = 0.0


@dataclass(frozen=True, slots=True)
class Backoff:
    """Keeps requests of `size` instances or more away from an offering, or from a whole source."""

    source: str
    offering: Offering | None
    cause: Cause
    words: str
    size: int
    strikes: int
    since: float
    until: float


def backoff_key(source: str, offering: Offering | None) -> str:
    return f"{source}/{offering.type}/{offering.zone}" if offering else source


@dataclass(frozen=True, slots=True)
class Breaker:
    """Boot failures in a row on one resource."""

    good_since: float = 0.0  # `since` of the newest instance that registered
    failures: int = 0
    words: str = ""
    strikes: int = 0
    tripped_at: float = 0.0
    until: float = 0.0


@dataclass(frozen=True, slots=True)
class Requeue:
    """A job that we sent back to the queue, followed until it can run again."""

    job: int
    words: str
    since: float
    restarts: int
    waits_for: tuple[str, ...] = ()  # instances that may still run its old copy
    resources: tuple[str, ...] = ()  # those that refused it
    witness: str = ""  # a node that shows the reason until `retry_at`
    retry_at: float = 0.0
    moving_until: float = 0.0  # its resources are set aside until then, so that Slurm places it elsewhere
    was_booting: bool = False  # so Slurm's kill of its old copy may arrive late
    held_until: float = 0.0  # when that kill can arrive no more
    lifted: bool = False
    settled: bool = False


@dataclass(frozen=True, slots=True)
class Catalog:
    """A source's offerings, best first, with their prices by position."""

    offerings: tuple[Offering, ...]
    prices: tuple[float | None, ...]
    priced: bool = False  # a look-up has been tried


@dataclass(frozen=True, slots=True)
class Bucket:
    """Our model of a location's launch bucket. It binds only after the cloud has throttled us."""

    used: float = 0.0
    at: float = 0.0
    throttled_at: float = float("-inf")
    strikes: int = 0
    pause_until: float = 0.0

    def used_at(self, now: float, per_second: float) -> float:
        return max(0.0, self.used - (now - self.at) * per_second) if now > self.at else self.used


@dataclass(frozen=True, slots=True)
class Termination:
    asked_at: float
    tries: int
    refused: bool = False
    answered: bool = False


@dataclass(frozen=True, slots=True)
class FailedProbes:
    """Connections to one instance's slurmd that have failed in a row."""

    words: str
    last_at: float
    confirmed: bool  # there was more than one


@dataclass(frozen=True, slots=True)
class PortProblem:
    """A blocked port, for `status` to show."""

    words: str
    until: float


@dataclass
class Memory:
    # In the journal.
    instances: dict[str, Tracked] = field(default_factory=dict)
    launches: dict[str, Launch] = field(default_factory=dict)  # by token
    backoffs: dict[str, Backoff] = field(default_factory=dict)
    breakers: dict[str, Breaker] = field(default_factory=dict)  # by resource
    requeues: dict[str, Requeue] = field(default_factory=dict)  # by job id
    losses: dict[str, Losses] = field(default_factory=dict)  # by job id
    catalogs: dict[str, Catalog] = field(default_factory=dict)  # by source
    shielded: dict[str, float] = field(default_factory=dict)  # --no-requeue jobs that we made requeueable
    # Beside Slurm's own state, where a backup controller finds it.
    paused: str = ""
    ledger: Ledger = field(default_factory=Ledger, compare=False)
    last_seen: dict[str, float] = field(default_factory=dict)  # by instance, when its cloud showed it running
    recipes: dict[str, str] = field(default_factory=dict)  # by the key of a source, also one that has changed
    locations: dict[Location, float] = field(default_factory=dict)  # when each was last in use
    # Learnt again after a restart.
    calling: set[str] = field(default_factory=set)  # tokens
    listed: set[Location] = field(default_factory=set)  # whose last listing was whole
    uncounted: set[Location] = field(default_factory=set)  # may hold instances that no budget has counted
    unusable: set[Location] = field(default_factory=set)  # have left the config, and no longer answer
    forgotten: list[Tracked] = field(default_factory=list)  # instances whose end the ledger has yet to record
    buckets: dict[Location, Bucket] = field(default_factory=dict)
    terminations: dict[str, Termination] = field(default_factory=dict)
    buried: dict[str, float] = field(default_factory=dict)  # gone; a stale listing must not revive them
    vacated: set[str] = field(default_factory=set)  # nodes whose last instance was seen to go
    failed_boots: dict[str, int] = field(default_factory=dict)  # by node, since it began to wake
    groups: dict[tuple[Location, str], float] = field(default_factory=dict)  # when each may be deleted
    suspended: dict[str, float] = field(default_factory=dict)  # when a hook last gave a node up
    silent: dict[str, float] = field(default_factory=dict)  # by node, since when it shows NOT_RESPONDING
    needed_until: dict[str, float] = field(default_factory=dict)  # by node, when its jobs must have ended
    failed_probes: dict[str, FailedProbes] = field(default_factory=dict)  # by instance
    port_problems: dict[tuple[str, str], PortProblem] = field(default_factory=dict)  # by resource and program
    last_runs: dict[int, Job] = field(default_factory=dict)  # each job, as when it last had nodes
    reservations: dict[str, Reservation] | None = None  # ours in Slurm, by name; None if they are unread
    slurm_since: float = 0.0  # since when Slurm has answered without a break
    # Another journal knew more than this one, so until then an unknown instance may just be unlisted.
    blind_until: float = 0.0
