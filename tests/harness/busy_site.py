"""A site's own partition, `own`, whose nodes are down and whose jobs therefore wait."""

from slurm_burst.slurm.types import NO_ADDRESS

_ARRAY_SIZE = 50_000
# On a loaded host slurmctld takes 10 s to hold 50,000 tasks, and scontrol gives up at MessageTimeout.
_HELD_AT_ONCE = 2_000


def settings(nodes):
    """For slurm.conf. slurmctld would look up the name of a node that has no address."""
    return {
        "MaxJobCount": 200_000,
        "MaxArraySize": _ARRAY_SIZE + 3,
        "NodeName": f"own[1-{nodes}] NodeAddr={','.join([NO_ADDRESS] * nodes)} CPUs=1 State=DOWN",
        "PartitionName": f"own Nodes=own[1-{nodes}]",
    }


def fill_queue(slurm, jobs):
    """A hold gives each task of an array a record of its own, as a single job has, and far sooner."""
    for start in range(0, jobs, _ARRAY_SIZE):
        size = min(_ARRAY_SIZE, jobs - start)
        options = ["--parsable", "--partition=own", f"--array=1-{size + 2}", "--output=/dev/null"]
        array = int(slurm.run("sbatch", *options, "--wrap=true").stdout)
        for first in range(1, size + 1, _HELD_AT_ONCE):
            slurm.run("scontrol", "hold", f"{array}_[{first}-{min(first + _HELD_AT_ONCE - 1, size)}]")
