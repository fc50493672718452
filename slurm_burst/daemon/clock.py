"""The daemon's time, and what it does when the host's clock is stepped."""

import math
from collections.abc import Callable
from dataclasses import replace

from slurm_burst.plan.memory import Memory

# A smaller difference is drift, and is followed in silence.
SMALLEST_STEP = 2

# By attribute of Memory, the fields of its records that hold a moment. Those for billing are not here: a
# step forward may be time that really passed, as on a paused virtual machine.
_MOMENTS_IN_RECORDS = {
    "instances": (
        *("since", "bound_at", "registered_at", "reached_at", "unclaimed_since", "retired_at", "keep_until"),
        *("missing_since", "down_at", "halted_at"),
    ),
    "launches": ("needed_until", "started_at", "retry_at", "abandoned_at"),
    "backoffs": ("since", "until"),
    "breakers": ("good_since", "tripped_at", "until"),
    "requeues": ("since", "retry_at", "moving_until", "held_until"),
    "losses": ("retry_at",),
    "buckets": ("at", "throttled_at", "pause_until"),
    "terminations": ("asked_at",),
    "failed_probes": ("last_at",),
    "port_problems": ("until",),
}
_MAPS_OF_MOMENTS = ("shielded", "locations", "buried", "groups", "suspended", "silent", "needed_until")


class Clock:
    """The host's time. It steps only in `catch_up`, so nothing sees a step before the timers have moved."""

    def __init__(self, wall: Callable[[], float], steady: Callable[[], float]) -> None:
        self._wall, self._steady = wall, steady
        self._offset = wall() - steady()

    @property
    def now(self) -> float:
        return self._steady() + self._offset

    def catch_up(self) -> float:
        """Follows the host's clock. Returns the seconds by which that was stepped, or 0."""
        old, self._offset = self._offset, self._wall() - self._steady()
        return self._offset - old if abs(self._offset - old) >= SMALLEST_STEP else 0.0


def shifted(moment: float, seconds: float, after: float = 0.0) -> float:
    """The moment, moved if it is later than `after`. A 0 stands for "never", and so stays."""
    return moment + seconds if after < moment < math.inf else moment


def shift_timers(memory: Memory, seconds: float, after: float = 0.0) -> None:
    """Moves the moments that waits are measured from, so that a step neither ends nor prolongs a wait."""
    for kind, names in _MOMENTS_IN_RECORDS.items():
        records = getattr(memory, kind)
        for key, record in records.items():
            records[key] = replace(record, **{n: shifted(getattr(record, n), seconds, after) for n in names})
    for kind in _MAPS_OF_MOMENTS:
        moments = getattr(memory, kind)
        moments.update({key: shifted(moment, seconds, after) for key, moment in moments.items()})
    memory.slurm_since = shifted(memory.slurm_since, seconds, after)
    memory.blind_until = shifted(memory.blind_until, seconds, after)
