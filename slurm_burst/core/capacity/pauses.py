"""The pauses that admins order: of all launches, of a queue's, or of those in a cloud."""

from slurm_burst.core import reasons
from slurm_burst.core.capacity.record import Capacity, PauseScope
from slurm_burst.core.events import PauseOrdered
from slurm_burst.core.reason import Reason
from slurm_burst.core.update import Update


def set_pause(update: Update, event: PauseOrdered) -> None:
    capacity, scope, note = update.state.capacity, event.scope, event.note or "by an admin"
    if not scope:
        capacity.paused = note if event.paused else ""
    elif event.paused:
        capacity.paused_for[scope] = note
    elif not capacity.paused_for.pop(scope, None):
        return
    code = reasons.PAUSE_ORDERED if event.paused else reasons.UNPAUSE_ORDERED
    update.log("control", code(note=f"for {scope} {note}" if scope else event.note))


def pause_of(capacity: Capacity, scope: PauseScope) -> Reason | None:
    note = capacity.paused_for.get(scope)
    return reasons.PAUSED_FOR(scope=str(scope), note=note) if note else None
