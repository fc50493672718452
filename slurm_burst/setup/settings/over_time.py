"""Rules for OverTimeLimit, which lets a job run past the time limit that budgets and grants count on."""

from collections.abc import Iterator

from slurm_burst.backends.interface import Finding
from slurm_burst.setup.findings import warning
from slurm_burst.setup.settings.cluster import Cluster
from slurm_burst.setup.slurm_conf import Record, Setting

_KEY = "overtimelimit"


def overridden(cluster: Cluster, queue: str) -> Setting | None:
    """The site's OverTimeLimit, if the queue gets 0 in its place.

    A queue that inherits it today keeps it, because its jobs may rely on the extra time.
    """
    line = cluster.site.our_partitions.get(queue)
    if not cluster.config.checks_jobs_in(queue) or (line and not (_KEY in line and _is_zero(line[_KEY]))):
        return None
    return _extra_time(cluster, cluster.site.partition_defaults)


def under_budget(cluster: Cluster) -> Iterator[Finding]:
    """A warning for each partition in which a job may overrun on nodes under a monthly budget or grants."""
    config = cluster.config
    queues = list(filter(config.checks_jobs_in, config.queues))
    for queue in queues:
        if extra := _extra_time_in_queue(cluster, queue):
            fix = "Write `OverTimeLimit: 0` in the queue's `partition`, and run `slurm-burst conf --install`."
            yield _overrun(extra, queue, fix)
    budgeted = {node for node, resource in config.resource_of.items() if resource.queue in queues}
    for name, record in cluster.site.partitions.items():
        extra = _extra_time(cluster, record)
        if extra and name not in config.queues and cluster.nodes_of(record) & budgeted:
            fix = f"Set OverTimeLimit=0 on the partition {name}, or list only your own nodes in it."
            yield _overrun(extra, name, fix)


def _overrun(extra: Setting, partition: str, fix: str) -> Finding:
    problem = (
        f"With OverTimeLimit={extra.value}, jobs in {partition} may run past their time limits. "
        "Monthly budgets and grants count on those limits, so they may be exceeded."
    )
    return warning(extra.place, problem, fix)


def _extra_time_in_queue(cluster: Cluster, queue: str) -> Setting | None:
    """`check` judges the queue's line in slurm.conf, and `conf` the line that it is about to write."""
    site = cluster.site
    if queue in site.partitions:
        return _extra_time(cluster, site.partitions[queue])
    if chosen := cluster.queue_setting(queue, _KEY):
        return _extra_time(cluster, {_KEY: Setting(chosen, site.path)})
    return None if overridden(cluster, queue) else _extra_time(cluster, site.partition_defaults)


def _extra_time(cluster: Cluster, partition: Record) -> Setting | None:
    """The partition's OverTimeLimit, or else the cluster's. None if jobs get no extra time."""
    setting = partition.get(_KEY) or cluster.site.settings.get(_KEY)
    return setting if setting and not _is_zero(setting) else None


def _is_zero(setting: Setting) -> bool:
    return not setting.value.strip("0")
