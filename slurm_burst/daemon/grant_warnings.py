"""Warns once when an account has spent each set part of its grant.

Past warnings are kept in StateSaveLocation, so that neither a restart nor a takeover repeats one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from slurm_burst.core import reasons
from slurm_burst.core.money.grants import Balance
from slurm_burst.core.reason import Reason
from slurm_burst.core.update import LogEntry
from slurm_burst.daemon import warning_program
from slurm_burst.daemon.balance_writer import Balances, row_of
from slurm_burst.daemon.context import Context
from slurm_burst.files import write_atomically

FILE_NAME = "grant-warnings.json"
SUBJECT = "grant warnings"
_FIRST_RETRY, _LONGEST_RETRY = 60, 86400
# A program that stays broken must not make the file grow for ever. The events have every warning.
_MOST_UNSENT = 1000


@dataclass
class _Period:
    """An account's warnings in its latest period."""

    start: float
    limits: dict[float, float] = field(default_factory=dict)  # by percent, the limit when it was warned


@dataclass
class _Record:
    """grant-warnings.json. A field may be added if it has a default."""

    given: dict[str, _Period] = field(default_factory=dict)  # by account
    unsent: list[dict[str, str]] = field(default_factory=list)  # the program's variables, for each warning


_CODEC = TypeAdapter(_Record)


def reached(balance: Balance, percents: tuple[float, ...]) -> list[float]:
    """Those of the thresholds that the account's spend has reached."""
    return sorted({p for p in percents if balance.spent > 0 and balance.spent >= balance.limit * p / 100})


class GrantWarner:
    """Logs the warnings, and runs the site's program for each, one at a time and in the background."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._record: _Record | None = None
        self._path = Path()
        self._is_saved = True
        self.is_sending = False
        self._retry_at, self._retry_after = -math.inf, _FIRST_RETRY

    def note(self, balances: Balances) -> None:
        if not balances.each and not self._record:
            return
        self._path = balances.shared_directory / FILE_NAME
        if not self._record:
            self._record = self._load()
        if not self._record:
            return
        warnings = list(self._add_due(self._record, balances))
        self._is_saved &= not warnings
        self._save()
        for reason in warnings:
            self._context.log(LogEntry("grant", reason, "warning"))
        self._send_next()

    def forget(self) -> None:
        """Call when this daemon is not in charge, since the other one may then give warnings."""
        self._record, self._is_saved = None, True

    def retry_now(self) -> None:
        self._retry_at, self._retry_after = -math.inf, _FIRST_RETRY

    def _add_due(self, record: _Record, balances: Balances) -> Iterator[Reason]:
        config = balances.config
        for balance in balances.each:
            for percent in reached(balance, config.grant_warnings.at_percent):
                period = record.given.get(balance.account)
                if not period or period.start != balance.start:
                    period = record.given[balance.account] = _Period(balance.start)
                if balance.limit <= period.limits.get(percent, -1):
                    continue
                period.limits[percent] = balance.limit
                reason = reasons.GRANT_RUNNING_OUT(
                    account=balance.account, percent=f"{percent:g}", limit=balance.limit
                )
                if config.grant_warnings.program:
                    facts = {
                        "cluster": config.cluster,
                        "currency": config.currency,
                        "percent": f"{percent:g}",
                    }
                    facts |= {"message": reason.message(), **row_of(balance)}
                    record.unsent = [*record.unsent, warning_program.variables(facts)][-_MOST_UNSENT:]
                yield reason

    def _send_next(self) -> None:
        context, record = self._context, self._record
        program = context.config.grant_warnings.program
        if not record or not record.unsent or self.is_sending:
            return
        if not program:
            record.unsent, self._is_saved = [], False
        elif context.ports.steady_clock() >= self._retry_at:
            warning = record.unsent[0]
            try:
                context.ports.runner.submit(
                    partial(warning_program.run, program, warning), partial(self._sent, warning)
                )
                self.is_sending = True
            except RuntimeError:  # the host is out of threads
                self._sent(warning, warning_program.Failure("could not be started", ""))

    def _sent(self, warning: dict[str, str], failure: warning_program.Failure | None) -> None:
        context, record = self._context, self._record
        self.is_sending = False
        if record and warning in record.unsent:
            record.unsent.remove(warning)
            # One that fails goes last, so that it holds up no other.
            record.unsent += [warning] * bool(failure)
            self._is_saved = False
            self._save()
        if failure:
            self._retry_at = context.ports.steady_clock() + self._retry_after
            self._retry_after = min(2 * self._retry_after, _LONGEST_RETRY)
        elif record and not record.unsent:
            self._retry_after = _FIRST_RETRY
        context.problems.report(
            SUBJECT, reasons.WARNING_NOT_SENT(**failure._asdict()) if failure else None, "program"
        )
        self._send_next()

    def _load(self) -> _Record | None:
        """None if it cannot be read just now. A damaged file counts as empty, so warnings come again."""
        try:
            record = _CODEC.validate_json(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            record = _Record()
        except OSError as error:
            self._report_file(error)
            return None
        self._report_file(None)
        return record

    def _save(self) -> None:
        if self._record and not self._is_saved:
            try:
                write_atomically(self._path, _CODEC.dump_json(self._record), 0o600, durable=True)
                self._is_saved = True
                self._report_file(None)
            except OSError as error:
                self._report_file(error)

    def _report_file(self, error: OSError | None) -> None:
        problem = reasons.SHARED_STATE_ERROR(error=f"cannot use {self._path}: {error}") if error else None
        self._context.problems.report(SUBJECT, problem, "file")
