"""This daemon's time in charge of a cluster: what it takes over, and what it leaves for the next one."""

from dataclasses import replace

from slurm_burst.backends.types import Mark
from slurm_burst.daemon.context import Context
from slurm_burst.errors import BurstError
from slurm_burst.journal.shared import Shared
from slurm_burst.plan.budget import month_of

_CHECKPOINT_INTERVAL = 60
_BEHIND = "-behind"


class Tenure:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.ports.shared()
        context.mark = Mark(context.config.cluster, self._store.owner())
        self._saved = shared = self._store.load()
        memory = context.memory
        memory.paused, memory.spent = shared.paused, dict(shared.spent)
        for location in shared.locations:
            memory.locations.setdefault(location, context.now)
        memory.listed.clear()
        self._through = shared.spent_through
        self._charged: set[str] | None = None  # instances that are paid for up to `_through`
        self._inherited_through = shared.spent_through
        self._urgent = False
        if shared.journal not in ("", context.ports.journal.id):
            memory.blind_until = context.now + context.config.sync.orphan_grace
            memory.uncounted = set(memory.locations)
            if shared.journal != context.ports.journal.id + _BEHIND:
                self._distrust_journal()

    def overtaken(self) -> bool:
        """Whether another daemon was in charge while this one could not reach Slurm."""
        return self._store.load().journal not in ("", self._saved.journal)

    def _distrust_journal(self) -> None:
        """Another daemon has acted since this journal was written. Slurm and the clouds know better."""
        context, memory = self._context, self._context.memory
        memory.requeues.clear()
        memory.vacated.clear()
        for token, launch in memory.launches.items():
            # Its instances may have been bound since, and one that is bound is never terminated for this.
            memory.launches[token] = replace(launch, abandoned_at=context.now)
        for id, tracked in memory.instances.items():
            memory.instances[id] = replace(tracked, node="", retired="", unclaimed_since=0.0)
        context.tell("takeover", "the journal is new or behind; rebuilding from Slurm and the clouds")

    def accrue(self) -> None:
        """Adds what instances have cost since the last call to the month's spend."""
        memory, now = self._context.memory, self._context.now
        month_start = month_of(now)[0]
        if self._through < month_start:
            memory.spent = {}
        charged = set()
        for id, tracked in memory.instances.items():
            if tracked.price:
                paid = self._through if self._charged and id in self._charged else self._inherited_through
                seconds = (tracked.halted_at or now) - max(tracked.since, paid, month_start)
                if seconds > 0:
                    memory.spent[tracked.queue] = (
                        memory.spent.get(tracked.queue, 0) + tracked.price * seconds / 3600
                    )
                charged.add(id)
        self._urgent |= bool(self._charged and self._charged - charged)
        self._charged, self._through = charged, now

    def checkpoint(self, force: bool = False) -> None:
        context, memory, saved = self._context, self._context.memory, self._saved
        # Until the journal has caught up, a restart must not take it to know all.
        journal = context.ports.journal.id + (_BEHIND if memory.uncounted else "")
        locations = tuple(sorted(memory.locations))
        shared = Shared(journal, memory.paused, dict(memory.spent), self._through, locations)
        due = force or self._urgent or self._through - saved.spent_through > _CHECKPOINT_INTERVAL
        if replace(shared, spent=saved.spent, spent_through=saved.spent_through) != saved or (
            due and shared.spent != saved.spent
        ):
            try:
                self._store.save(shared)
                self._saved, self._urgent = shared, False
                context.problem("StateSaveLocation", "")
            except BurstError as error:
                context.problem("StateSaveLocation", str(error))
