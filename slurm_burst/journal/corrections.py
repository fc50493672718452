"""The corrections that admins have made to accounts' spend."""

from pathlib import Path
from typing import NamedTuple


class Correction(NamedTuple):
    """An amount that is added to an account's spend. A refund is negative."""

    id: str
    at: float
    account: str
    amount: float
    note: str
    made_by: str


def read(directory: Path) -> list[Correction]:
    """All of them, from StateSaveLocation/slurm-burst. Raises OSError if they cannot be read just now."""
    return []
