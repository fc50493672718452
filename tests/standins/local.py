"""The local cloud behind a stand-in's verbs. It needs no server: these read and change its directory."""

import tempfile
from pathlib import Path

from slurm_burst.backends.local.region import Region
from slurm_burst.backends.tags import CLUSTER_TAG, LAUNCH_TAG, OWNER_TAG, SOURCE_TAG
from slurm_burst.backends.types import Status
from tests.standins.cloud import Machine


class LocalStandIn:
    cloud = "local"
    region = "here"
    zones = ("a", "b")
    types = ("small", "spare")

    def __init__(self):
        self.errors = []
        self._directory = tempfile.TemporaryDirectory(prefix="local-cloud-")
        self.directory = Path(self._directory.name)
        self._region = Region(self.directory / self.region)

    def source(self, **settings):
        """A setting given as None is left out."""
        source = {
            "cloud": "local",
            "directory": str(self.directory),
            "zones": list(self.zones),
            "instance_types": list(self.types),
            "price_per_hour": 0.1,
        }
        return {key: value for key, value in (source | settings).items() if value is not None}

    def environment(self):
        return {}

    @property
    def machines(self):
        """A snapshot, by id."""
        with self._region.locked():
            return {id: self._as_machine(record) for id, record in self._region.records().items()}

    def live(self):
        return [machine for machine in self.machines.values() if machine.state != "gone"]

    def set_stock(self, count, **pool):
        """Cap the live machines that match any of type=, zone= and capacity=. None lifts the cap."""
        with self._region.locked():
            others = [entry for entry in self._region.stock() if entry[0] != pool]
            self._region.save_stock(others if count is None else [*others, (pool, count)])

    def end(self, id, by="hand", state="gone"):
        with self._region.locked():
            self._region.end(self._region.records()[id], f"Ended: by {by}", Status(state), by == "reclaim")

    def close(self):
        for home in self.directory.glob("*/instances/[!.]*"):
            Region(home.parents[1]).machine(home.name).halt()
        self._directory.cleanup()

    def _as_machine(self, record):
        instance = record.instance
        tags = {
            CLUSTER_TAG: record.cluster,
            OWNER_TAG: instance.owner,
            LAUNCH_TAG: instance.token,
            SOURCE_TAG: instance.source,
            **record.usage_tags,
        }
        return Machine(
            *(instance.id, instance.type, instance.zone, instance.capacity, tags),
            *(instance.addresses["private"], instance.launched_at, instance.status.value),
            console=self._region.machine(instance.id).console,
        )
