"""`cost` for an ordinary user, who may not read the journal and so asks the daemon.

The daemon runs this module as a process of its own for each such question. A report over a year of jobs can
take seconds and many megabytes, which must not come out of the passes.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from slurm_burst.errors import BurstError
from slurm_burst.journal import reader
from slurm_burst.reports import cost
from slurm_burst.reports.daemon_client import ask_for_report

Form = Literal["table", "json", "csv"]

_FORMS = {"table": cost.as_table, "json": cost.as_json, "csv": cost.as_csv}
_PATIENCE = 70
_YEAR_10000 = 253402300800
_LONGEST_REPORT = 16 << 20


def own_report(
    state_dir: Path, by: Sequence[str], start: float, end: float, limit: int, apportion: bool, form: Form
) -> tuple[str, list[str]]:
    """The report of this user's jobs and its warnings, ready to print. See `cost.report` for the rest."""
    options = {"by": list(by), "start": start, "end": end, "limit": limit, "apportion": apportion}
    answer = ask_for_report(state_dir, "cost", _PATIENCE, form=form, **options)
    return answer["report"], answer["warnings"]


def _answer(state_dir: Path, user: str, question: dict[str, Any]) -> str:
    """The answer as JSON. The question is whatever the user sent. Only `user` is to be trusted."""
    match question:
        case {
            "by": [_, *_] as by,
            "start": float() | int() as start,
            "end": float() | int() as end,
            "limit": int(limit),
            "apportion": bool(apportion),
            "form": str(form),
        } if form in _FORMS and 0 <= start < end < _YEAR_10000 and 0 <= limit < 1 << 63:
            with reader.reading(state_dir) as db:
                report = cost.report(db, list(map(str, by)), start, end, limit, apportion, user=user)
            if len(text := _FORMS[form](report)) > _LONGEST_REPORT:
                raise BurstError("the report is too long; ask for a shorter period, or give a --limit")
            return json.dumps({"report": text, "warnings": report.warnings})
    raise BurstError("the daemon does not understand these options of `cost`")


def main() -> None:
    os.nice(19)
    state_dir, user = sys.argv[1:]
    try:
        answer = _answer(Path(state_dir), user, json.load(sys.stdin))
    except BurstError as error:
        answer = json.dumps({"error": str(error)})
    sys.stdout.write(answer)


if __name__ == "__main__":
    main()
