"""Reads Slurm's accounts and what each grant has spent, in the background, so that neither slows a pass."""

import math
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from slurm_burst.core import events, reasons
from slurm_burst.core.money.commitments import is_spend_unknown
from slurm_burst.core.money.ledger import month_of
from slurm_burst.core.money.record import GrantSpend
from slurm_burst.core.reason import Code
from slurm_burst.daemon.context import Context
from slurm_burst.daemon.passes import Pass
from slurm_burst.daemon.problems import internal_error
from slurm_burst.errors import BurstError
from slurm_burst.journal.grant_spend import GrantSums

T = TypeVar("T")

_ACCOUNTS, _SPEND = "reading Slurm's accounts", "reading the grants' spend"
_ACCOUNTS_INTERVAL = 60
# While a job waits for the answer.
_SHORTEST_INTERVAL = 1


class GrantReader:
    """The reads that grants need. At most one of each kind is out. Its intervals are by the steady clock."""

    def __init__(self, context: Context) -> None:
        self._context, self._clock = context, context.ports.steady_clock
        self._running: set[str] = set()
        self._ended_at = {_ACCOUNTS: -math.inf, _SPEND: -math.inf}
        self._wants_accounts = False
        self._sums: GrantSums | None = None  # a read that was begun for another is dropped
        # The time of the last read of the queue, and that of the last one whose jobs the journal has saved.
        self._queue_read_at = self._journal_as_of = 0.0

    @property
    def needs_queue(self) -> bool:
        """Whether the spend cannot be read until a pass has read the queue."""
        return self._context.config.accounts is not None and not self._queue_read_at

    def start_over(self) -> None:
        """Call when the journal may have missed jobs, or its times have changed."""
        self._sums, self._queue_read_at, self._journal_as_of = None, 0.0, 0.0

    def trust_journal(self) -> None:
        """For a command, which leaves it to the daemon to record the jobs."""
        self._queue_read_at = self._journal_as_of = self._context.now

    def note(self, done: Pass) -> None:
        """Call once the pass's jobs have been handed to the journal."""
        self._wants_accounts = done.plan.wants_accounts
        if done.snapshot.has_queue and not done.lacks_jobs and not is_spend_unknown(done.snapshot):
            self._queue_read_at = done.jobs_as_of

    def note_save(self) -> None:
        self._journal_as_of = self._queue_read_at

    def poll(self) -> float:
        """Starts the reads that are due, and returns when the next one is."""
        context, money = self._context, self._context.state.money
        if context.config.accounts is None:
            return math.inf
        is_urgent = self._wants_accounts or not money.parents_read_at
        left = self._start_if_due(
            _ACCOUNTS, _SHORTEST_INTERVAL if is_urgent else _ACCOUNTS_INTERVAL, self._read_accounts
        )
        if self._journal_as_of and (money.parents or money.parents_read_at):
            left = min(left, self._start_if_due(_SPEND, self._spend_interval(), self._read_spend))
        return context.now + left

    def _spend_interval(self) -> float:
        context, money = self._context, self._context.state.money
        if not (money.spend and money.spend_is_current and money.spend.month == month_of(context.now)):
            return _SHORTEST_INTERVAL if _SPEND in context.problems.current else 0
        # With no news in the journal, only a correction can have changed it.
        return context.config.sync.interval * (1 if self._journal_as_of > money.spend.as_of else 6)

    def _start_if_due(self, subject: str, interval: float, start: Callable[[], None]) -> float:
        """Returns the seconds until it is due."""
        left = self._ended_at[subject] + interval - self._clock()
        if subject not in self._running and left <= 0:
            start()
        return math.inf if subject in self._running else left if left > 0 else _SHORTEST_INTERVAL

    def _read_accounts(self) -> None:
        context, began_at = self._context, self._context.now

        def finish(parents: Mapping[str, str] | None) -> None:
            context.apply(events.AccountsRead(parents, min(began_at, context.now)))
            context.needs_pass |= self._wants_accounts and parents is not None

        self._submit(_ACCOUNTS, reasons.ACCOUNTS_UNREAD, context.ports.slurm.account_parents, finish)

    def _read_spend(self) -> None:
        context, ports, now = self._context, self._context.ports, self._context.now
        parents, as_of = context.state.money.parents, self._journal_as_of
        if not (self._sums and self._sums.is_for(context.config, parents, now)):
            self._sums = GrantSums(context.config, parents, now)
        sums = self._sums

        def work(settings: Mapping[str, str]) -> GrantSpend:
            corrections = ports.read_corrections(settings)
            with ports.read_journal() as db:
                return sums.read(db, as_of, corrections)

        def finish(spend: GrantSpend | None) -> None:
            if spend and sums is self._sums and sums.is_for(context.config, context.state.money.parents, now):
                context.apply(events.GrantSpendRead(spend))

        self._ended_at[_SPEND] = self._clock()
        with suppress(BurstError):  # the next pass reports that Slurm does not answer
            self._submit(_SPEND, reasons.GRANT_SPEND_UNREAD, partial(work, ports.slurm.settings()), finish)

    def _submit(
        self, subject: str, failure: Code, work: Callable[[], T], done: Callable[[T | None], None]
    ) -> None:
        context = self._context

        def guarded() -> T | Exception:
            try:
                return work()
            except Exception as error:
                return error

        def finish(result: T | Exception) -> None:
            self._running.discard(subject)
            self._ended_at[subject], problem = self._clock(), None
            if isinstance(result, BurstError | OSError | sqlite3.Error):
                problem = failure(error=str(result))
            elif isinstance(result, Exception):
                context.log_traceback(f"{subject} failed", result)
                problem = internal_error(result)
            context.problems.report(subject, problem)
            done(None if isinstance(result, Exception) else result)

        self._running.add(subject)
        try:
            context.ports.runner.submit(guarded, finish)
        except RuntimeError:  # the host is out of threads
            finish(guarded())
