"""What each Slurm account has spent, with the boot and idle time that it caused."""

import math
import sqlite3
from collections import defaultdict

from slurm_burst.journal import books
from slurm_burst.journal.costs import Period
from slurm_burst.journal.split import DAY


def spend_by_account(db: sqlite3.Connection, start: float, end: float) -> dict[str, float]:
    """The cost of each account's own jobs in that period, with the boot and idle time that they caused.

    Whole days count also after their jobs have been pruned. `end` must not lie in the future.
    """
    stored_until = books.accounts_until(db)
    first, last = math.ceil(start / DAY) * DAY, stored_until if end >= stored_until else end // DAY * DAY
    query = "SELECT account, sum(cost) FROM account_days WHERE day >= ? AND day < ? GROUP BY account"
    spent: dict[str, float] = defaultdict(float, db.execute(query, (first, last)))
    for since, until in [(start, first), (last, end)] if first < last else [(start, end)]:
        for ((account,), _), amount in Period(db, since, until, apportion=True).by("account").items():
            if account is not None:
                spent[account] += amount.cost
    return dict(spent)
