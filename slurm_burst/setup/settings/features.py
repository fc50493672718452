"""The features by which jobs choose a cloud or a capacity, where a site has those words in use already."""

from collections.abc import Iterator, Set

from slurm_burst.backends.interface import Finding
from slurm_burst.setup import include
from slurm_burst.setup.config_file import ConfigFile, key_of
from slurm_burst.setup.findings import warning
from slurm_burst.setup.settings.cluster import Cluster


def taken(cluster: Cluster) -> set[str]:
    """The features of the site's nodes, node sets and resources.

    On further nodes, one of them would change where the site's jobs run, or what its partitions hold.
    """
    of_node_sets = (each["feature"].value for each in cluster.site.node_sets.values() if "feature" in each)
    of_nodes = (cluster.features[name] for name in cluster.own_nodes)
    return set(of_node_sets).union(*of_nodes, *map(include.features, cluster.config.resources.values()))


def findings(file: ConfigFile, taken_features: Set[str]) -> Iterator[Finding]:
    """A warning for each word that could have chosen among a resource's sources."""
    for resource in file.config.resources.values():
        for name in include.source_features(resource):
            if name in taken_features and not all(name in (s.cloud, s.capacity) for s in resource.sources):
                problem = (
                    f"`{name}` is already a feature or a resource's name. It keeps that meaning, "
                    f"so --constraint={name} does not choose among the sources of {resource.id}."
                )
                yield warning(
                    file.place(*key_of(resource)), problem, "If jobs should choose by it, rename the other."
                )
