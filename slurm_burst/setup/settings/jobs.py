"""Rules for settings that decide how jobs fare on cloud nodes."""

from collections.abc import Iterator

from slurm_burst.backends.interface import Finding
from slurm_burst.setup.findings import note, warning
from slurm_burst.setup.settings.cluster import Cluster, is_yes


def requeue(cluster: Cluster) -> Iterator[Finding]:
    theirs = cluster.site.settings.get("jobrequeue")
    spot = dict.fromkeys(
        source.queue for source in cluster.config.sources.values() if source.capacity == "spot"
    )
    if theirs and theirs.value == "0" and spot:
        problem = (
            f"With JobRequeue=0, a job in {', '.join(spot)} is lost when its spot instance is reclaimed."
        )
        yield warning(theirs.place, problem, "Set JobRequeue=1, or have those jobs use `sbatch --requeue`.")


def enforces_associations(cluster: Cluster) -> bool:
    """Each of these values of AccountingStorageEnforce implies `associations`."""
    theirs = cluster.site.settings.get("accountingstorageenforce")
    enforcing = {"associations", "1", "limits", "2", "qos", "safe", "wckeys", "all"}
    return bool(theirs and enforcing.intersection(theirs.words))


def accounts(cluster: Cluster) -> Iterator[Finding]:
    theirs = cluster.site.settings.get("accountingstorageenforce")
    if cluster.config.accounts is not None and not enforces_associations(cluster):
        problem = "Slurm lets users name any --account, so a job can spend another account's grant."
        fix = "Set AccountingStorageEnforce=associations, which needs slurmdbd."
        yield warning(theirs.place if theirs else cluster.site.path, problem, fix)


def root_jobs(cluster: Cluster) -> Iterator[Finding]:
    theirs = cluster.site.settings.get("disablerootjobs")
    closed = [name for name in cluster.config.queues if not cluster.queue_setting(name, "DisableRootJobs")]
    if theirs and is_yes(theirs.value) and closed:
        problem = f"With DisableRootJobs, root cannot run `slurm-burst test-node` in {', '.join(closed)}."
        yield note(
            theirs.place,
            problem,
            'Run it as SlurmUser, or give the queue `partition: {DisableRootJobs: "NO"}`.',
        )
