"""Publishes the balances of grants, for `balance`, `status` and the metrics."""

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slurm_burst.config.model import Config
from slurm_burst.core.money.budget import Budget
from slurm_burst.core.money.grants import Balance
from slurm_burst.daemon.passes import Pass
from slurm_burst.files import write_atomically
from slurm_burst.reports.balance import BALANCES_NAME
from slurm_burst.text import utc_day

_HEARTBEAT = 60
# Commitments change with every pass, and thousands of grants take a while to write.
_REST_PER_GRANT = 0.001


@dataclass(frozen=True)
class Balances:
    """The balances as of one pass. Other threads may read it."""

    config: Config
    at: float
    each: Sequence[Balance]
    shared_directory: Path

    def document(self, shown: Iterable[Balance]) -> dict[str, Any]:
        return {
            "currency": self.config.currency,
            "as_of": self.at,
            "has_grants": self.config.accounts is not None,
            "grants": [row_of(each) for each in sorted(shown, key=lambda each: each.account)],
        }


def knows_spend(done: Pass) -> bool:
    """Whether the pass's balances are for this month and for the grants as they now are."""
    snapshot = done.snapshot
    return Budget(snapshot.now, snapshot.config, {}, snapshot.state.money).knows_grants


def row_of(balance: Balance) -> dict[str, Any]:
    """One grant, as `balance --json` shows it."""
    return {
        "account": balance.account,
        "monthly": balance.is_monthly,
        "from": utc_day(balance.start) if balance.start else None,
        "until": utc_day(balance.end - 1) if balance.end < math.inf else None,
        "limit": balance.limit,
        "spent": round(balance.spent, 6),
        "committed": round(balance.committed, 6),
        "left": round(balance.limit - balance.spent - balance.committed, 6),
    }


class BalanceWriter:
    """Writes balances.json, which only admins may read."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / BALANCES_NAME
        self.latest: Balances | None = None
        self._written: Balances | None = None

    def note(self, done: Pass, shared_directory: Path) -> Balances:
        self.latest = Balances(done.snapshot.config, done.snapshot.now, done.plan.balances, shared_directory)
        new, old = self.latest, self._written
        if old and old.config is new.config:
            interval = _HEARTBEAT if old.each == new.each else len(new.each) * _REST_PER_GRANT
            if abs(new.at - old.at) < interval:
                return new
        document = new.document(new.each) | {"shared_directory": str(shared_directory)}
        with suppress(OSError):  # `status` itself reports a full disk
            write_atomically(self._path, json.dumps(document).encode(), 0o600)
            self._written = new
        return new

    def withdraw(self) -> None:
        """Call on standby, when the other controller has the true balances."""
        self.latest = self._written = None
        with suppress(OSError):
            self._path.unlink()
