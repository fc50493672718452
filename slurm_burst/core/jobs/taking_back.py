"""Takes a job off nodes that Slurm has just given it and that it must not have."""

from collections.abc import Iterator
from dataclasses import replace

from slurm_burst.core import reasons
from slurm_burst.core.decisions import Decision
from slurm_burst.core.effects import CancelJob, RequeueJob, StartJobAfter
from slurm_burst.core.events import JobRestricted
from slurm_burst.core.instances.pairing import InstanceState
from slurm_burst.core.jobs.record import KILL_IN_FLIGHT, Restriction
from slurm_burst.core.jobs.requeueing import comment, note_requeue
from slurm_burst.core.nodes.set_down import set_down
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.reason import Reason
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.slurm.types import Job


class TakenBack:
    """The jobs that one pass takes back."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.ids: set[int] = set()

    def add(
        self,
        job: Job,
        reason: Reason,
        restriction: Restriction | None = None,
        resources: tuple[str, ...] = (),
        retry_at: float = 0.0,
    ) -> Iterator[Decision]:
        """Requeues the job, or ends it if it cannot run again. No instance is launched for it alone."""
        snapshot = self._snapshot
        self.ids.add(job.id)
        unneeded = [
            pair.node
            for pair in (snapshot.pairs[name] for name in job.nodes if name in snapshot.pairs)
            if pair.node_state is NodeState.POWERING_UP
            and pair.instance_state is InstanceState.NONE
            and all(other.id in self.ids for other in snapshot.jobs_on(pair.node))
        ]
        for node in unneeded:
            yield from set_down(snapshot, node, reason)
        if not job.batch or not (job.requeue or job.state == "CONFIGURING"):
            yield from comment(snapshot, job, reason)
            yield CancelJob(job, reason)
            return
        if restriction:
            yield JobRestricted(job.id, replace(restriction, since=snapshot.now, may_be_edited=True))
        yield from note_requeue(snapshot, job, reason, resources=resources, retry_at=retry_at)
        if not unneeded:
            yield RequeueJob(job, reason)
            if job.state == "CONFIGURING":
                # Slurm sets no hold of its own if all the job's nodes are booting.
                yield StartJobAfter(job, KILL_IN_FLIGHT, reasons.KILL_MAY_BE_LATE())
