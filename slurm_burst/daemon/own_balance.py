"""The part of the balances that one ordinary user may see."""

import math
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from slurm_burst.core.money.grants import balance_of, grants_for
from slurm_burst.daemon.balance_writer import Balances
from slurm_burst.errors import BurstError
from slurm_burst.journal import reader
from slurm_burst.reports.balance import with_corrections
from slurm_burst.reports.privacy import Viewer
from slurm_burst.reports.slurm import find_slurm
from slurm_burst.slurm.types import SlurmError

# However often a user asks, slurmctld is asked about them only so often.
_MEMBERSHIP_MAX_AGE = 5
_PATIENCE = 20


class Membership(NamedTuple):
    """A user's own accounts, and the parent of every account."""

    accounts: frozenset[str]
    parents: Mapping[str, str]


class Memberships:
    """Asks Slurm for users' accounts, one user at a time."""

    def __init__(self, config_path: str, state_dir: Path) -> None:
        self._config_path, self._state_dir = config_path, state_dir
        self._recent: dict[str, tuple[float, Membership]] = {}
        self._turn = threading.Lock()

    def of(self, user: str) -> Membership:
        if not self._turn.acquire(timeout=_PATIENCE):
            raise BurstError("slurmctld is slow to tell which accounts are yours; try again")
        try:
            at, found = self._recent.get(user, (-math.inf, None))
            if not found or time.monotonic() - at > _MEMBERSHIP_MAX_AGE:
                found = self._ask(user)
                now = time.monotonic()
                fresh = {k: v for k, v in self._recent.items() if now - v[0] <= _MEMBERSHIP_MAX_AGE}
                self._recent = fresh | {user: (now, found)}
            return found
        finally:
            self._turn.release()

    def _ask(self, user: str) -> Membership:
        # Not the daemon's own client, whose every command tells systemd that the passes go on.
        slurm = find_slurm(self._config_path)
        try:
            if parents := slurm.account_parents():
                return Membership(frozenset(slurm.accounts_of(user)), parents)
            accounts = slurm.accounts_of_jobs(user)
        except SlurmError as error:
            raise BurstError("slurmctld did not tell which accounts are yours; try again") from error
        # Without accounting, only a user's jobs show which accounts they use.
        with reader.reading(self._state_dir) as db:
            rows = db.execute("SELECT DISTINCT account FROM runs WHERE user = ?", (user,))
            return Membership(frozenset(accounts.union(account for (account,) in rows)) - {""}, {})


def own_balances(balances: Balances, membership: Membership, viewer: Viewer) -> dict[str, Any]:
    """The grants that pay for the user's accounts, and the corrections to those accounts."""
    known, shown, without_grant = {each.account: each for each in balances.each}, {}, []
    for account in sorted(membership.accounts):
        grants = grants_for(balances.config, membership.parents, account)
        without_grant += [account] * (not grants and balances.config.accounts is not None)
        for holder, grant in grants.items():
            # An account under "*" has no balance until it has spent something.
            shown[holder] = known.get(holder) or balance_of(holder, grant, balances.at)
    document = balances.document(shown.values()) | {"accounts_without_grant": without_grant}
    document = with_corrections(document, balances.shared_directory, membership.accounts.__contains__)
    if not viewer.sees("usage"):
        # A grant further up the tree holds the spend of accounts that are not this user's.
        for row in document["grants"]:
            if row["account"] not in membership.accounts:
                row |= dict.fromkeys(("spent", "committed", "left"))
    if not (viewer.sees("usage") and viewer.sees("jobs")):
        for correction in document["corrections"]:
            correction["note"] = None  # it may tell of another user's job
    return document
