"""What the rules for Slurm's settings look at."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from slurm_burst import hostlist
from slurm_burst.config.model import OUR_FEATURE, Config
from slurm_burst.errors import BurstError
from slurm_burst.setup import include
from slurm_burst.setup.conf_files import ConfFiles, Line, Release, walk
from slurm_burst.setup.findings import Level
from slurm_burst.setup.installation import HOOKS, program
from slurm_burst.setup.shapes import Declared
from slurm_burst.setup.slurm_conf import Record, SlurmConf


@dataclass(frozen=True)
class Cluster:
    """The site's Slurm files, and the cloud nodes that are to join them."""

    config: Config
    declared: Sequence[Declared]  # `check` leaves out a resource whose hardware it does not know
    site: SlurmConf
    release: Release
    files: ConfFiles = field(default_factory=ConfFiles)

    def is_before(self, *release: int) -> bool:
        return self.release is not None and self.release < release

    @property
    def doubt(self) -> Level:
        """The level for a setting that stops cloud jobs unless the site has provided for it.

        A cluster that has its cloud nodes already may have done so, and must still be able to change them.
        """
        return "warning" if self.site.has_ours else "error"

    @property
    def reboots_by_global_timeout(self) -> bool:
        """Whether `scontrol reboot` ignores the partition's ResumeTimeout."""
        return self.release is None or self.is_before(26, 5)

    @property
    def configless(self) -> bool:
        """Whether any cloud node fetches its config from slurmctld."""
        return any(resource.node.conf_server for resource in self.config.resources.values())

    @property
    def may_have_dynamic_nodes(self) -> bool:
        """Such nodes are not in slurm.conf, so no list that we write can name them."""
        return bool(self.site.value("MaxNodeCount"))

    @cached_property
    def wanted(self) -> dict[str, str]:
        """The cluster-wide settings that we need. `conf` leaves out each that the site sets itself."""
        # The global timeout is also how long the site's own nodes get to power up.
        own_timeout = self.reboots_by_global_timeout and not self.config.site_programs.resume
        settings = {key: str(program(name)) for key, (name, _) in HOOKS.items()} | {
            "ResumeRate": "0",
            "SuspendRate": "0",
            "ResumeTimeout": str(include.reboot_timeout(self.config)) if own_timeout else "",
            "TreeWidth": str(include.SLURM_MAXIMUM),
            # Without it, these releases hide powered-down cloud nodes.
            "PrivateData": "cloud" if self.is_before(23, 2) else "",
            "GresTypes": "gpu" if any(each.gpus for each in self.declared) else "",
            "SuspendExcNodes": hostlist.fold(include.static_nodes(self.config)),
        }
        return {key: value for key, value in settings.items() if value}

    @cached_property
    def own_nodes(self) -> dict[str, Record]:
        """The site's nodes, without any that `conf` generated."""
        return {
            name: record
            for name, record in self.site.nodes.items()
            if name not in self.config.resource_of and OUR_FEATURE not in _features(record)
        }

    @cached_property
    def own_partitions(self) -> dict[str, Record]:
        """The site's partitions, without any that `conf` generated."""
        ours = {*self.config.queues, *self.site.our_partitions}
        return {name: record for name, record in self.site.partitions.items() if name not in ours}

    @cached_property
    def cloud_nodes(self) -> list[str]:
        """The nodes that `conf` declares. Those of a resource with an unknown vCPU limit are left out."""
        limited = {each.resource.id: each.nodes for each in self.declared}
        return [
            name
            for resource in self.config.resources.values()
            for name in limited.get(resource.id, () if resource.max_vcpus else resource.node_names)
        ]

    @cached_property
    def uncounted_nodes(self) -> set[str]:
        """The nodes that `conf` may or may not declare, because `check` does not know their vCPUs."""
        known = {each.resource.id for each in self.declared}
        unknown = (each for each in self.config.resources.values() if each.max_vcpus and each.id not in known)
        return {name for resource in unknown for name in resource.node_names}

    @cached_property
    def features(self) -> dict[str, set[str]]:
        """The features of each node, the site's and ours."""
        ours = {resource.id: set(include.features(resource)) for resource in self.config.resources.values()}
        features = {name: _features(record) for name, record in self.site.nodes.items()}
        return features | {name: ours[resource.id] for name, resource in self.config.resource_of.items()}

    def nodes_of(self, partition: Record) -> set[str]:
        return self.site.members(partition["nodes"].value, self.features) if "nodes" in partition else set()

    def own_and_cloud_nodes(self, partition: Record) -> tuple[list[str], list[str]]:
        """The partition's nodes of each kind, in the order in which they are defined."""
        nodes = self.nodes_of(partition)
        own = [name for name in self.own_nodes if name in nodes]
        return own, [name for name in self.config.resource_of if name in nodes]

    def queue_setting(self, queue: str, key: str) -> str:
        """What the queue's `partition` in the config gives this key, if anything."""
        given = self.config.queues[queue].partition
        return next((value for name, value in given.items() if name.lower() == key.lower()), "")

    def path_of(self, name: str) -> Path:
        return Path(self.site.path).with_name(name)

    def lines_of(self, name: str) -> list[Line]:
        """The lines of a file beside slurm.conf and of its includes, if there is such a file."""
        path = self.path_of(name)
        try:
            return list(walk(self.files, path, self.release, self.site.value("ClusterName")))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise BurstError(
                f"Cannot read {path}: {error.strerror}. Run this as root or SlurmUser."
            ) from error


def is_yes(value: str) -> bool:
    return value.lower() in ("yes", "true", "up", "1")


def _features(node: Record) -> set[str]:
    listed = node.get("features") or node.get("feature")
    return set(listed.value.split(",")) if listed else set()
