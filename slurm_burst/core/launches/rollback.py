"""Rolls launches back, so that a multi-node job gets all its new nodes in one zone, or keeps none billing.

An instance that was never bound cannot register, so ending it harms no node and no job.
"""

from collections.abc import Iterator

from slurm_burst.backends.types import Instance
from slurm_burst.core import reasons
from slurm_burst.core.decisions import Decision
from slurm_burst.core.demand.from_slurm import Demand
from slurm_burst.core.events import InstanceRetired
from slurm_burst.core.instances import tracking
from slurm_burst.core.instances.pairing import InstanceState
from slurm_burst.core.launches.record import Launch
from slurm_burst.core.reason import Reason
from slurm_burst.core.update import Update


def roll_back_if_partial(update: Update, launch: Launch, made: list[Instance]) -> list[Instance]:
    """Returns the instances to keep. If the cloud filled an all-or-nothing launch in part, they all go."""
    is_whole = len(made) >= len(launch.nodes) and len({instance.zone for instance in made}) == 1
    if is_whole or not launch.together:
        return made
    for instance in made:
        tracking.change_record(update, InstanceRetired(instance.id, reasons.PARTIAL_LAUNCH()))
    return []


def roll_back_earlier_launches(demand: Demand, cause: Reason) -> Iterator[Decision]:
    """Retires the unbound instances of a job whose other nodes cannot be launched beside them.

    No node has heard of them, so the whole job can start over in another zone or source.
    """
    job = demand.multi_node_job
    for peer in demand.peers:
        # Another job's instances would only be launched again, and in the same place.
        if (
            job
            and peer.record
            and peer.instance_state is InstanceState.NEW
            and peer.record.multi_node_job == job.id
        ):
            yield InstanceRetired(peer.record.id, reasons.REST_OF_JOB_REFUSED(cause=cause))
