"""Checks and records an admin's correction to an account's spend."""

import math
import os
import time
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager
from datetime import date, datetime, timezone
from pathlib import Path

from slurm_burst.config.load import load_config
from slurm_burst.config.model import Config
from slurm_burst.core.money.grants import grants_for, period_of
from slurm_burst.errors import BurstError
from slurm_burst.journal import corrections
from slurm_burst.journal.folder import shared_directory
from slurm_burst.reports.balance import visible_grants
from slurm_burst.reports.controls import Controls, admin_name
from slurm_burst.text import printable, utc_day

_LONGEST_NOTE = 500


def correct(config_path: str, account: str, amount: float, note: str, day: date | None) -> Iterator[str]:
    """Yields what to tell the admin, each line as soon as it is true."""
    if not math.isfinite(amount):
        raise BurstError("the amount must be a number")
    if not printable(note) or len(note) > _LONGEST_NOTE:
        raise BurstError(f"the note must have from 1 to {_LONGEST_NOTE} characters")
    controls, now = Controls(config_path), time.time()
    config, account = load_config(config_path), account.lower()  # as Slurm spells it
    at = datetime(day.year, day.month, day.day, tzinfo=timezone.utc).timestamp() if day else now
    if at > now:
        raise BurstError(f"{day} is in the future")
    parents = dict(controls.slurm.account_parents())
    _require_grant(config, parents, account, at)
    grants = grants_for(config, parents, account)
    overpaid = _spent_less_than(-amount, controls.state_dir, grants, utc_day(at))
    made = corrections.Correction(uuid.uuid4().hex, at, account, amount, printable(note), admin_name(), now)
    directory = shared_directory(controls.slurm.settings())
    try:
        with _acting_as(controls.state_dir.stat().st_uid):
            corrections.add(directory, made)
    except OSError as error:
        raise BurstError(
            f"cannot write to {directory}: {error}. See `slurm-burst balance` before you try again"
        ) from error
    what = f"{amount:+,.2f} {config.currency} for {printable(account)} on {utc_day(at)}"
    yield f"Recorded: {what}. The balance follows within about a minute."
    if overpaid:
        yield (
            f"Warning: that is more than {printable(overpaid)} has spent, so it may now spend beyond its "
            "limit. If you did not mean that, undo it with --charge."
        )
    try:
        controls.order("correct", correction=made)
    except BurstError as error:
        # An exit code other than 0 would invite a second, equal correction.
        yield f"Do not repeat it. The daemon has not counted it yet: {error}"


def _require_grant(config: Config, parents: dict[str, str], account: str, at: float) -> None:
    """A correction that no grant counts is a mistake, such as a misspelt account."""
    name = repr(printable(account, 64))
    if parents and account not in {*parents, *parents.values()}:
        raise BurstError(f"Slurm has no account {name}")
    grants = grants_for(config, parents, account)
    if not grants:
        raise BurstError(f"no grant in `accounts` pays for {name}")
    if not any(start <= at < end for start, end in (period_of(grant, at) for grant in grants.values())):
        raise BurstError(f"no grant of {name} includes {utc_day(at)}; give a --day within its dates")


def _spent_less_than(amount: float, state_dir: Path, grants: Container[str], day: str) -> str | None:
    """One of these grants that has spent less, if the day is in its current period."""
    for grant in visible_grants(state_dir):
        is_current = (grant["from"] or day) <= day <= (grant["until"] or day)
        if grant["account"] in grants and is_current and max(0, round(grant["spent"], 2)) < amount:
            return str(grant["account"])
    return None


@contextmanager
def _acting_as(uid: int) -> Iterator[None]:
    """The daemon could not read a file that root had made, and NFS may not let root make one."""
    own = os.geteuid()
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(own)
