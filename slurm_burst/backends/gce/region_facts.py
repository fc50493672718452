"""What a region has to offer: its zones, machine types and reservations."""

import re
import time
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, TypeVar, cast

from slurm_burst.backends.gce.api import Api, Json, concurrently, epoch
from slurm_burst.backends.gce.errors import has_status
from slurm_burst.backends.gce.names import family, last_part, part_after
from slurm_burst.backends.gce.settings import GceSource
from slurm_burst.backends.gce.sockets import sockets
from slurm_burst.backends.types import Cause, CloudError, Offering, Shape

T = TypeVar("T")

_KEEP = 3600
LOCAL_SSD_GIB = 375  # the smallest size that Compute Engine has
_ARM_FAMILIES = {"t2a", "c4a", "n4a", "a4x"}
_FAMILIES_WITHOUT_SMT = _ARM_FAMILIES | {"t2d", "h3", "h4d"}


def accelerators(machine_type: Json, properties: Json) -> list[tuple[str, int]]:
    built_in = [
        (a["guestAcceleratorType"], a["guestAcceleratorCount"]) for a in machine_type.get("accelerators", ())
    ]
    attached = [
        (last_part(a.get("acceleratorType", "")), a.get("acceleratorCount", 0))
        for a in properties.get("guestAccelerators", ())
    ]
    return built_in or attached


def shape(machine_type: Json, properties: Json) -> Shape:
    name, vcpus = machine_type["name"], machine_type["guestCpus"]
    features = properties.get("advancedMachineFeatures", {})
    native = 1 if family(name) in _FAMILIES_WITHOUT_SMT or vcpus % 2 else 2
    threads = min(native, features.get("threadsPerCore") or native)
    arm = machine_type.get("architecture") == "ARM64" or family(name) in _ARM_FAMILIES
    # TPUs are listed as accelerators too.
    gpus = [
        (kind, count) for kind, count in accelerators(machine_type, properties) if kind.startswith("nvidia-")
    ]
    cores = features.get("visibleCoreCount") or vcpus // native
    attached = any(disk.get("type") == "SCRATCH" for disk in properties.get("disks", ()))
    bundled = machine_type.get("bundledLocalSsds", {}).get("partitionCount")
    return Shape(
        type=name,
        cpus=cores * threads,
        threads_per_core=threads,
        memory_mib=machine_type["memoryMb"],
        architecture="arm64" if arm else "x86_64",
        gpus=sum(count for _, count in gpus),
        gpu_model=re.sub(r"^nvidia-(tesla-)?|(-mega)?-\d+gb$|-vws$", "", gpus[0][0]) if gpus else "",
        gpu_maker="nvidia" if gpus else "",
        # With fewer cores, it is not known which sockets they are on.
        sockets=sockets(name, vcpus) if cores == vcpus // native else 1,
        local_disk_mib=LOCAL_SSD_GIB * 1024 if attached or bundled else 0,
    )


class RegionFacts:
    """A region's zones, machine types and reservations. The first two are cached for an hour."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[object, tuple[float, Any]] = {}

    def zones(self) -> list[str]:
        def read() -> list[str]:
            return sorted(map(last_part, self._api.get("Regions", region=self._api.region)["zones"]))

        return self._remembered("zones", read)

    def machine_type(self, name: str, zone: str) -> Json | None:
        return self._remembered(
            (name, zone), lambda: self._api.find("MachineTypes", zone=zone, machine_type=name)
        )

    def available(self, source: GceSource, types: Sequence[str]) -> dict[tuple[str, str], Json]:
        """By type and zone, best first. A zone that does not answer is left out, while another does."""
        failures: list[CloudError] = []

        def read(pair: tuple[str, str]) -> Json | None:
            try:
                return self.machine_type(*pair)
            except CloudError as error:
                if error.refusal.cause is not Cause.UNREACHABLE:
                    raise
                failures.append(error)
                return None

        zones = [zone for zone in source.zones or self.zones() if zone in self.zones()]
        pairs = list(dict.fromkeys(product(types, zones)))
        found = {pair: kind for pair, kind in zip(pairs, concurrently(read, pairs), strict=True) if kind}
        if failures and {name for name, _ in found} != set(types):
            raise failures[0]
        return found

    def offerings(self, source: GceSource, types: Sequence[str]) -> list[Offering]:
        if not (pairs := self.available(source, types)):
            raise _absent(source, types)
        ends = self.reservation(source).get("deleteAtTime") if source.windowed else None
        closes_at = epoch(ends) if ends else float("inf")
        return [Offering(name, zone, source.capacity, closes_at=closes_at) for name, zone in pairs]

    def shapes(self, source: GceSource, types: Sequence[str], properties: Json) -> list[Shape]:
        by_name = {name: kind for (name, _), kind in self.available(source, types).items()}
        if absent := [name for name in types if name not in by_name]:
            raise _absent(source, absent)
        return [shape(kind, properties) for kind in by_name.values()]

    def reservation(self, source: GceSource) -> Json:
        """Empty if there is none, or if its owner lets us use it but not read it."""
        if not source.reservation:
            return {}
        owner = part_after("projects", source.reservation) or source.project
        try:
            return self._api.get(
                "Reservations", project=owner, zone=source.zones[0], reservation=last_part(source.reservation)
            )
        except CloudError as error:
            if (
                owner != source.project
                and has_status(error, 403)
                and error.refusal.cause is Cause.MISCONFIGURED
            ):
                return {}
            raise

    def _remembered(self, key: object, read: Callable[[], T]) -> T:
        until, value = self._known.get(key, (-1.0, None))
        if time.monotonic() > until:
            try:
                value = read()
            except CloudError as error:
                # What a zone offers outlasts an outage.
                if key in self._known and error.refusal.cause is Cause.UNREACHABLE:
                    return cast(T, value)
                raise
            self._known[key] = (time.monotonic() + _KEEP, value)
        return cast(T, value)


def _absent(source: GceSource, types: Sequence[str]) -> CloudError:
    place = ", ".join(source.zones) or source.region
    return CloudError(Cause.MISCONFIGURED, f"notFound: no machine type {' or '.join(types)} in {place}")
