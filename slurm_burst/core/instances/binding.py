"""Gives new instances their nodes, by writing each one's address and id into Slurm."""

from collections.abc import Iterator

from slurm_burst.core import reasons
from slurm_burst.core.decisions import Decision, for_each
from slurm_burst.core.effects import Bind
from slurm_burst.core.events import InstanceRetired
from slurm_burst.core.instances.fitting import address_kind
from slurm_burst.core.instances.pairing import InstanceState, NodeWithInstance
from slurm_burst.core.instances.record import Fault
from slurm_burst.core.jobs.requeueing import comment
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.types import Binding

_WITHOUT_INSTANCE = (InstanceState.NONE, InstanceState.BROKEN, InstanceState.RETIRED)


def bind_instances(snapshot: Snapshot) -> Iterator[Decision]:
    """A job's instances get their names only when it has them all. Until then they can be rolled back."""
    is_complete: dict[int, bool] = {0: True}

    def bind(pair: NodeWithInstance) -> Iterator[Decision]:
        node, record = pair.node, pair.record
        assert record
        kind = address_kind(snapshot.config, snapshot.state.capacity, record.instance)
        address = record.instance.addresses.get(kind)
        timeout = (pair.resource or snapshot.config).boot_timeout
        if not address:
            if snapshot.now - record.requested_at > timeout:
                yield InstanceRetired(
                    record.id, reasons.NO_ADDRESS(kind=kind, timeout=timeout), Fault.FAILED_BOOT
                )
            return
        if record.multi_node_job not in is_complete:
            is_complete[record.multi_node_job] = _has_all_instances(snapshot, record.multi_node_job)
        may_be_taken = snapshot.is_recovering and snapshot.may_have_unseen_instance(node)
        if is_complete[record.multi_node_job] and not may_be_taken:
            jobs = snapshot.jobs_on(node)
            yield Bind(
                Binding(node.name, address, record.id, record.instance.type), tuple(job.id for job in jobs)
            )
            for job in jobs:
                yield from comment(snapshot, job, None)  # whatever it waited for is over

    return for_each((pair for pair in snapshot.powering_up if pair.instance_state is InstanceState.NEW), bind)


def _has_all_instances(snapshot: Snapshot, job_id: int) -> bool:
    job = snapshot.jobs.get(job_id)
    return not any(
        pair.node_state is NodeState.POWERING_UP and pair.instance_state in _WITHOUT_INSTANCE
        for name in (job.nodes if job and job.active else ())
        if (pair := snapshot.pairs.get(name))
    )
