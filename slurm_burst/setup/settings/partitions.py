"""Rules for the site's partitions with `Nodes=ALL`, which takes in cloud nodes wherever those are defined."""

from collections.abc import Iterator

from slurm_burst import hostlist
from slurm_burst.backends.interface import Finding
from slurm_burst.setup.findings import at, warning
from slurm_burst.setup.install import merges
from slurm_burst.setup.settings.cluster import Cluster, is_yes
from slurm_burst.setup.slurm_conf import Record, Setting, SlurmConf, expand


def default_partition(site: SlurmConf) -> Record:
    """The partition of a plain `sbatch`. Of several with Default=YES, Slurm takes the last."""
    claims = [
        each for each in site.partitions.values() if "default" in each and is_yes(each["default"].value)
    ]
    return claims[-1] if claims else {}


def node_lists(site: SlurmConf, partition: Record) -> list[Setting]:
    """The partition's Nodes, and those of each node set that it names."""
    if "nodes" not in partition:
        return []
    node_sets = (site.node_sets.get(name, {}) for name in expand(partition["nodes"]))
    return [partition["nodes"], *(each["nodes"] for each in node_sets if "nodes" in each)]


def stands_for_all(cluster: Cluster, nodes: Setting) -> bool:
    """Whether this is the list that `conf --install` wrote in place of ALL."""
    return nodes.line is not None and merges.list_for_all(cluster.files, nodes.line) == nodes.value


def all_nodes(cluster: Cluster) -> Iterator[Finding]:
    site, default = cluster.site, default_partition(cluster.site)
    for name, record in site.partitions.items():
        for nodes in node_lists(site, record):
            if "all" not in nodes.words:
                yield from _outdated_list(cluster, nodes)
            elif record is default and cluster.own_nodes:
                problem = f"With Nodes=ALL, a plain `sbatch` in the default {name} will launch instances."
                fix = _how_to_limit(cluster) + how_to_overflow(cluster, name)
                yield at(cluster.doubt, nodes.place, problem, fix)
            else:
                problem = f"With Nodes=ALL, jobs in {name} will launch instances."
                fix = "List only your own nodes in this partition"
                if cluster.own_nodes and not cluster.may_have_dynamic_nodes:
                    fix += f": Nodes={hostlist.fold(cluster.own_nodes)}"
                yield warning(nodes.place, problem, f"{fix}.{how_to_overflow(cluster, name)}")


def how_to_overflow(cluster: Cluster, partition: str) -> str:
    """A sentence to add to a fix, with the config by which the partition's jobs still reach the cloud."""
    config = cluster.config
    own, cloud = cluster.own_and_cloud_nodes(cluster.site.partitions[partition])
    steps = []
    for queue in dict.fromkeys(config.resource_of[name].queue for name in cloud) if own else ():
        if queue not in config.overflow:
            steps.append(f"the queue {queue} `overflow: {{from: [{partition}], after: 30m}}`")
        elif partition not in (listed := config.overflow[queue].partitions):
            steps.append(f"the queue {queue} `from: [{', '.join([*listed, partition])}]` in its `overflow`")
    return f" To let the cloud take the jobs that wait there, give {', and '.join(steps)}." if steps else ""


def _how_to_limit(cluster: Cluster) -> str:
    if cluster.may_have_dynamic_nodes:
        return "Give your own nodes a feature, and name a NodeSet with that Feature instead of ALL."
    by_hand = f"Change it to Nodes={hostlist.fold(cluster.own_nodes)}"
    return (
        f"{by_hand}." if cluster.site.has_ours else f"{by_hand}, or let `slurm-burst conf --install` do so."
    )


def _outdated_list(cluster: Cluster, nodes: Setting) -> Iterator[Finding]:
    # A node that was removed is an error, which `references.undefined_nodes` reports.
    if stands_for_all(cluster, nodes) and cluster.features.keys() & expand(nodes) != cluster.own_nodes.keys():
        problem = "This list stands for all your own nodes, but those have changed."
        yield warning(nodes.place, problem, "Run `slurm-burst conf --install`.")
