"""The Backend for one Compute Engine region."""

from collections.abc import Sequence

from slurm_burst.backends.gce import policies, templates
from slurm_burst.backends.gce.api import Api
from slurm_burst.backends.gce.deletion import Deleter
from slurm_burst.backends.gce.inventory import Inventory
from slurm_burst.backends.gce.launch import BulkInserter
from slurm_burst.backends.gce.prices import PriceFinder
from slurm_burst.backends.gce.region_facts import RegionFacts
from slurm_burst.backends.gce.settings import GceSource
from slurm_burst.backends.gce.usage_labels import Labeller
from slurm_burst.backends.interface import FoundPrices, LaunchRequest, known_prices
from slurm_burst.backends.source import Source
from slurm_burst.backends.tags import UsageTags
from slurm_burst.backends.types import (
    Health,
    Instance,
    LaunchResult,
    Listing,
    Location,
    Offering,
    OwnerTags,
    Refusal,
    Shape,
)

_CONSOLE_BYTES = 65536


class GceBackend:
    """The Backend for one Compute Engine region."""

    def __init__(self, location: Location, owner_tags: OwnerTags) -> None:
        api = Api(location)
        self._api, self._owner_tags = api, owner_tags
        self._facts = RegionFacts(api)
        self._prices = PriceFinder(api, self._facts, owner_tags.cluster)
        self._deleter = Deleter(api)
        self._labeller = Labeller(api, owner_tags)
        self._inventory = Inventory(api, self._facts, owner_tags, self._deleter.has_started)
        self._inserter = BulkInserter(api, self._facts, self._inventory, owner_tags)

    def offerings(self, source: Source) -> list[Offering]:
        source = GceSource.narrow(source)
        types = source.machine_types or [
            templates.properties_of(self._api, self._owner_tags.cluster, source)["machineType"]
        ]
        return self._facts.offerings(source, types)

    def launch(self, request: LaunchRequest) -> LaunchResult:
        return self._inserter.launch(request, GceSource.narrow(request.source))

    def list_instances(self) -> Listing:
        return self._inventory.listing()

    def describe_instances(self, instances: Sequence[Instance]) -> list[Instance]:
        return self._inventory.describe_instances(instances)

    def terminate(self, instances: Sequence[Instance]) -> dict[str, Refusal]:
        return self._deleter.terminate(instances)

    def tag(self, wanted: Sequence[tuple[Instance, UsageTags]]) -> dict[str, Refusal]:
        return self._labeller.tag(wanted)

    def health(self, instances: Sequence[Instance]) -> dict[str, Health]:
        return self._inventory.health(instances)

    def console(self, instance: Instance) -> str:
        output = self._api.find(
            "Instances",
            "get_serial_port_output",
            zone=instance.zone,
            instance=instance.id,
            start=-_CONSOLE_BYTES,
        )
        return str((output or {}).get("contents", ""))

    def list_groups(self) -> list[str]:
        return policies.list_names(self._api, self._owner_tags)

    def delete_group(self, name: str) -> None:
        policies.delete(self._api, self._owner_tags, name)

    def prices(self, source: Source, offerings: Sequence[Offering]) -> dict[Offering, float]:
        return known_prices(self.look_up_prices(source, offerings, "USD"))

    def look_up_prices(self, source: Source, offerings: Sequence[Offering], currency: str) -> FoundPrices:
        return self._prices.look_up(GceSource.narrow(source), offerings, currency)

    def shapes(self, source: Source) -> list[Shape]:
        source = GceSource.narrow(source)
        given = templates.properties_of(self._api, self._owner_tags.cluster, source)
        return self._facts.shapes(source, source.machine_types or [given["machineType"]], given)
