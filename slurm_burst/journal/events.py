from dataclasses import dataclass
from typing import Literal

JOURNAL_NAME = "journal.db"

Level = Literal["info", "warning", "error"]


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened, in a sentence for a person."""

    at: float
    level: Level
    kind: str
    text: str
    nodes: tuple[str, ...] = ()
    jobs: tuple[int, ...] = ()
