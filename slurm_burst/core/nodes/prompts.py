"""Brings on Slurm's next power-save scan.

Slurm overlooks for 10 s a node that changes in the same second as its last scan. An update of any node ends
that wait.
"""

from collections.abc import Iterator

from slurm_burst.core.decisions import Decision
from slurm_burst.core.effects import PromptSlurm
from slurm_burst.core.events import NodesPaired
from slurm_burst.core.instances.pairing import InstanceState
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.core.update import Update

# A node that waits longer is held back by ResumeRate or SuspendRate.
_PROMPT_FOR = 4


def prompt_slurm(snapshot: Snapshot) -> Iterator[Decision]:
    if node := _waiting_to_power_up(snapshot) or _beside_one_waiting_to_power_down(snapshot):
        yield PromptSlurm(node)


def _waiting_to_power_up(snapshot: Snapshot) -> str:
    for pair in snapshot.powering_up:
        if pair.instance_state is InstanceState.NONE and "POWERED_DOWN" in pair.node.state:
            if any(1 <= snapshot.now - job.started_at < _PROMPT_FOR for job in snapshot.jobs_on(pair.node)):
                return pair.node.name
    return ""


def _beside_one_waiting_to_power_down(snapshot: Snapshot) -> str:
    """A node that is off, since the update would take the waiting node's address."""
    since = snapshot.state.nodes.power_down_pending_since
    is_overlooked = any(
        pair.node_state is NodeState.POWER_DOWN_PENDING
        and pair.instance_state is InstanceState.SERVING
        and snapshot.now - since.get(name, snapshot.now) < _PROMPT_FOR
        for name, pair in snapshot.pairs.items()
    )
    off = (p for p in snapshot.pairs.values() if p.node_state is NodeState.POWERED_DOWN and not p.record)
    return next((pair.node.name for pair in off), "") if is_overlooked else ""


def note_pending_power_downs(update: Update, event: NodesPaired) -> None:
    nodes = update.state.nodes
    nodes.power_down_pending_since = {
        name: nodes.power_down_pending_since.get(name, update.now)
        for name, pair in event.pairs.items()
        if pair.node_state is NodeState.POWER_DOWN_PENDING
    }
