"""Rules for what a queue's `overflow` needs of slurm.conf.

The daemon adds the queue to a waiting job's partitions, with `scontrol update`. Slurm must accept that
change, and must then let the job start in either partition.
"""

from collections.abc import Iterator

from slurm_burst import hostlist
from slurm_burst.backends.interface import Finding
from slurm_burst.config.suggest import name_suggestion
from slurm_burst.setup.findings import at, error, note, warning
from slurm_burst.setup.settings.cluster import Cluster, is_yes
from slurm_burst.setup.settings.jobs import enforces_associations
from slurm_burst.setup.slurm_conf import Record, Setting


def partitions(cluster: Cluster) -> Iterator[Finding]:
    """Each partition that overflows must exist, and hold only the site's own nodes."""
    site, own = cluster.site, cluster.own_partitions
    for queue, overflow in cluster.config.overflow.items():
        for name in overflow.partitions:
            if name in own:
                yield from _cloud_nodes_in(cluster, name, own[name])
                yield from _closed_partition(name, own[name])
                continue
            problem = f"It has no partition {name}, which `overflow.from` of the queue {queue} names."
            hint = name_suggestion(name, own) if own else "slurm.conf has no partition of yours"
            fix = f"Correct the config: {hint}{'' if hint.endswith('?') else '.'}"
            # A file that we cannot read may define it.
            yield at("warning" if site.unreadable else "error", site.path, problem, fix)


def queues(cluster: Cluster) -> Iterator[Finding]:
    """Settings of a queue that keep out every job which might overflow."""
    for queue, overflow in cluster.config.overflow.items():
        for key, open_value in (("State", "UP"), ("ReqResv", "NO"), ("RootOnly", "NO")):
            if (setting := _setting_of_queue(cluster, queue, key)) and _keeps_jobs_out(key, setting):
                fix = f'Give the queue `partition: {{{key}: "{open_value}"}}`, or remove its `overflow`.'
                yield _closed_queue(queue, key, setting, fix)
        if not overflow.qos:
            continue
        allowed, denied = (_setting_of_queue(cluster, queue, key) for key in ("AllowQos", "DenyQos"))
        # Slurm heeds DenyQos only where AllowQos sets no limit.
        if allowed and allowed.words != ["all"]:
            if set(overflow.qos).isdisjoint(allowed.words):
                yield _closed_queue(queue, "AllowQos", allowed, "Add the QOS of `overflow.qos` to it.")
        elif denied and set(overflow.qos).issubset(denied.words):
            yield _closed_queue(queue, "DenyQos", denied, "Take the QOS of `overflow.qos` out of it.")


def accounting(cluster: Cluster) -> Iterator[Finding]:
    site, overflows = cluster.site, cluster.config.overflow.values()
    storage, enforced = (site.settings.get(f"accountingstorage{key}") for key in ("type", "enforce"))
    has_database = "slurmdbd" in site.value("AccountingStorageType").lower()
    place = enforced.place if enforced else site.path
    if storage and has_database and overflows:
        # `_check_for_part_assocs` in Slurm's job_mgr.c. Only the database shows whether a site has any.
        problem = (
            "Slurm keeps a job to one partition if its user has an association for a partition concerned. "
            "Such a job cannot overflow."
        )
        fix = "See that `sacctmgr show associations format=user,account,partition` shows no such partition."
        yield note(storage.place, problem, fix)
    if any(each.accounts for each in overflows) and not enforces_associations(cluster):
        problem = "Slurm lets users name any --account, so `overflow.accounts` keeps nobody out."
        yield warning(place, problem, "Set AccountingStorageEnforce=associations, which needs slurmdbd.")
    if any(each.qos for each in overflows):
        if not has_database:
            problem = "Without slurmdbd, jobs have no QOS, so `overflow.qos` lets none overflow."
            yield warning(storage.place if storage else site.path, problem, "Remove `overflow.qos`.")
        elif not (enforced and {"qos", "all"}.intersection(enforced.words)):
            problem = "Slurm lets users name any --qos, so `overflow.qos` keeps nobody out."
            yield warning(place, problem, "Add qos to AccountingStorageEnforce.")


def submit_plugins(cluster: Cluster) -> Iterator[Finding]:
    theirs = cluster.site.settings.get("jobsubmitplugins")
    if not (theirs and cluster.config.overflow):
        return
    plugins = {word.removeprefix("job_submit/") for word in theirs.words}
    if "all_partitions" in plugins:
        problem = (
            "With all_partitions, a job that names no partition goes to the cloud queues at once, "
            "whatever `overflow` says."
        )
        yield warning(theirs.place, problem, "Remove that plugin.")
    if "lua" in plugins:
        problem = (
            "Your slurm_job_modify in job_submit.lua can refuse or undo the change that overflows a job."
        )
        yield note(theirs.place, problem, "See that it lets SlurmUser change a job's partitions.")


def _cloud_nodes_in(cluster: Cluster, name: str, record: Record) -> Iterator[Finding]:
    own, cloud = cluster.own_and_cloud_nodes(record)
    if cloud:
        problem = (
            f"{name} holds the cloud nodes {hostlist.fold(cloud)}, so its jobs launch instances "
            "whatever `overflow` says."
        )
        fix = f"Change it to Nodes={hostlist.fold(own)}." if own else f"Take {name} out of `overflow.from`."
        yield error(record["nodes"].place, problem, fix)


def _closed_partition(name: str, record: Record) -> Iterator[Finding]:
    """A job with a reservation stays on its nodes, and Slurm drops a drained partition from a job's list."""
    for key in ("State", "ReqResv"):
        if (setting := record.get(key.lower())) and _keeps_jobs_out(key, setting):
            problem = f"{name} has {key}={setting.value}, so overflow cannot work for its jobs."
            yield warning(setting.place, problem, f"Change that, or take {name} out of `overflow.from`.")


def _setting_of_queue(cluster: Cluster, queue: str, key: str) -> Setting | None:
    if value := cluster.queue_setting(queue, key):
        return Setting(value, f"queues.{queue}.partition")
    # `conf` overrides the State of a DEFAULT line.
    return None if key == "State" else cluster.site.partition_defaults.get(key.lower())


def _closed_queue(queue: str, key: str, setting: Setting, fix: str) -> Finding:
    problem = f"The queue {queue} has {key}={setting.value}, so users' jobs cannot overflow to it."
    return warning(setting.place, problem, fix)


def _keeps_jobs_out(key: str, setting: Setting) -> bool:
    return setting.value.upper() != "UP" if key == "State" else is_yes(setting.value)
