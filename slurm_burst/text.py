"""Text that comes from outside, made safe to show."""

import time


def printable(text: str, limit: int = 600) -> str:
    """One line without control characters, for a terminal, a log or a Slurm reason."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def clock_time(moment: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(moment))


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
