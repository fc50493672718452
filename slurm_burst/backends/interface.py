"""What a cloud must provide: a Backend for the daemon, and a Setup for the admin's commands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Health, Instance, LaunchResult, Listing, Offering, Refusal, Shape

if TYPE_CHECKING:
    from slurm_burst.backends.tags import UsageTags

KeyPath = tuple[str | int, ...]
FoundPrices = dict[Offering, float | Refusal]  # per hour, or why that is unknown


@dataclass(frozen=True, slots=True)
class LaunchRequest:
    """A request for instances from one source.

    It names no nodes. Each instance learns its name from Slurm, once the daemon has bound it to a node.
    """

    token: str  # a UUID; an equal request with the same token launches nothing new
    source: Source
    offerings: tuple[Offering, ...]  # those that may be used, best first
    count: int
    together: bool  # all in one zone, or none; otherwise as many as there are, anywhere
    group: str = ""  # a placement group, to be made if missing; matches [a-z][a-z0-9-]{0,62}


class Backend(Protocol):
    """What the daemon calls in one location of a cloud.

    Its methods run on several threads at once, end in bounded time and raise only CloudError.
    """

    def offerings(self, source: Source) -> list[Offering]:
        """Every type and zone of the source, best first."""

    def launch(self, request: LaunchRequest) -> LaunchResult:
        """One try, without fallback. Instances may lack an address yet."""

    def list_instances(self) -> Listing:
        """All with this `cluster` name, of any owner and status. A page that fails, fails the whole."""

    def describe_instances(self, instances: Sequence[Instance]) -> list[Instance]:
        """These instances as they are now, gone or missing ones too. Omits those it cannot tell about."""

    def terminate(self, instances: Sequence[Instance]) -> dict[str, Refusal]:
        """Start to end these, and return the refusals by id. One refusal does not spare the others."""

    def health(self, instances: Sequence[Instance]) -> dict[str, Health]:
        """By id, those of these running instances that are impaired or due for maintenance."""

    def console(self, instance: Instance) -> str:
        """The end of its serial console, where the node script says why a boot failed. May be empty."""

    def list_groups(self) -> list[str]:
        """Placement groups with our cluster name and owner."""

    def delete_group(self, name: str) -> None:
        """One that is already gone is no error."""

    def prices(self, source: Source, offerings: Sequence[Offering]) -> dict[Offering, float]:
        """In US dollars per hour, for those that the cloud tells."""

    def shapes(self, source: Source) -> list[Shape]:
        """One for each of the source's types. Works before a managed template exists."""


@runtime_checkable
class QueueingBackend(Backend, Protocol):
    """A backend whose cloud can hold a launch in a queue until it has the capacity."""

    def cancel_launch(self, request_token: str) -> None:
        """Take a launch out of the queue. An unknown or finished one is no error.

        It is called only for a source that `may_queue`. It ends no instance: `launch` with the same token
        then returns the instances that were made first, or else a refusal.
        """


@runtime_checkable
class PricingBackend(Backend, Protocol):
    """A backend that takes a currency for its prices, and says why one is unknown."""

    def look_up_prices(self, source: Source, offerings: Sequence[Offering], currency: str) -> FoundPrices:
        """An answer for each offering. It is called in place of `prices`, and never guesses a rate.

        If it raises CloudError, the daemon keeps the prices that it had.
        """


def known_prices(found: FoundPrices) -> dict[Offering, float]:
    return {offering: price for offering, price in found.items() if not isinstance(price, Refusal)}


@runtime_checkable
class TaggingBackend(Backend, Protocol):
    """A backend that can tag instances with who uses them, so that the cloud's own bill can be split."""

    def tag(self, wanted: Sequence[tuple[Instance, "UsageTags"]]) -> dict[str, Refusal]:
        """Give each instance these usage tags, and return the refusals by id. It changes no other tag.

        It leaves the rate that the other methods need, so it may do any part and refuse the rest as
        throttled. A refusal as misconfigured lasts until an admin acts, and any other is worth another try.
        An instance that is gone may be refused. No instance is in two calls at once.
        """


@dataclass(frozen=True, slots=True)
class Finding:
    """An error, warning or note that `check` shows about a setting, with its fix."""

    level: Literal["error", "warning", "note"]
    key: KeyPath  # the path of the setting; a Setup gives it from the source down
    problem: str
    fix: str


@dataclass(frozen=True, slots=True)
class Use:
    """A source, with what its resource asks of it."""

    source: Source
    max_nodes: int
    grouped: bool  # placement: cluster
    node_script: str  # what a managed template runs at boot
    secrets: tuple[str, ...] = ()  # in the cloud's secret store, that the node script reads


@dataclass(frozen=True, slots=True)
class Template:
    """A template that slurm-burst manages in a cloud, as it is or as it should be."""

    name: str
    body: Mapping[str, Any]  # JSON values; two templates are alike exactly if their bodies are equal


class Setup(Protocol):
    """What `check` and `templates` call in one location of a cloud. It raises only CloudError."""

    def check(self, uses: Sequence[Use]) -> list[list[Finding]]:
        """For each of this location's uses, what the cloud shows to be wrong with it."""

    def wanted_template(self, use: Use) -> Template | None:
        """None for a source with a pre-built template."""

    def templates(self) -> list[Template]:
        """The current version of each template made for this cluster."""

    def put_template(self, template: Template) -> None:
        """Make it, or a new version of it. Refuses a name that something else made."""

    def delete_template(self, name: str) -> None:
        """Delete it with all its versions."""
