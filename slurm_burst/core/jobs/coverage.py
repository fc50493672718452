"""Which nodes a read of the jobs can answer for, if it took only some jobs or came late."""

import math
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace

from slurm_burst.core import effects, events
from slurm_burst.core.instances.pairing import InstanceState
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.types import Job, Node


def jobs_to_read(snapshot: Snapshot, named: Iterable[int]) -> list[int]:
    """The ids of the jobs that a pass is likely to ask about, the most urgent first."""
    state, last_runs = snapshot.state, snapshot.state.jobs.last_runs
    unbound = (InstanceState.NONE, InstanceState.NEW)
    lacking = {pair.node.name for pair in snapshot.powering_up if pair.instance_state in unbound}
    booting = {pair.node.name for pair in snapshot.powering_up}
    # A monthly budget or a grant counts every job that has one of our nodes.
    nodes = snapshot.nodes.keys() if snapshot.config.checks_jobs else booting
    return [
        *(id for id in named if id not in last_runs),
        *(id for launch in state.launches.records.values() if launch.is_awaited for id in launch.jobs),
        *(id for id, run in last_runs.items() if not lacking.isdisjoint(run.nodes)),
        *named,
        *snapshot.followed_jobs,
        *(id for id, run in last_runs.items() if not nodes.isdisjoint(run.nodes)),
    ]


def nodes_with_unknown_jobs(snapshot: Snapshot, known: Iterable[Job]) -> frozenset[str]:
    """Our nodes that may have jobs besides these. Slurm shows no node's jobs, but counts their CPUs."""
    active = [job for job in known if job.active and job.nodes and job.state != "SUSPENDED"]
    nodes, shares = snapshot.all_nodes, defaultdict[str, int](int)
    for job in active:
        for name in filter(nodes.__contains__, job.nodes):
            # A node counts whole cores, even where the job's own count does not.
            threads = max(1, nodes[name].threads_per_core)
            shares[name] += math.ceil(job.cpus / len(job.nodes) / threads) * threads
    # A job's CPUs may be spread unevenly, and then only the sum can tell.
    adds_up = sum(nodes[name].allocated_cpus for name in shares) == sum(job.cpus for job in active)

    def is_known(node: Node) -> bool:
        if "COMPLETING" in node.state:
            return False
        # A suspended job has no CPUs. It matters where a node that is up is to go.
        if node.powered and (node.out_of_service or "POWER_DOWN" in node.state):
            return False
        if not node.busy:
            return True
        return node.name in shares and (adds_up or shares[node.name] >= node.allocated_cpus)

    return frozenset(name for name, node in snapshot.nodes.items() if not is_known(node))


def changed_since(before: Snapshot, fresh: Snapshot) -> frozenset[str]:
    """Our nodes whose jobs may differ from those of a read of the queue that began at `before`."""
    return frozenset(
        name
        for name, node in fresh.nodes.items()
        if name not in before.nodes or _allocation(before.nodes[name]) != _allocation(node)
    )


def as_before_the_read(fresh: Snapshot, before: Snapshot, names: Set[str]) -> tuple[Snapshot, frozenset[str]]:
    """The snapshot with these nodes shown as they were, and the names of those for which that is possible.

    The planner expects the jobs to be newer than the nodes. On a busy cluster some nodes change during every
    read, and they must not hold up the others. A plan that changes one of them cannot be used.
    """
    launched = fresh.nodes_being_launched | before.nodes_being_launched
    earlier = {
        name: old
        for name in names
        if (old := before.pairs.get(name)) and old.record == fresh.pairs[name].record and name not in launched
    }
    nodes = {name: pair.node for name, pair in earlier.items()}
    snapshot = replace(
        fresh,
        all_nodes={**fresh.all_nodes, **nodes},
        nodes={**fresh.nodes, **nodes},
        pairs={**fresh.pairs, **earlier},
    )
    return snapshot, frozenset(earlier)


def nodes_changed_by(decisions: Iterable[object], snapshot: Snapshot) -> set[str]:
    """The nodes whose state these decisions change, whose instance they end, or whose job they stop."""
    records, names = snapshot.state.instances.records, set()
    for each in decisions:
        if isinstance(each, effects.SetNodeState | effects.Unbind):
            names.add(each.node)
        elif isinstance(each, events.InstanceRetired):
            names.add(records[each.id].node)
        elif isinstance(each, effects.RequeueJob | effects.CancelJob):
            names.update(each.job.nodes)
    return names


def jobs_stopped_by(decisions: Iterable[object]) -> set[int]:
    """The ids of the jobs that these decisions take off their nodes."""
    ids = set()
    for each in decisions:
        if isinstance(each, effects.RequeueJob | effects.CancelJob):
            ids.add(each.job.id)
        elif isinstance(each, events.JobRequeued):
            ids.add(each.requeue.job)
    return ids


def may_have_started(fresh: Snapshot, job: Job) -> bool:
    """Whether an earlier read showed the job as CONFIGURING, and its nodes are up now."""
    ours = (fresh.nodes[name] for name in job.nodes if name in fresh.nodes)
    return job.state == "CONFIGURING" and all(node.powered for node in ours)


def _allocation(node: Node) -> tuple[object, ...]:
    return node.busy, node.allocated_cpus, "COMPLETING" in node.state, "DOWN" in node.state
