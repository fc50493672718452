"""Adds up each grant's spend, from that of its accounts and from the admins' corrections."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise

from slurm_burst.config.model import Config
from slurm_burst.core.money.grants import EACH_OTHER, Balance, balance_of, grants_for, period_of
from slurm_burst.core.money.ledger import month_of
from slurm_burst.core.money.record import GrantSpend
from slurm_burst.journal.accounts import spend_by_account
from slurm_burst.journal.corrections import Correction
from slurm_burst.journal.split import DAY, HOUR


class GrantSums:
    """The sums for one set of grants and accounts. Only the first read covers the days before yesterday.

    Late news can change those too, as after a long outage, so one of these serves for an hour at most.
    """

    def __init__(self, config: Config, parents: Mapping[str, str], now: float) -> None:
        self._config, self._parents, self._made_at = config, parents, now
        self._blank: dict[str, Balance] = {}  # by the account that holds the grant
        self._covering: dict[str, list[Balance]] = {}  # by account
        self._edges: set[float] = set()  # where any grant's period begins or ends
        self._last: dict[str, Balance] = {}
        self._old: tuple[float, dict[str, float]] | None = None  # up to some midnight

    def is_for(self, config: Config, parents: Mapping[str, str], now: float) -> bool:
        is_fresh = now < self._made_at + HOUR and month_of(now) == month_of(self._made_at)
        return is_fresh and config is self._config and parents is self._parents

    def read(self, db: sqlite3.Connection, as_of: float, corrections: Iterable[Correction]) -> GrantSpend:
        if not self._old:
            for account in sorted({*(self._config.accounts or ()), *self._parents} - {EACH_OTHER}):
                self._grants_of(account)
            grants = (self._config.accounts or {}).values()
            self._edges = {edge for grant in grants for edge in period_of(grant, self._made_at)}
            midnight = as_of // DAY * DAY - DAY
            self._old = midnight, self._between(db, 0, midnight)
        midnight, old = self._old
        spent = self._between(db, midnight, as_of)
        for correction in corrections:
            self._add(spent, correction.account, correction.at, correction.amount)
        balances = self._blank | self._last
        for holder, last in balances.items():
            # Few change from one read to the next, and this thread competes with the passes.
            if (amount := old.get(holder, 0.0) + spent.get(holder, 0.0)) != last.spent:
                balances[holder] = replace(last, spent=amount)
        self._last = balances
        return GrantSpend(as_of, month_of(self._made_at), balances)

    def _between(self, db: sqlite3.Connection, start: float, end: float) -> defaultdict[str, float]:
        """By grant. The time is cut at the edges, so that each part of it is read only once."""
        spent: defaultdict[str, float] = defaultdict(float)
        edges = {min(max(start, edge), end) for edge in self._edges}
        for since, until in pairwise(sorted(edges)):
            for account, amount in spend_by_account(db, since, until).items():
                self._add(spent, account, since, amount)
        return spent

    def _add(self, spent: defaultdict[str, float], account: str, at: float, amount: float) -> None:
        for grant in self._grants_of(account):
            if grant.start <= at < grant.end:
                spent[grant.account] += amount

    def _grants_of(self, account: str) -> list[Balance]:
        if account not in self._covering:
            self._covering[account] = [
                self._blank.setdefault(holder, balance_of(holder, grant, self._made_at))
                for holder, grant in grants_for(self._config, self._parents, account).items()
            ]
        return self._covering[account]
