"""The rule for a partition of the site that holds both its own nodes and cloud nodes."""

from collections.abc import Iterator

from slurm_burst import hostlist
from slurm_burst.backends.interface import Finding
from slurm_burst.setup.findings import at
from slurm_burst.setup.settings import partitions
from slurm_burst.setup.settings.cluster import Cluster


def mixed_partitions(cluster: Cluster) -> Iterator[Finding]:
    config = cluster.config
    overflowing = {name for each in config.overflow.values() for name in each.partitions}
    for name, record in cluster.own_partitions.items():
        own, cloud = cluster.own_and_cloud_nodes(record)
        has_all = any("all" in nodes.words for nodes in partitions.node_lists(cluster.site, record))
        # `partitions.all_nodes` and `overflow.partitions` report the last two cases.
        if not (own and cloud) or has_all or name in overflowing:
            continue
        problem = (
            f"{name} mixes your own nodes with {hostlist.fold(cloud)}. When a cloud refuses, a job there is "
            "requeued and waits for the next try though your nodes are free, and srun fails. "
            "The queue's AllowAccounts does not apply there either."
        )
        fix = f"Change it to Nodes={hostlist.fold(own)}.{partitions.how_to_overflow(cluster, name)}"
        # A site that sets `mix_regions` wants jobs that span both kinds of node, which overflow never gives.
        is_meant = all(config.resource_of[node].mix_regions for node in cloud)
        yield at("note" if is_meant else "warning", record["nodes"].place, problem, fix)
