"""What an offering costs: the configured price, else the price table's, else the cloud's."""

import codecs
import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from slurm_burst.backends.discovery import installed_clouds
from slurm_burst.backends.interface import Backend, FoundPrices, PricingBackend, known_prices
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Cause, CloudError, Offering, Refusal, no_price
from slurm_burst.errors import BurstError

PriceKey = tuple[str, str, str, str]  # cloud, region, type and capacity

_COLUMNS = ("cloud", "region", "type", "capacity", "price_per_hour")
# By their letters alone, so that ON_DEMAND and "On demand" are the same.
_CAPACITIES = {
    "ondemand": "on-demand",
    "standard": "on-demand",
    "spot": "spot",
    "preemptible": "spot",
    "flexstart": "flex-start",
    "capacityblock": "capacity-block",
}
# By the decimal mark. The other mark, a space or an apostrophe may separate thousands,
# but not in a number with an exponent.
_NUMBERS = {
    mark: re.compile(
        rf"[1-9]\d{{0,2}}(?:[{thousands}'\u2019\s]\d{{3}}){{1,2}}(?:[{mark}]\d*)?"
        rf"|(?:\d{{1,9}}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e-\d{{1,2}}|e\+?0?\d)?"
    )
    for mark, thousands in (".,", ",.")
}


class PriceTableError(BurstError):
    """A price table that cannot be read."""


def find_prices(
    backend: Backend, source: Source, offerings: Sequence[Offering], table: Path | None, currency: str
) -> dict[Offering, float]:
    """Per hour. An offering whose price is unknown is left out."""
    found = prices_or_reasons(backend, source, offerings, table, currency)
    known = known_prices(found)
    for refusal in found.values():
        # The daemon asks again sooner after an error, but an error would hide the table's prices from it.
        if not known and isinstance(refusal, Refusal) and refusal.cause is not Cause.MISCONFIGURED:
            raise CloudError(refusal.cause, refusal.message)
    return known


def prices_or_reasons(
    backend: Backend, source: Source, offerings: Sequence[Offering], table: Path | None, currency: str
) -> FoundPrices:
    """For each offering, its price per hour or why that is unknown."""
    if source.price_per_hour is not None:
        return dict.fromkeys(offerings, source.price_per_hour)
    try:
        listed = read_table(table) if table else {}
    except PriceTableError as error:
        raise CloudError(Cause.MISCONFIGURED, f"price_table {table}: {error}") from error
    keys = {o: (source.cloud, source.location.region, o.type.lower(), o.capacity) for o in offerings}
    known: FoundPrices = {offering: listed[key] for offering, key in keys.items() if key in listed}
    rest = [offering for offering in offerings if offering not in known]
    return known | (_look_up(backend, source, rest, currency) if rest else {})


def _look_up(backend: Backend, source: Source, offerings: Sequence[Offering], currency: str) -> FoundPrices:
    if isinstance(backend, PricingBackend):
        return backend.look_up_prices(source, offerings, currency)
    if currency != "USD":
        reason = f"the backend gives prices only in USD, and `currency` is {currency}"
        return dict.fromkeys(offerings, no_price(reason))
    known = backend.prices(source, offerings)
    return {offering: known.get(offering, no_price("the cloud tells none")) for offering in offerings}


