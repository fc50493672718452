"""How the export writes CSV, as RFC 4180 defines it."""

import re
from collections.abc import Iterable
from functools import lru_cache

from slurm_burst.reports.cost import escape_formula

_PLAIN = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


def as_text(text: str) -> str:
    """One line that no spreadsheet runs. The shortcut saves seconds on a million records."""
    return text if _PLAIN.fullmatch(text) else escape_formula(text)


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


@lru_cache(4096)
def as_cell(text: str | None) -> str:
    return quoted(as_text(text)) if text else ""


def line(cells: Iterable[str]) -> str:
    return ",".join(cells) + "\r\n"
