"""What is remembered of the clouds' capacity."""

from dataclasses import dataclass, field
from enum import Enum

from slurm_burst.backends.types import Instance, Location, Offering, Refusal
from slurm_burst.core.moments import Moment
from slurm_burst.core.reason import Reason

# No cloud's listing lags behind for this long.
LONGEST_LISTING_LAG = 600


class LocationState(Enum):
    """What the last listing of a location showed. `locations.py` has the table of its changes."""

    UNLISTED = "unlisted"  # there was none, or it left out some zones
    LISTED = "listed"
    FAILING = "failing"
    UNUSABLE = "unusable"  # it has left the config, and its credentials no longer work


@dataclass(frozen=True, slots=True)
class LocationRecord:
    """One region of one account."""

    state: LocationState = LocationState.UNLISTED
    used_at: Moment = 0.0  # when it last had an instance or a launch of ours
    is_uncounted: bool = False  # it may hold instances that no budget has counted
    foreign_instances: int = 0  # live ones with our cluster name and another owner


@dataclass(frozen=True, slots=True)
class PricedOfferings:
    """A source's offerings, best first, with their prices in the same order."""

    offerings: tuple[Offering, ...]
    prices: tuple[float | None, ...]
    priced: bool = False  # the prices are known, or the cloud has been asked for them

    def like(self, instance: Instance) -> dict[Offering, float | None]:
        """The offerings of the instance's type and zone, with their prices."""
        pairs = zip(self.offerings, self.prices, strict=True)
        return {o: price for o, price in pairs if (o.type, o.zone) == (instance.type, instance.zone)}


@dataclass(frozen=True, slots=True)
class Backoff:
    """Keeps requests of `size` instances or more away from an offering, or from a whole source."""

    source: str  # its key
    offering: Offering | None
    refusal: Refusal
    size: int
    failure_count: int
    since: Moment
    until: Moment


def backoff_key(source: str, offering: Offering | None) -> str:
    return f"{source}/{offering.type}/{offering.zone}" if offering else source


@dataclass(frozen=True, slots=True)
class Breaker:
    """Boot failures and faulty instances on one resource. Once tripped, it lets one node at a time try."""

    good_since: Moment = 0.0  # when the newest instance that booted was requested
    failure_count: int = 0
    last_failure: Reason | None = None
    trip_count: int = 0
    tripped_at: Moment = 0.0
    until: Moment = 0.0
    # Instances that booted and then proved faulty. A good boot says nothing about those.
    fault_count: int = 0
    last_fault_at: Moment = 0.0
    tripped_by_faults: bool = False


@dataclass(frozen=True, slots=True)
class WaitingJobs:
    """One queue's jobs that wait for nodes, or for an admin. An array's pending tasks count as one."""

    count: int = 0
    needing_admin: int = 0  # by what Slurm shows of the job alone
    cause: Reason | None = None  # of the first of those


@dataclass(frozen=True, slots=True, order=True)
class PauseScope:
    """A queue or a cloud, which an admin can pause by itself."""

    kind: str  # `queue` or `cloud`
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass
class Capacity:
    """The state of all sources and locations."""

    # In the journal.
    offerings: dict[str, PricedOfferings] = field(default_factory=dict)  # by source key
    backoffs: dict[str, Backoff] = field(default_factory=dict)  # by `backoff_key`
    breakers: dict[str, Breaker] = field(default_factory=dict)  # by resource
    # Beside Slurm's own state, where a backup controller finds it.
    paused: str = ""  # who paused all launches, and why
    paused_for: dict[PauseScope, str] = field(default_factory=dict)  # likewise, for single queues and clouds
    recipes: dict[str, str] = field(default_factory=dict)  # by the key of a source, also one that has changed
    locations: dict[Location, LocationRecord] = field(default_factory=dict)
    # Learnt again after a restart.
    waiting: dict[str, WaitingJobs] = field(default_factory=dict)  # by queue
    waiting_read_at: Moment = 0.0

    def state_of(self, location: Location) -> LocationState:
        record = self.locations.get(location)
        return record.state if record else LocationState.UNLISTED

    def is_listed(self, location: Location) -> bool:
        return self.state_of(location) is LocationState.LISTED

    def is_known(self, location: Location) -> bool:
        """Whether we know all that we ever will of the instances there."""
        return self.state_of(location) in (LocationState.LISTED, LocationState.UNUSABLE)

    @property
    def used_locations(self) -> list[Location]:
        return [location for location, record in self.locations.items() if record.used_at]

    @property
    def uncounted_locations(self) -> list[Location]:
        return [location for location, record in self.locations.items() if record.is_uncounted]
