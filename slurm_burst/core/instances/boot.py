"""The rules for an instance between its binding and its slurmd's registration."""

from collections.abc import Iterator

from slurm_burst.backends.types import Status
from slurm_burst.core import reasons
from slurm_burst.core.decisions import Decision
from slurm_burst.core.events import InstanceRegistered, InstanceRetired
from slurm_burst.core.instances import dead_nodes, serving
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.instances.record import REPLACEMENT_TIME, Fault
from slurm_burst.core.instances.serving import record_of
from slurm_burst.core.jobs.requeueing import note_requeue
from slurm_burst.core.nodes.set_down import set_down
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.reason_formats import from_slurm
from slurm_burst.core.snapshot import Snapshot


def watch_boot(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    record, now = record_of(pair), snapshot.now
    timeout = (pair.resource or snapshot.config).boot_timeout
    # While slurmctld was away no node could register, and each takes a moment to try again.
    could_register = now - snapshot.state.nodes.slurm_answers_since > snapshot.config.sync.settle_time
    if record.registered_at:
        yield from serving.terminate_after_grace(snapshot, pair)  # it has gone missing since
    elif record.boot_error and could_register:
        yield InstanceRetired(record.id, record.boot_error, Fault.FAILED_BOOT)
    elif now - (record.bound_at or record.requested_at) > timeout and could_register:
        yield InstanceRetired(record.id, reasons.BOOT_TIMEOUT(timeout=timeout), Fault.FAILED_BOOT)
    elif serving.was_suspended(snapshot, pair):
        yield from serving.terminate(snapshot, pair)


def mark_registered(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    if pair.node.powered and pair.node.state.isdisjoint(("NOT_RESPONDING", "DOWN")):
        yield InstanceRegistered(record_of(pair).id)
    elif pair.node_state is NodeState.ADMIN_DRAINED:
        yield from serving.terminate_after_keep_drained(snapshot, pair)


def check_resume_timeout(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    if pair.node.reason.startswith("ResumeTimeout") and "DOWN" in pair.node.state:
        yield InstanceRetired(record_of(pair).id, reasons.RESUME_TIMEOUT(), Fault.FAILED_BOOT)
    else:
        yield from serving.terminate(snapshot, pair)


def replace_failed_boot(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    """The node keeps powering up, and gets another instance when this one is gone."""
    record = record_of(pair)
    fault = Fault.BROKEN if record.instance.reclaimed or record.registered_at else Fault.FAILED_BOOT
    yield InstanceRetired(record.id, reasons.LOST_AT_BOOT(cause=dead_nodes.what_is_wrong(record)), fault)


def requeue_if_replacement_is_late(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    """A node has one instance at a time. If the old one is to stay a while, the node's jobs go elsewhere.

    So they do when ResumeTimeout may leave no time for another boot. A node whose jobs have gone is powered
    down too, so that the next job has the whole of ResumeTimeout.
    """
    record = record_of(pair)
    failed_twice = snapshot.state.instances.failed_boots.get(pair.node.name, 0) > 1
    is_stuck = record.stuck_reason and record.instance.status is not Status.GONE
    boot_timeout = (pair.resource or snapshot.config).boot_timeout
    is_late = snapshot.now - record.requested_at > boot_timeout + REPLACEMENT_TIME
    is_unwanted = record.jobs_at_bind and not pair.node.busy
    # One that has registered served an earlier life of the node, and tells nothing of this one.
    gives_up = failed_twice or (not record.registered_at and (is_late or is_unwanted))
    if gives_up or is_stuck or record.keep_until > snapshot.now:
        reason = record.stuck_reason or record.why_retired
        for job in snapshot.jobs_on(pair.node):
            yield from note_requeue(snapshot, job, reason)
        yield from set_down(snapshot, pair.node, reason)


def check_refused_registration(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    node, record = pair.node, record_of(pair)
    if "INVALID_REG" not in node.state:
        yield from dead_nodes.terminate_and_power_down(snapshot, pair)
        return
    started = [job for job in snapshot.jobs_on(node) if job.state != "CONFIGURING"]
    if "DOWN" not in node.state and (started or "COMPLETING" in node.state):
        return  # slurm.conf has changed, or a device is gone: Slurm drains it and lets its jobs finish
    cause = from_slurm(node.reason)
    if cause.code == reasons.SLURM_REASON and "memory" in node.reason.lower():
        reason = reasons.TOO_LITTLE_MEMORY(cause=cause, declared=node.memory_mib)
    elif cause.code == reasons.SLURM_REASON and "TmpDisk" in node.reason:
        reason = reasons.TOO_LITTLE_DISK(cause=cause)
    else:
        reason = reasons.REGISTRATION_REFUSED(cause=cause)
    yield InstanceRetired(record.id, reason, Fault.BROKEN if record.registered_at else Fault.FAILED_BOOT)
    for job in snapshot.jobs_on(node):
        yield from note_requeue(snapshot, job, reason)
    # Slurm itself requeues the jobs of a booting node that it refuses.
    for id in () if record.registered_at else record.jobs_at_bind:
        if (waiting := snapshot.jobs.get(id)) and waiting.state in ("PENDING", "COMPLETING"):
            yield from note_requeue(snapshot, waiting, reason)
    yield from set_down(snapshot, node, reason)
