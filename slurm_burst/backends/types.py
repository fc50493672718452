"""What crosses the seam between the backends and everything above them. No cloud's codes or SDK."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from slurm_burst.errors import BurstError

Place = tuple[str, str]  # a cloud and its region, under any account
Lack = Literal["", "credentials", "permission"]


@dataclass(frozen=True, slots=True, order=True)
class Location:
    """One region of one account: all that a backend needs to list and terminate there.

    It outlives the config in the journal, so `access` names credentials and never holds them.
    """

    cloud: str
    region: str
    access: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return f"{self.cloud} {self.region}"

    @property
    def place(self) -> Place:
        return self.cloud, self.region


@dataclass(frozen=True, slots=True)
class OwnerTags:
    """The values of the two tags that make an instance ours.

    `owner` tells apart two clusters that share a `cluster` name.
    """

    cluster: str
    owner: str


@dataclass(frozen=True, slots=True, order=True)
class Offering:
    """One way for a source to get an instance: a type, a zone and a kind of capacity."""

    type: str
    zone: str
    capacity: str
    # A reserved window in epoch seconds; `closes_at` is when the cloud starts to take instances back.
    opens_at: float = 0.0
    closes_at: float = float("inf")


class Cause(str, Enum):
    """Why a cloud said no, by the response that it needs."""

    NO_CAPACITY = "no capacity"
    OVER_QUOTA = "over quota"
    THROTTLED = "throttled"
    MISCONFIGURED = "misconfigured"
    UNREACHABLE = "unreachable"  # the request surely had no effect
    UNKNOWN = "outcome unknown"  # it may have had one: repeat it with the same token


@dataclass(frozen=True, slots=True)
class Refusal:
    """A cloud's answer that it did not do what was asked, or may not have."""

    cause: Cause
    message: str  # the cloud's own: "Code: message"
    offerings: frozenset[Offering] = frozenset()  # empty: all that were asked for
    lacks: Lack = ""  # what a misconfigured caller is missing or has wrong, if the cloud's error tells


def no_price(reason: str) -> Refusal:
    """Why a price is unknown, where asking again would not help."""
    return Refusal(Cause.MISCONFIGURED, reason)


class CloudError(BurstError):
    """The only exception that leaves a backend."""

    def __init__(self, cause: Cause, message: str, *, lacks: Lack = "") -> None:
        super().__init__(message)
        self.refusal = Refusal(cause, message, lacks=lacks)


class Status(str, Enum):
    """Where an instance is in its life, in terms that every cloud shares."""

    PENDING = "pending"
    RUNNING = "running"
    ENDING = "ending"  # on its way to stopped or gone; may still run a job
    STOPPED = "stopped"  # runs nothing, and still exists
    GONE = "gone"  # the cloud positively says so
    MISSING = "missing"  # the cloud knows no such instance, which the wrong credentials would also cause


@dataclass(frozen=True, slots=True)
class Instance:
    """An instance as its cloud shows it."""

    id: str  # a valid host name that is never reused, and that the instance can read from its metadata
    zone: str
    type: str
    capacity: str
    status: Status
    launched_at: float
    owner: str  # empty unless it carries this cluster's name too
    token: str  # of its launch
    source: str  # the key of its source
    group: str = ""  # its placement group
    addresses: Mapping[str, str] = field(default_factory=dict)  # by kind: private, public, ipv6
    message: str = ""  # why it stopped or ended, in the cloud's words
    reclaimed: bool = False  # the cloud ended it for want of capacity, so its image is not at fault
    ended_at: float = 0.0  # when it stopped or ended, if the cloud says
    subnet: str = ""  # if its source can name several


@dataclass(frozen=True, slots=True)
class Listing:
    """A cluster's instances in one location, and the zones that could not be read."""

    instances: tuple[Instance, ...]
    unreachable_zones: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class LaunchResult:
    """A cloud's definite answer to a launch.

    Unless it is queued, fewer instances than were asked for come with a refusal or more, weightiest first.
    """

    instances: tuple[Instance, ...]
    refusals: tuple[Refusal, ...] = ()
    # The cloud holds the request in its queue and has made nothing yet, so there is no refusal either.
    # Asking again with the same token tells how it stands.
    queued: bool = False


@dataclass(frozen=True, slots=True)
class Health:
    """What a cloud says is wrong with a running instance, or is scheduled for it."""

    impaired: str = ""  # the failing check
    maintenance_at: float | None = None  # when the cloud will next stop, reboot or end the instance
    timed: bool = False  # that is the end of a fixed run time, which a replacement would have too


@dataclass(frozen=True, slots=True)
class Limits:
    """What a cloud allows launches in one location."""

    per_call: int
    concurrent: int
    burst: float = float("inf")  # a token bucket, counted in instances
    per_second: float = float("inf")
    group_size: int | None = None  # the most instances in one placement group


@dataclass(frozen=True, slots=True)
class Shape:
    """An instance type as its operating system sees it, after the template's SMT and GPU settings."""

    type: str
    cpus: int
    threads_per_core: int
    memory_mib: int
    architecture: str  # x86_64 or arm64
    gpus: int = 0
    gpu_model: str = ""  # lower case, as a GRES type: a100
    gpu_maker: str = ""  # lower case: nvidia, amd
    # Leave out any of these that is not known. Slurm drains a node that has less disk than it declares.
    sockets: int = 1
    gpu_sockets: tuple[int, ...] = ()  # the socket of each GPU, counted from 0
    local_disk_mib: int = 0  # the size of one of the disks that `node.scratch` mounts
    tmp_mib: int = 0  # the size of /tmp, where that does not depend on an image
