"""How many of a resource's nodes a job needs, and how much of each."""

from dataclasses import replace
from math import ceil

from slurm_burst.core.overflow.record import Share
from slurm_burst.slurm.types import Node
from slurm_burst.slurm.waiting_types import Access, Needs


def whole(node: Node) -> Share:
    return Share(node.cpus, node.memory_mib, node.gpus)


def _in_whole_cores(needs: Needs, threads: int) -> Needs:
    """The needs of a job whose tasks share no core."""
    asked, given = needs.cpus_per_task, ceil(needs.cpus_per_task / threads) * threads
    cpus, per_node = (ceil(each / asked) * given for each in (needs.cpus, needs.cpus_per_node))
    return replace(needs, cpus=cpus, cpus_per_node=per_node, cpus_per_task=given)


def fit(needs: Needs, node: Node, access: Access) -> tuple[int, Share] | None:
    """The number of nodes like this one, and the job's share of each. None if no number would do."""
    threads = max(1, node.threads_per_core)  # Slurm allocates whole cores, even under CR_CPU
    if access.one_task_per_core:
        needs = _in_whole_cores(needs, threads)
    cpus = min(node.cpus, node.memory_mib // needs.memory_per_cpu) if needs.memory_per_cpu else node.cpus
    cpus -= cpus % threads
    cpus -= cpus % needs.cpus_per_task
    gpus = max(needs.gpus_per_node, min(1, needs.gpus))
    if cpus < max(1, needs.cpus_per_node) or gpus > node.gpus or needs.gpu_model not in ("", node.gpu_model):
        return None
    if needs.memory_per_node > node.memory_mib or needs.tmp_disk > node.tmp_disk_mib:
        return None
    count = max(needs.nodes, ceil(needs.cpus / cpus), ceil(needs.gpus / max(1, node.gpus)))
    if needs.most_nodes and count > needs.most_nodes:
        return None
    # Only Slurm knows how it would spread a job over several nodes.
    if count > 1 or access.exclusive or needs.exclusive:
        return count, whole(node)
    used = min(node.cpus, ceil(max(needs.cpus, needs.cpus_per_node) / threads) * threads)
    memory = node.memory_mib if needs.all_memory else max(needs.memory_per_node, needs.memory_per_cpu * used)
    return 1, Share(used, min(memory, node.memory_mib), max(gpus, needs.gpus))
