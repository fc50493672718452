"""A cloud whose instances are processes on this machine. Each runs the node script, and so a real slurmd."""

import os
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from slurm_burst.backends.interface import FoundPrices, LaunchRequest
from slurm_burst.backends.local.region import Pool, Record, Region
from slurm_burst.backends.local.settings import LocalSource
from slurm_burst.backends.source import Source
from slurm_burst.backends.tagging import NOT_OURS, NOT_SHOWN
from slurm_burst.backends.tags import UsageTags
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
    Status,
)
from slurm_burst.node.script import render
from slurm_burst.node.settings import NodeSetup

_ADDRESSES = {"private": "127.0.0.1", "public": "127.0.0.1", "ipv6": "::1"}


def region_of(location: Location) -> Region:
    return Region(Path(dict(location.access)["directory"], location.region))


class LocalBackend:
    """The Backend for one region of the local cloud."""

    def __init__(self, location: Location, owner_tags: OwnerTags) -> None:
        self._region, self._owner_tags = region_of(location), owner_tags

    def offerings(self, source: Source) -> list[Offering]:
        source = LocalSource.narrow(source)
        return [
            Offering(type, zone, source.capacity)
            for type, zone in product(source.instance_types, source.zones)
        ]

    def launch(self, request: LaunchRequest) -> LaunchResult:
        with self._region.locked():
            records = self._region.records()
            result = self._region.answer(request.token)
            if result is None:
                live = [r.instance for r in records.values() if r.instance.status is not Status.GONE]
                result = self._allot(request, live)
                # First, so that a repeat after a crash boots the rest of these and no others.
                self._region.save_answer(request.token, result)
            if request.group and result.instances:
                self._region.save_group(request.group, self._owner_tags)
            for instance in result.instances:
                if instance.id not in records:
                    self._boot(instance)
            return result

    def list_instances(self) -> Listing:
        with self._region.locked():
            records = self._region.records().values()
        return Listing(
            tuple(record.instance for record in records if record.cluster == self._owner_tags.cluster)
        )

    def describe_instances(self, instances: Sequence[Instance]) -> list[Instance]:
        with self._region.locked():
            records = self._region.records()
        return [
            records[each.id].instance if each.id in records else replace(each, status=Status.MISSING)
            for each in instances
        ]

    def terminate(self, instances: Sequence[Instance]) -> dict[str, Refusal]:
        with self._region.locked():
            records = self._region.records()
            for record in filter(None, (records.get(instance.id) for instance in instances)):
                if record.instance.status is not Status.GONE:
                    self._region.end(record, "Terminated: on request")
        return {}

    def tag(self, wanted: Sequence[tuple[Instance, UsageTags]]) -> dict[str, Refusal]:
        refusals = {}
        with self._region.locked():
            records = self._region.records()
            for instance, usage in wanted:
                record = records.get(instance.id)
                if record and OwnerTags(record.cluster, record.instance.owner) == self._owner_tags:
                    self._region.save(replace(record, usage_tags=dict(usage.items())))
                else:
                    refusals[instance.id] = NOT_OURS if record else NOT_SHOWN
        return refusals

    def health(self, instances: Sequence[Instance]) -> dict[str, Health]:
        return {}

    def console(self, instance: Instance) -> str:
        with self._region.locked():
            return self._region.machine(instance.id).console

    def list_groups(self) -> list[str]:
        with self._region.locked():
            return sorted(
                name for name, owner_tags in self._region.groups().items() if owner_tags == self._owner_tags
            )

    def delete_group(self, name: str) -> None:
        with self._region.locked():
            members = (r.instance for r in self._region.records().values() if r.instance.group == name)
            if any(member.status is not Status.GONE for member in members):
                raise CloudError(Cause.UNREACHABLE, f"InUse: {name} still has instances")
            self._region.delete_group(name)

    def prices(self, source: Source, offerings: Sequence[Offering]) -> dict[Offering, float]:
        return dict.fromkeys(offerings, 0.0)

    def look_up_prices(self, source: Source, offerings: Sequence[Offering], currency: str) -> FoundPrices:
        """It is free in any currency."""
        return dict(self.prices(source, offerings))

    def shapes(self, source: Source) -> list[Shape]:
        source = LocalSource.narrow(source)
        architecture = "arm64" if os.uname().machine == "aarch64" else "x86_64"
        tmp_mib = shutil.disk_usage("/tmp").total // 2**20
        return [Shape(type, 1, 1, 1024, architecture, tmp_mib=tmp_mib) for type in source.instance_types]

    def _allot(self, request: LaunchRequest, live: list[Instance]) -> LaunchResult:
        source = LocalSource.narrow(request.source)
        stock = self._region.stock()
        if source.stock is not None:
            stock.append(({"source": request.source.key}, source.stock))
        zones = dict.fromkeys(offering.zone for offering in request.offerings)
        tries = [[o for o in request.offerings if o.zone == zone] for zone in zones]
        made: list[Instance] = []
        for offerings in tries if request.together or request.group else [list(request.offerings)]:
            made = []
            for offering in offerings:
                room = _room(self._instance(request, offering), stock, live + made, request.count - len(made))
                made += (self._instance(request, offering) for _ in range(room))
            if len(made) == request.count or (made and not request.together):
                break
        else:
            made = []
        message = f"OutOfStock: not enough {request.source.capacity} instances are left"
        refusal = Refusal(Cause.NO_CAPACITY, message)
        return LaunchResult(tuple(made), (refusal,) if len(made) < request.count else ())

    def _instance(self, request: LaunchRequest, offering: Offering) -> Instance:
        return Instance(
            id=f"local-{secrets.token_hex(6)}",
            zone=offering.zone,
            type=offering.type,
            capacity=offering.capacity,
            status=Status.RUNNING,
            launched_at=time.time(),
            owner=self._owner_tags.owner,
            token=request.token,
            source=request.source.key,
            group=request.group,
            addresses=_ADDRESSES,
        )

    def _boot(self, instance: Instance) -> None:
        self._region.save(Record(self._owner_tags.cluster, instance))
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            # Without it, Slurm's commands would ask DNS for a controller.
            "SLURM_CONF": os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf"),
            "SLURM_BURST_INSTANCE_ID": instance.id,
            "SLURM_BURST_CAPACITY": instance.capacity,
        }
        script = render(NodeSetup(), "local", Path(__file__).parent)
        self._region.machine(instance.id).boot(script, environment)


def _room(wanted: Instance, stock: list[tuple[Pool, int]], live: list[Instance], most: int) -> int:
    def is_in(instance: Instance, pool: Pool) -> bool:
        return all(getattr(instance, key) == value for key, value in pool.items())

    left = (count - sum(is_in(each, pool) for each in live) for pool, count in stock if is_in(wanted, pool))
    return max(0, min([most, *left]))
