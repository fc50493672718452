"""Reads instances: listings, single ones, how they ended and their health."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from slurm_burst.backends.gce import names
from slurm_burst.backends.gce.api import Api, Json, concurrently, epoch
from slurm_burst.backends.gce.errors import errors_of
from slurm_burst.backends.gce.region_facts import RegionFacts
from slurm_burst.backends.tags import CLUSTER_TAG, LAUNCH_TAG, identity_in
from slurm_burst.backends.types import Cause, CloudError, Health, Instance, Listing, OwnerTags, Status

# A new instance may not show for this long.
SHOWS_WITHIN = 20
_MOST_GETS = 200
PATTERNS_PER_FILTER = 25

_FIELDS = (
    "name,zone,status,statusMessage,machineType,creationTimestamp,labels,"
    "lastStopTimestamp,lastSuspendedTimestamp,"
    "scheduling(provisioningModel,preemptible),"
    "networkInterfaces(networkIP,ipv6Address,accessConfigs/natIP,ipv6AccessConfigs/externalIpv6)"
)
_HEALTH_FIELDS = (
    "name,status,statusMessage,scheduling/onHostMaintenance,"
    "resourceStatus(upcomingMaintenance/windowStartTime,scheduling/terminationTimestamp)"
)
_OPERATION_FIELDS = "operationType,targetLink,status,statusMessage,insertTime,endTime,error/errors/code"

_STATUSES = {
    "PENDING": Status.PENDING,
    "PROVISIONING": Status.PENDING,
    "STAGING": Status.PENDING,
    "PENDING_STOP": Status.ENDING,
    "STOPPING": Status.ENDING,
    "DEPROVISIONING": Status.ENDING,
    "SUSPENDING": Status.ENDING,
    "STOPPED": Status.STOPPED,
    "SUSPENDED": Status.STOPPED,
    "TERMINATED": Status.STOPPED,
}
_CAPACITIES = {"SPOT": "spot", "FLEX_START": "flex-start"}
_PREEMPTED = "compute.instances.preempted"
_ENDINGS = {
    _PREEMPTED: "the instance was preempted",
    "compute.instances.hostError": "its host failed",
    "compute.instances.terminateOnHostMaintenance": "it was stopped for host maintenance",
    "compute.instances.guestTerminate": "the instance powered itself off",
    "delete": "it was deleted through the API",
    "stop": "it was stopped through the API",
    "suspend": "it was suspended through the API",
}


def _to_instance(cluster: str, vm: Json) -> Instance:
    labels, scheduling = vm.get("labels", {}), vm.get("scheduling", {})
    interface = vm.get("networkInterfaces", [{}])[0]
    addresses = {
        "private": interface.get("networkIP"),
        "public": interface.get("accessConfigs", [{}])[0].get("natIP"),
        "ipv6": interface.get("ipv6Address")
        or interface.get("ipv6AccessConfigs", [{}])[0].get("externalIpv6"),
    }
    stopped = _STATUSES.get(vm["status"]) is Status.STOPPED
    stops = [vm[key] for key in ("lastStopTimestamp", "lastSuspendedTimestamp") if stopped and vm.get(key)]
    return Instance(
        id=vm["name"],
        zone=names.last_part(vm["zone"]),
        type=names.last_part(vm["machineType"]),
        capacity=_CAPACITIES.get(scheduling.get("provisioningModel"))
        or ("spot" if scheduling.get("preemptible") else "on-demand"),
        # REPAIRING is for `health` to report, and a status that Google adds must not end a job.
        status=_STATUSES.get(vm["status"], Status.RUNNING),
        launched_at=epoch(vm["creationTimestamp"]),
        **identity_in(labels, cluster),
        addresses={kind: address for kind, address in addresses.items() if address},
        message=vm.get("statusMessage", ""),
        ended_at=max(map(epoch, stops), default=0.0),
    )


def _health(vm: Json) -> Health:
    status = vm.get("resourceStatus", {})
    times = [status.get("scheduling", {}).get("terminationTimestamp")]
    # Jobs run on through a live migration.
    if vm.get("scheduling", {}).get("onHostMaintenance") != "MIGRATE":
        times.append(status.get("upcomingMaintenance", {}).get("windowStartTime"))
    repairing = f"REPAIRING: {vm.get('statusMessage') or 'Compute Engine is repairing the instance'}"
    return Health(
        impaired=repairing if vm["status"] == "REPAIRING" else "",
        maintenance_at=min((epoch(text) for text in times if text), default=None),
        timed=bool(times[0]) and not any(times[1:]),
    )


def _patterns(instances: Collection[Instance]) -> list[str]:
    """Few regular expressions that together match these names."""
    if len(instances) <= PATTERNS_PER_FILTER:
        return [instance.id for instance in instances]
    return sorted({f"{names.launch_stem(instance.id)}.*" for instance in instances})


def _explained(instance: Instance, operations: Sequence[Json]) -> Instance:
    if not operations:
        # The record of a preemption can come late.
        return replace(instance, reclaimed=instance.capacity == "spot")
    first = min(operations, key=lambda operation: epoch(operation["insertTime"]))
    kind = first["operationType"]
    message = f"{kind}: {first.get('statusMessage') or _ENDINGS[kind]}"
    reclaimed = any(operation["operationType"] == _PREEMPTED for operation in operations)
    halted = instance.status is not Status.ENDING and first.get("endTime")
    ended_at = instance.ended_at or (epoch(first["endTime"]) if halted else 0.0)
    return replace(instance, message=message, reclaimed=reclaimed, ended_at=ended_at)


class Inventory:
    """A reader of one cluster's instances in one region."""

    def __init__(
        self, api: Api, facts: RegionFacts, owner_tags: OwnerTags, we_deleted: Callable[[str], bool]
    ) -> None:
        self._api, self._facts, self._owner_tags, self._we_deleted = api, facts, owner_tags, we_deleted
        self._to_instance = partial(_to_instance, names.distinct_label(owner_tags.cluster))
        self._of_cluster = f'labels.{CLUSTER_TAG} = "{names.distinct_label(owner_tags.cluster)}"'

    def listing(self) -> Listing:
        vms, unreachable = self._list(self._facts.zones(), _FIELDS, self._of_cluster)
        instances = list(map(self._to_instance, vms))
        ended = list(filter(self._ended_by_others, instances))
        endings = self._endings(ended)
        explained = {i.id: _explained(i, endings.get(i.id, ())) for i in ended}
        return Listing(tuple(explained.get(i.id, i) for i in instances), unreachable)

    def of_launch(self, token: str, zones: list[str]) -> Listing:
        wanted = f'({self._of_cluster}) AND (labels.{LAUNCH_TAG} = "{token}")'
        vms, unreachable = self._list(zones, _FIELDS, wanted)
        return Listing(tuple(map(self._to_instance, vms)), unreachable)

    def get(self, name: str, zone: str) -> Instance | None:
        vm = self._api.find("Instances", zone=zone, instance=name)
        return self._to_instance(vm) if vm else None

    def describe_instances(self, instances: Sequence[Instance]) -> list[Instance]:
        # The listing comes first: it fails on a wrong project, where a get's 404 would read as "gone".
        vms, unreachable = self._list_these(instances, _FIELDS)
        listed = {(i.id, i.zone): i for i in map(self._to_instance, vms)}
        now = [listed[i.id, i.zone] for i in instances if (i.id, i.zone) in listed]
        absent = [i for i in instances if (i.id, i.zone) not in listed and i.zone not in unreachable]
        endings = self._endings(absent + list(filter(self._ended_by_others, now)))

        def deleted(instance: Instance) -> bool:
            operations = endings.get(instance.id, ())
            return any(o["operationType"] == "delete" and o["status"] == "DONE" for o in operations)

        def ask(instance: Instance) -> Instance | None:
            try:
                found = self.get(instance.id, instance.zone)
            except CloudError:
                return None
            young = time.time() - instance.launched_at < SHOWS_WITHIN and instance.id not in endings
            return found or (None if young else replace(instance, status=Status.GONE))

        now += [replace(instance, status=Status.GONE) for instance in absent if deleted(instance)]
        now += filter(None, concurrently(ask, [i for i in absent if not deleted(i)][:_MOST_GETS]))
        return [_explained(i, endings.get(i.id, ())) if self._ended_by_others(i) else i for i in now]

    def health(self, instances: Sequence[Instance]) -> dict[str, Health]:
        wanted = {instance.id for instance in instances}
        vms, _ = self._list_these(instances, _HEALTH_FIELDS)
        healths = {vm["name"]: _health(vm) for vm in vms if vm["name"] in wanted}
        return {name: health for name, health in healths.items() if health.impaired or health.maintenance_at}

    def _ended_by_others(self, instance: Instance) -> bool:
        return (
            instance.status in (Status.ENDING, Status.STOPPED, Status.GONE)
            and instance.owner == self._owner_tags.owner
            and not self._we_deleted(instance.id)
        )

    def _list_these(self, instances: Sequence[Instance], fields: str) -> tuple[list[Json], frozenset[str]]:
        patterns = _patterns(instances)
        wanted = (
            f'name eq "{"|".join(patterns)}"' if len(patterns) <= PATTERNS_PER_FILTER else self._of_cluster
        )
        return self._list(sorted({instance.zone for instance in instances}), fields, wanted)

    def _list(self, zones: list[str], fields: str, filter: str) -> tuple[list[Json], frozenset[str]]:
        """Zone by zone: how an aggregated list reports an outage is not documented."""
        failures: dict[str, CloudError] = {}

        def read(zone: str) -> list[Json]:
            try:
                return self._api.list(f"zones/{zone}/instances", fields, filter)
            except CloudError as error:
                if error.refusal.cause is not Cause.UNREACHABLE:
                    raise
                failures[zone] = error
                return []

        vms = [vm for page in concurrently(read, zones) for vm in page]
        if failures and len(failures) == len(zones):
            raise failures[zones[0]]
        return vms, frozenset(failures)

    def _endings(self, instances: Sequence[Instance]) -> dict[str, list[Json]]:
        """By name, the operations that ended these. They only explain, so a failed read is no error."""
        queries = []
        for zone in {instance.zone for instance in instances}:
            patterns = _patterns([instance for instance in instances if instance.zone == zone])
            for start in range(0, len(patterns), PATTERNS_PER_FILTER):
                queries.append((zone, "|".join(patterns[start : start + PATTERNS_PER_FILTER])))

        def read(query: tuple[str, str]) -> list[Json]:
            zone, pattern = query
            try:
                wanted = f'targetLink eq ".*/instances/({pattern})"'
                return self._api.list(f"zones/{zone}/operations", _OPERATION_FIELDS, wanted)
            except CloudError:
                return []

        endings: dict[str, list[Json]] = {}
        for page in concurrently(read, queries):
            for operation in page:
                if operation["operationType"] in _ENDINGS and not errors_of(operation):
                    endings.setdefault(names.last_part(operation["targetLink"]), []).append(operation)
        return endings
