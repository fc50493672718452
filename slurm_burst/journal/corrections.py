"""The corrections that admins have made to accounts' spend.

They are lines of JSON in one file in StateSaveLocation, which both controllers of a pair reach. Lines are
only ever added.
"""

import fcntl
import json
import os
from pathlib import Path
from typing import NamedTuple

from slurm_burst.files import sync_directory

FILE_NAME = "corrections.jsonl"
_TOO_LARGE = 1e13  # for an amount or a time


class Correction(NamedTuple):
    """An amount that is added to an account's spend. A refund is negative."""

    id: str
    at: float  # it counts in the period that holds this time
    account: str
    amount: float
    note: str
    made_by: str
    made_at: float = 0.0


def read(directory: Path) -> list[Correction]:
    """All of them, from StateSaveLocation/slurm-burst. Raises OSError if they cannot be read just now."""
    return read_with_damage(directory)[0]


def read_with_damage(directory: Path) -> tuple[list[Correction], list[int]]:
    """The corrections, and the numbers of the lines that hold none, such as one that a crash has torn."""
    try:
        lines = (directory / FILE_NAME).read_bytes().split(b"\n")
    except FileNotFoundError:
        return [], []
    parsed = {number: _parse(line) for number, line in enumerate(lines, 1) if line.strip()}
    # By id, so that a line which was copied in twice counts once.
    found = {each.id: each for each in parsed.values() if each}
    return list(found.values()), [number for number, each in parsed.items() if not each]


def add(directory: Path, correction: Correction) -> None:
    """Returns once the correction would survive a power cut. Raises OSError if it cannot be written."""
    # Only its owner may read the file, since a note can name a job.
    descriptor = os.open(directory / FILE_NAME, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "ab") as file:
        # On NFS, two appends at once can overwrite each other.
        fcntl.flock(file, fcntl.LOCK_EX)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            file.write(b"\n")  # so that a torn line does not spoil this one
        file.write(json.dumps(correction._asdict()).encode() + b"\n")
        file.flush()
        os.fsync(descriptor)
    sync_directory(directory)


def _parse(line: bytes) -> Correction | None:
    try:
        fields = json.loads(line.decode("utf-8-sig"), parse_int=float)
        # A later release may add fields.
        found = Correction(**{name: fields[name] for name in Correction._fields if name in fields})
    except (ValueError, TypeError, RecursionError):
        return None
    texts = all(isinstance(each, str) for each in (found.id, found.account, found.note, found.made_by))
    numbers = (found.at, found.amount, found.made_at)
    return found if texts and all(isinstance(n, float) and abs(n) < _TOO_LARGE for n in numbers) else None
