"""The rules for a node whose instance has died: its jobs are requeued, and it is set DOWN and powered down.

Setting the node DOWN is what makes Slurm requeue its jobs. jobs/requeues.py then gets them going again.
"""

from collections.abc import Iterator

from slurm_burst.backends.types import Status
from slurm_burst.core import reasons
from slurm_burst.core.decisions import Decision
from slurm_burst.core.effects import RequeueJob
from slurm_burst.core.events import InstanceRetired
from slurm_burst.core.instances import serving
from slurm_burst.core.instances.pairing import InstanceState, NodeWithInstance
from slurm_burst.core.instances.record import Fault, InstanceRecord
from slurm_burst.core.jobs.requeueing import note_requeue
from slurm_burst.core.nodes.set_down import set_down
from slurm_burst.core.reason import Reason
from slurm_burst.core.reason_formats import from_slurm
from slurm_burst.core.snapshot import Snapshot


def what_is_wrong(record: InstanceRecord) -> Reason:
    instance = record.instance
    if record.retire_reason:
        return record.retire_reason
    if record.is_alive:
        return reasons.INSTANCE_UNHEALTHY(instance=instance.id, check=record.health.impaired)
    return reasons.INSTANCE_LOST(instance=instance.id, status=instance.status.value, message=instance.message)


def _jobs_may_be_saving(pair: NodeWithInstance) -> bool:
    """A cloud may show an instance as ending from its spot notice on, even before the node has reported that.

    The node script then requeues the jobs. None could start again before the instance has halted anyway.
    """
    node, record = pair.node, serving.record_of(pair)
    is_being_reclaimed = record.instance.reclaimed and record.instance.status is Status.ENDING
    answers = node.state.isdisjoint(("DOWN", "NOT_RESPONDING"))
    return is_being_reclaimed and not record.is_retired and node.busy and answers


def requeue_and_set_down(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    if _jobs_may_be_saving(pair):
        return
    node, record = pair.node, serving.record_of(pair)
    reason = what_is_wrong(record)
    if not record.is_retired:
        yield InstanceRetired(record.id, reason, Fault.BROKEN)
    for job in snapshot.jobs_on(node) + snapshot.jobs_leaving(node):
        yield from note_requeue(
            snapshot, job, reasons.LOST_NODE(node=node.name, cause=reason), waits_for=(record.id,)
        )
        # It ended with an error, and the node was already too dead to confirm that. Slurm would let it fail.
        if job.state == "COMPLETING" and job.reason == "NonZeroExitCode" and job.batch and job.requeue:
            yield RequeueJob(job, reasons.FAILED_OVER_DEAD_NODE(node=node.name))
    yield from set_down(snapshot, node, reason)


def set_down_if_unresponsive(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    """The cloud shows no instance, as it would to the wrong credentials. So the node must be silent too."""
    if not snapshot.is_silent(pair.node) or snapshot.is_recovering:
        return
    if pair.record:
        yield InstanceRetired(pair.record.id, what_is_wrong(pair.record), Fault.BROKEN)
    elif pair.resource and not snapshot.is_listed_everywhere(pair.resource):
        return
    # Nothing proves that the job's old copy has stopped, so its requeue hold is not lifted.
    yield from set_down(snapshot, pair.node, reasons.NODE_WITHOUT_INSTANCE())


def terminate_and_power_down(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    """The node is DOWN already, and not by an admin's hand."""
    node = pair.node
    cause = from_slurm(node.reason) if node.reason else reasons.DOWN_WITHOUT_REASON()
    if pair.record and not pair.record.is_retired:
        yield InstanceRetired(pair.record.id, reasons.NODE_DOWN(node=node.name, cause=cause), Fault.BROKEN)
    yield from set_down(snapshot, node, cause)


def unblock_power_down(snapshot: Snapshot, pair: NodeWithInstance) -> Iterator[Decision]:
    """Slurm powers a node down only once its epilog has answered and its suspended jobs have ended."""
    if "COMPLETING" in pair.node.state or snapshot.jobs_on(pair.node):
        yield from requeue_and_set_down(snapshot, pair)
    elif pair.instance_state is not InstanceState.RETIRED:
        yield from serving.terminate(snapshot, pair)
