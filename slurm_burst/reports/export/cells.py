"""How the export writes times, and lines of CSV."""

import csv
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache

from slurm_burst.reports.cost import _escape_formula

# Users, accounts and the like repeat, and escaping them each time would take longer than all the rest.
as_text = lru_cache(4096)(_escape_formula)


@lru_cache(4096)
def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


class _Echo:
    """A file whose `write` returns the line, and with it the `writerow` of a CSV writer."""

    write = str


def csv_lines(header: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    writer = csv.writer(_Echo())
    yield writer.writerow(header)
    yield from map(writer.writerow, rows)
