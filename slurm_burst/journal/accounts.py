"""What each Slurm account has spent."""

import sqlite3
from collections import defaultdict

from slurm_burst.journal.costs import Period


def spend_by_account(db: sqlite3.Connection, start: float, end: float) -> dict[str, float]:
    """The cost of each account's own jobs in that period, with the boot and idle time that they caused."""
    spent: dict[str, float] = defaultdict(float)
    for (account, part), amount in Period(db, start, end).by("account").items():
        if part == "jobs":
            spent[account] += amount.cost
    return dict(spent)
