"""Which grants pay for an account's jobs, and how much of each is left."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timezone

from slurm_burst.config.model import Config, Grant
from slurm_burst.core.money.ledger import month_of

EACH_OTHER = "*"
_DAY = 86400


@dataclass(frozen=True, slots=True)
class Balance:
    """How one account's grant stands. The amounts include its sub-accounts."""

    account: str
    limit: float
    is_monthly: bool
    start: float  # of the period that the limit is for
    end: float
    spent: float  # with the admins' corrections
    committed: float


def grants_for(config: Config, parents: Mapping[str, str], account: str) -> dict[str, Grant]:
    """The grants that this account's jobs must all fit, by the account that holds each. Empty if none."""
    account = account.lower()
    grants, found, seen, name = config.accounts or {}, {}, set(), account
    while name and name not in seen:
        seen.add(name)
        if name in grants and name != EACH_OTHER:
            found[name] = grants[name]
        name = parents.get(name, "")
    if not found and EACH_OTHER in grants:
        found[account] = grants[EACH_OTHER]
    return found


def grant_of(config: Config, holder: str) -> Grant:
    """The grant of an account that `grants_for` has named."""
    grants = config.accounts or {}
    return grants.get(holder) or grants[EACH_OTHER]


def dates_of(grant: Grant) -> tuple[float, float]:
    """The start of its first day and the end of its last."""
    start = _midnight(grant.first_day) if grant.first_day else 0.0
    return start, _midnight(grant.last_day) + _DAY if grant.last_day else math.inf


def balance_of(holder: str, grant: Grant, now: float) -> Balance:
    """The grant with nothing spent or committed."""
    limit = grant.per_month if grant.total is None else grant.total
    return Balance(
        holder, limit or 0.0, grant.total is None, *period_of(grant, now), spent=0.0, committed=0.0
    )


def period_of(grant: Grant, now: float) -> tuple[float, float]:
    """The start and the end of the time whose spend counts against the limit.

    Outside its dates, a monthly grant has its first or its last month.
    """
    start, end = dates_of(grant)
    if grant.per_month is None:
        return start, end
    month_start, month_end = month_of(min(max(now, start), end - 1))
    return max(start, month_start), min(end, month_end)


def _midnight(day: date) -> float:
    return datetime.combine(day, time(), timezone.utc).timestamp()
