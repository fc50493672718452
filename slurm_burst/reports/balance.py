"""The balances of grants: where a command gets them, and how it shows them.

They are one JSON document, which is also what `balance --json` prints. Admins read it from the daemon's file,
so they have it while the daemon is down. Ordinary users get their part of it through the socket.
"""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from slurm_burst.errors import BurstError
from slurm_burst.journal import corrections
from slurm_burst.reports.daemon_client import ask_for_report
from slurm_burst.reports.privacy import is_admin
from slurm_burst.reports.table import table
from slurm_burst.text import clock_time, counted, printable, span, utc_day

BALANCES_NAME = "balances.json"
NOT_KNOWN = (
    "the daemon on this host has no balances yet, or the other controller is in charge; "
    "`slurm-burst status` tells which"
)
_PATIENCE, _PATIENCE_OF_STATUS = 30, 2
_LATEST_CORRECTIONS = 20
# The daemon writes the file at least once a minute.
_OLD = 180


def read_balances(state_dir: Path) -> dict[str, Any]:
    """The balances and corrections that whoever runs the command may see."""
    if not is_admin(state_dir):
        return ask_for_report(state_dir, "balance", _PATIENCE)
    document = _read_published(state_dir)
    return with_corrections(document, Path(document.pop("shared_directory")))


def visible_grants(state_dir: Path) -> list[dict[str, Any]]:
    """The grants alone, or none if they cannot be had at once. `status` must work when little else does."""
    try:
        if is_admin(state_dir):
            return list(_read_published(state_dir)["grants"])
        return list(ask_for_report(state_dir, "balance", _PATIENCE_OF_STATUS)["grants"])
    except BurstError:
        return []


def _read_published(state_dir: Path) -> dict[str, Any]:
    """The daemon's file, which has no corrections but names the directory that has them."""
    try:
        return dict(json.loads((state_dir / BALANCES_NAME).read_bytes()))
    except (FileNotFoundError, ValueError) as error:
        raise BurstError(NOT_KNOWN) from error
    except OSError as error:
        raise BurstError(f"cannot read the balances: {error}") from error


def with_corrections(
    document: dict[str, Any], directory: Path, is_shown: Callable[[str], bool] = lambda account: True
) -> dict[str, Any]:
    try:
        found, damaged = corrections.read_with_damage(directory)
    except OSError as error:
        return document | {"corrections": [], "problems": [f"cannot read the corrections: {error}"]}
    path = directory / corrections.FILE_NAME
    return document | {
        "corrections": [each._asdict() for each in found if is_shown(each.account)],
        "problems": [f"line {line} of {path} is torn or damaged, and does not count" for line in damaged[:5]],
    }


def render(document: dict[str, Any]) -> str:
    age = time.time() - document["as_of"]
    when = clock_time(document["as_of"]) + (f", which was {span(age)} ago" if age > _OLD else "")
    if document["grants"]:
        lines = [f"In {document['currency']}, as of {when}. Compute-only estimates.", ""]
        lines += grants_table(document["grants"])
    elif not document["has_grants"]:
        lines = ["No account has a limit of its own, since the config has no `accounts`."]
    else:
        lines = ["There is no grant to show."]
    if without := document.get("accounts_without_grant"):
        lines += ["", f"Without a grant, and so unable to use the cloud: {printable(', '.join(without))}"]
    lines += _corrections(document["corrections"])
    lines += (f"\nNote: {printable(problem)}." for problem in document["problems"])
    return "\n".join(lines)


def grants_table(grants: list[dict[str, Any]]) -> list[str]:
    rows = [
        [
            printable(grant["account"], 64),
            "monthly" if grant["monthly"] else "total",
            grant["from"] or "-",
            grant["until"] or "-",
            *(_amount(grant[key]) for key in ("limit", "spent", "committed", "left")),
        ]
        for grant in grants
    ]
    header = ["ACCOUNT", "GRANT", "FROM", "UNTIL", "LIMIT", "SPENT", "COMMITTED", "LEFT"]
    return table(header, rows, range(4, 8))


def _amount(value: float | None) -> str:
    return "(private)" if value is None else f"{round(value, 2) + 0:,.2f}"


def _corrections(found: list[dict[str, Any]]) -> Iterator[str]:
    rows = [
        [
            utc_day(each["at"]),
            printable(each["account"], 64),
            f"{each['amount']:+,.2f}",
            printable(each["made_by"], 32),
            "(private)" if each["note"] is None else printable(each["note"]),
        ]
        for each in found[-_LATEST_CORRECTIONS:]
    ]
    if rows:
        yield "\nCorrections, each of which counts as spent on its day:"
        yield from table(["DAY", "ACCOUNT", "AMOUNT", "BY", "NOTE"], rows, (2,))
    if len(found) > len(rows):
        yield f"and {counted(len(found) - len(rows), 'earlier one')}; --json shows them"