def read_table(path: Path) -> dict[PriceKey, float]:
    """By cloud, region, type and capacity. Takes CSV as spreadsheets save it, in any locale."""
    rows, delimiter = _rows(path)
    if not rows:
        raise PriceTableError(f"it is empty; its first line must be {','.join(_COLUMNS)}")
    line, titles = rows[0][0], [_column_name(cell) for cell in rows[0][1]]
    if wrong := [column for column in _COLUMNS if titles.count(column) != 1]:
        raise PriceTableError(f"line {line}: the header must have one column each for {', '.join(wrong)}")
    prices: dict[PriceKey, float] = {}
    lines: dict[PriceKey, int] = {}
    clouds, column = installed_clouds(), titles.index("price_per_hour")
    readings = (_readings(cells[column]) for _, cells in rows[1:] if len(cells) > column)
    marks = {mark for each in readings if len(each) == 1 for mark in each}
    # A spreadsheet separates cells by semicolons where the comma is its decimal mark.
    usual = "," if delimiter == ";" else "."
    for line, cells in rows[1:]:
        try:
            key, text = _entry(titles, cells, clouds)
            price = _price(text, marks, usual)
            if prices.setdefault(key, price) != price:
                raise ValueError(f"line {lines[key]} has another price for {' '.join(key)}")
        except ValueError as error:
            raise PriceTableError(f"line {line}: {error}") from error
        lines.setdefault(key, line)
    return prices


def _rows(path: Path) -> tuple[list[tuple[int, list[str]]], str]:
    """The rows from the header on, in lower case and with their line numbers, and the cells' delimiter."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise PriceTableError(str(error.strerror)) from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise PriceTableError("it is a workbook; save it as CSV")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace").lower()
    lines = ["\n" if re.match(r'\s*"?(#|sep=)', each) else each for each in io.StringIO(text, newline="")]
    # A title may stand above the header, and the header may have a misspelt column.
    start = max(range(len(lines)), key=lambda number: _columns_named(lines[number]), default=0)
    lines[:start] = ["\n"] * start
    header = next((each for each in lines if each.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise PriceTableError(f"line {reader.line_num}: {error}") from error
    return [(line, cells) for line, cells in rows if any(cells)], reader.dialect.delimiter


def _column_name(cell: str) -> str:
    return re.sub(r"[ -]+", "_", cell.replace('"', "").strip())


def _columns_named(line: str) -> int:
    """How many of our columns have their name as a whole cell of this line."""
    return len({_column_name(cell) for cell in re.split(r"[,;\t]", line)}.intersection(_COLUMNS))


def _entry(titles: list[str], cells: list[str], clouds: list[str]) -> tuple[PriceKey, str]:
    """A row's key, and its price as it is written."""
    if any(cells[len(titles) :]):
        raise ValueError("it has more cells than the header; write the price with a decimal point")
    row = dict(zip(titles, cells, strict=False))
    if empty := [column for column in _COLUMNS if not row.get(column)]:
        raise ValueError(f"it has no {', '.join(empty)}")
    cloud, region, type, capacity, price = (row[column] for column in _COLUMNS)
    if cloud not in clouds:
        raise ValueError(f"the cloud {cloud[:40]!r} is none of {', '.join(clouds)}")
    if not (kind := _CAPACITIES.get(re.sub("[^a-z]", "", capacity))):
        kinds = ", ".join(dict.fromkeys(_CAPACITIES.values()))
        raise ValueError(f"the capacity {capacity[:40]!r} is none of {kinds}")
    return (cloud, region, type, kind), price


def _price(text: str, marks: set[str], usual: str) -> float:
    """The number in a cell, where the rest of the table decides what a price such as `1.006` means.

    `marks` has the decimal marks of the table's prices that can be read in only one way, and `usual` is the
    one that goes with its delimiter.
    """
    readings = _readings(text)
    if not readings:
        raise ValueError(f"{text[:40]!r} is not a price, such as 0.84")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    mark = next(iter(marks)) if len(marks) == 1 else usual
    # An hourly price is rarely in the thousands, so that reading needs the prices and the delimiter to agree.
    if mark in text or marks == {usual}:
        return readings[mark]
    low, high = sorted(readings.values())
    raise ValueError(f"{text!r} could be {high:.0f} or {low:.3f}; write {high:.0f} or {low:.4f}")


def _readings(text: str) -> dict[str, float]:
    """The price by each decimal mark with which it is a number."""
    text = text.strip("$€£¥ \xa0")
    return {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", text).replace(",", "."))
        for mark, number in _NUMBERS.items()
        if number.fullmatch(text)
    }
