"""Keeps the ledger alike in memory, in the journal and in StateSaveLocation.

The budget and `status` read the first, and `cost` the second. The third brings both up to date on the other
controller of a pair, or after the journal is lost.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from slurm_burst.core.money.ledger import Ledger, kept_since, month_of
from slurm_burst.daemon.clock import SMALLEST_STEP, shift_timers, shifted
from slurm_burst.daemon.context import Context
from slurm_burst.journal import books, lifetimes
from slurm_burst.journal.lifetimes import InstanceRow, row_of
from slurm_burst.journal.migrations import JournalError
from slurm_burst.journal.shared import Shared, SharedStore
from slurm_burst.plan.memory import Tracked

# A clock that is further behind the ledger than this is the one that is wrong, as before its first NTP reply.
_LARGEST_CORRECTION = 86400


class LedgerKeeper:
    """Fills the ledger when a daemon takes charge, and then follows its instances."""

    def __init__(self, context: Context, store: SharedStore, shared: Shared) -> None:
        self._context, self._store = context, store
        self._unshared: dict[str, InstanceRow] = {}
        self._recorded: dict[str, Tracked] = {}
        self._month = month_of(context.now)
        memory, journal = context.memory, context.ports.journal
        acted_last = shared.journal == journal.id
        rows = self._merge(acted_last)
        memory.ledger = Ledger(shared.carried)
        for id, row in rows.items():
            memory.ledger.record(id, row.lifetime)
        memory.last_seen = {}
        for id, row in rows.items():
            if id in memory.instances or not row.ended_at:
                # Only the journal that acted last is sure to have been right until the last save.
                seen_at = shared.last_seen.get(id, shared.saved_at if acted_last else 0.0)
                memory.last_seen[id] = row.ended_at or max(seen_at, row.launched_at)
        for id, tracked in memory.instances.items():
            if known := memory.ledger.get(id):
                end = rows[id].ended_at or (tracked.halted_at and tracked.billed_until)
                price = tracked.price if known.price is None else known.price
                memory.instances[id] = replace(
                    tracked, price=price, billed_from=known.start, billed_until=end
                )
        # A listing will find those that still run, and open their lifetimes again.
        unknown = memory.last_seen.keys() - memory.instances.keys()
        self._write(rows[id]._replace(ended_at=memory.last_seen[id]) for id in sorted(unknown))
        latest = max([shared.saved_at, *(row.ended_at or row.launched_at for row in rows.values())])
        if latest - context.now >= SMALLEST_STEP:  # the clock was set back while no daemon watched it
            shift_timers(memory, context.now - latest, after=context.now)
            if latest - context.now < _LARGEST_CORRECTION:
                self.set_back(latest - context.now, after=context.now, rows=rows)

    def update(self) -> None:
        """Brings the ledger in memory up to date with the instances."""
        memory = self._context.memory
        if memory.forgotten:
            self._write([row_of(tracked) for tracked in memory.forgotten])
            memory.forgotten.clear()
        for id, tracked in memory.instances.items():
            if (old := self._recorded.get(id)) is not tracked:
                row = row_of(tracked)
                # Without its registration, the other controller would count it as a failed boot.
                just_registered = old and not old.registered_at and tracked.registered_at
                if just_registered or row.lifetime != memory.ledger.get(id):
                    memory.ledger.record(id, row.lifetime)
                    self._unshared[id] = row
        self._recorded = dict(memory.instances)

    def share(self) -> None:
        """Writes what has changed to StateSaveLocation. After a SharedError it is tried again next time."""
        context = self._context
        if self._journals_made != context.ports.journal.times_made:
            self._merge(acted_last=False)
        if self._month != month_of(context.now):
            # Old months' files are deleted, and an instance may outlive them.
            self._month = month_of(context.now)
            self._unshared |= {id: row_of(tracked) for id, tracked in context.memory.instances.items()}
        if self._unshared:
            self._store.add_lifetimes(list(self._unshared.values()), context.now)
            self._unshared.clear()

    def set_back(self, seconds: float, after: float, rows: dict[str, InstanceRow] | None = None) -> None:
        """Corrects the times later than `after`, which a clock that was ahead by so much has given."""
        context, memory = self._context, self._context.memory

        def corrected(moment: float) -> float:
            return min(shifted(moment, -seconds, after), context.now)

        memory.last_seen = {id: corrected(at) for id, at in memory.last_seen.items()}
        for id, tracked in memory.instances.items():
            start, end = corrected(tracked.billed_from), corrected(tracked.billed_until)
            memory.instances[id] = replace(tracked, billed_from=start, billed_until=end)
        self._write(
            row._replace(launched_at=corrected(row.launched_at), ended_at=corrected(row.ended_at))
            for id, row in ((rows or self._saved_rows()) | self._unshared).items()
            if id not in memory.instances and row.ended_at and row.ended_at > after
        )
        context.ports.journal.write(partial(books.reopen, moment=min(after, context.now) - seconds))

    def _merge(self, acted_last: bool) -> dict[str, InstanceRow]:
        """The rows of both copies, each of which gets what it lacks."""
        journal, since = self._context.ports.journal, kept_since(self._context.now)
        shared = {id: row for id, row in self._store.lifetimes().items() if (row.ended_at or since) >= since}
        own = self._saved_rows()
        # Rows are shared before they are saved, so the journal is ahead only if sharing failed.
        rows = own | shared | {id: row for id, row in own.items() if acted_last and row.ended_at}
        if news := [row for id, row in rows.items() if id not in own or own[id].lifetime != row.lifetime]:
            journal.write_lifetimes(news)
            journal.write(partial(books.reopen, moment=min(row.launched_at for row in news)))
        for id, row in rows.items():
            if id not in shared or shared[id].lifetime != row.lifetime:
                self._unshared.setdefault(id, row)
        self._journals_made = journal.times_made
        return rows

    def _saved_rows(self) -> dict[str, InstanceRow]:
        with suppress(JournalError):  # its next save reports that
            return self._context.ports.journal.query(
                partial(lifetimes.read, since=kept_since(self._context.now))
            )
        return {}

    def _write(self, rows: Iterable[InstanceRow]) -> None:
        """Records the rows of instances that are not in memory."""
        if rows := list(rows):
            self._context.ports.journal.write_lifetimes(rows)
        for row in rows:
            self._context.memory.ledger.record(row.id, row.lifetime)
            self._unshared[row.id] = row
