"""Text, times and counts, formatted for a person to read."""

import time

from slurm_burst import durations

UTC_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def printable(text: str, limit: int = 600) -> str:
    """One line without control characters, for a terminal, a log or a Slurm reason."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def clock_time(moment: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(moment))


def utc_day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def utc_time(moment: float) -> str:
    return time.strftime(UTC_TIME_FORMAT, time.gmtime(moment))


def span(seconds: float) -> str:
    """Returns a rounded duration for a message, such as `90 s` or `3 min`."""
    amount, unit = durations.in_largest_unit(seconds, at_least=2)
    return f"{amount:.0f} {'min' if unit == 'm' else unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
