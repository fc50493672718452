"""What an offering costs: the configured price, else the price table's, else the cloud's."""

import csv
from collections.abc import Sequence
from pathlib import Path

from slurm_burst.backends.interface import Backend
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Offering


def look_up(
    backend: Backend, source: Source, offerings: Sequence[Offering], table: Path | None
) -> dict[Offering, float]:
    """Per hour. An offering whose price is unknown is left out."""
    if source.price_per_hour is not None:
        return dict.fromkeys(offerings, source.price_per_hour)
    listed = read_table(table) if table else {}
    keys = {o: (source.cloud, source.location.region, o.type, o.capacity) for o in offerings}
    known = {offering: listed[key] for offering, key in keys.items() if key in listed}
    rest = [offering for offering in offerings if offering not in known]
    return known | (backend.prices(source, rest) if rest else {})


def read_table(path: Path) -> dict[tuple[str, str, str, str], float]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {
            (row["cloud"], row["region"], row["type"], row["capacity"]): float(row["price_per_hour"])
            for row in csv.DictReader(file)
        }
