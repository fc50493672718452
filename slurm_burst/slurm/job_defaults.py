"""The sizes that Slurm gives a job that names none. It takes them from the partition that runs the job."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_burst.slurm.partitions import Partition, number


class Memory(NamedTuple):
    """In MiB. With neither, a job gets all of a node's memory where Slurm allocates memory."""

    per_node: int = 0
    per_cpu: int = 0


class JobDefaults(NamedTuple):
    """Those of one partition. What it does not have is 0."""

    memory: Memory
    memory_per_gpu: int
    cpus_per_gpu: int


def job_defaults(partition: Partition, settings: Mapping[str, str]) -> JobDefaults:
    """The partition's own, or else the cluster's."""
    own, general = (
        Memory(number(each, "DefMemPerNode"), number(each, "DefMemPerCPU")) for each in (partition, settings)
    )
    listed = f"{settings.get('JobDefaults', '')},{partition.get('JobDefaults', '')}"
    per_gpu = dict(re.findall(r"(\w+)=(\d+)", listed))
    return JobDefaults(
        own if any(own) else general, number(per_gpu, "DefMemPerGPU"), number(per_gpu, "DefCpuPerGPU")
    )
