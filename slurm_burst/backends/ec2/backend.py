"""The daemon's view of one EC2 region."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from slurm_burst.backends.ec2 import fleet, health, prices, rate_limits, termination, usage_tags
from slurm_burst.backends.ec2.api import Api, filters, tag_specifications
from slurm_burst.backends.ec2.errors import ApiError
from slurm_burst.backends.ec2.instances import describe_instances, list_cluster
from slurm_burst.backends.ec2.settings import Ec2Source
from slurm_burst.backends.ec2.source_facts import SourceFacts
from slurm_burst.backends.interface import FoundPrices, LaunchRequest, known_prices
from slurm_burst.backends.source import Source
from slurm_burst.backends.tags import UsageTags, ownership_tags
from slurm_burst.backends.types import (
    Cause,
    CloudError,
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


@contextmanager
def _accepting(code: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != code:
            raise


class Ec2Backend:
    """The Backend for one EC2 region."""

    def __init__(self, location: Location, owner_tags: OwnerTags) -> None:
        self._api, self._owner_tags = Api.ec2(location), owner_tags
        self._group_tags = ownership_tags(owner_tags)
        self._terminations = rate_limits.for_terminated_instances()
        self._taggings = rate_limits.for_tagged_instances()
        # By source key and zone, as `offerings` last saw them, so that a launch is a single call.
        self._subnets: dict[str, dict[str, str]] = {}

    def _facts(self, source: Source) -> SourceFacts:
        return SourceFacts(self._api, self._owner_tags.cluster, Ec2Source.narrow(source))

    def offerings(self, source: Source) -> list[Offering]:
        facts = self._facts(source)
        self._subnets[source.key] = facts.subnet_by_zone
        return facts.offerings()

    def launch(self, request: LaunchRequest) -> LaunchResult:
        source = Ec2Source.narrow(request.source)
        if source.key not in self._subnets:
            self._subnets[source.key] = self._facts(source).subnet_by_zone
        subnets = self._subnets[source.key]
        if lost := {offering.zone for offering in request.offerings} - subnets.keys():
            raise CloudError(Cause.MISCONFIGURED, f"the source has no subnet in {', '.join(sorted(lost))}")
        if request.group:
            with _accepting("InvalidPlacementGroup.Duplicate"):
                tags = tag_specifications(self._group_tags, "placement-group")
                self._api.call(
                    "create_placement_group",
                    GroupName=request.group,
                    Strategy="cluster",
                    TagSpecifications=tags,
                )
        reply = self._api.call("create_fleet", **fleet.parameters(request, source, self._owner_tags, subnets))
        return fleet.result(reply, request, self._owner_tags, subnets)

    def list_instances(self) -> Listing:
        return Listing(list_cluster(self._api, self._owner_tags.cluster))

    def describe_instances(self, instances: Sequence[Instance]) -> list[Instance]:
        return describe_instances(self._api, self._owner_tags.cluster, instances)

    def terminate(self, instances: Sequence[Instance]) -> dict[str, Refusal]:
        return termination.terminate(self._api, self._terminations, [instance.id for instance in instances])

    def tag(self, wanted: Sequence[tuple[Instance, UsageTags]]) -> dict[str, Refusal]:
        return usage_tags.tag(self._api, self._taggings, self._owner_tags, wanted)

    def health(self, instances: Sequence[Instance]) -> dict[str, Health]:
        return health.read(self._api, {instance.id for instance in instances})

    def console(self, instance: Instance) -> str:
        # Only Nitro instances can show their latest output; the others show what EC2 last saved.
        with _accepting("UnsupportedOperation"):
            return self._console(instance, latest=True)
        return self._console(instance, latest=False)

    def _console(self, instance: Instance, *, latest: bool) -> str:
        return str(
            self._api.call("get_console_output", InstanceId=instance.id, Latest=latest).get("Output", "")
        )

    def list_groups(self) -> list[str]:
        query = filters({f"tag:{key}": [value] for key, value in self._group_tags.items()})
        groups = self._api.items("describe_placement_groups", "PlacementGroups", Filters=query)
        return [group["GroupName"] for group in groups if group["State"] in ("pending", "available")]

    def delete_group(self, name: str) -> None:
        if name in self.list_groups():
            with _accepting("InvalidPlacementGroup.Unknown"):
                self._api.call("delete_placement_group", GroupName=name)

    def prices(self, source: Source, offerings: Sequence[Offering]) -> dict[Offering, float]:
        return known_prices(self.look_up_prices(source, offerings, "USD"))

    def look_up_prices(self, source: Source, offerings: Sequence[Offering], currency: str) -> FoundPrices:
        return prices.look_up(self._api, Ec2Source.narrow(source), offerings, currency)

    def shapes(self, source: Source) -> list[Shape]:
        facts = self._facts(source)
        return [facts.shape(info) for info in facts.types.values()]
