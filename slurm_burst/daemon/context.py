"""What the daemon's parts share, and all that they touch outside the process."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from slurm_burst.backends.interface import Backend
from slurm_burst.backends.types import Cause, CloudError, Location, Mark, Refusal
from slurm_burst.config.model import Config
from slurm_burst.journal.events import Event, Level
from slurm_burst.journal.shared import SharedStore
from slurm_burst.journal.store import Journal
from slurm_burst.plan.memory import Memory
from slurm_burst.slurm.types import Controller
from slurm_burst.text import printable

T = TypeVar("T")


class Runner(Protocol):
    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        """Runs `work` in the background, and later `done` with its result between two steps."""


@dataclass
class Ports:
    slurm: Controller
    backend: Callable[[Location, Mark], Backend]  # called in the background, and may be slow
    shared: Callable[[], SharedStore]  # called once Slurm answers
    journal: Journal
    runner: Runner
    clock: Callable[[], float]
    new_token: Callable[[], str]
    log: Callable[[Event], None]
    save_console: Callable[[str, str, str], str]  # (node, instance id, output) -> where it is
    try_ports: Callable[[Sequence[tuple[str, int]]], list[str]]  # in the background; why each failed, or ""


@dataclass
class Context:
    ports: Ports
    config: Config
    memory: Memory
    mark: Mark = field(default_factory=lambda: Mark("", ""))
    problems: dict[str, str] = field(default_factory=dict)  # what is wrong right now, by subject
    changed: bool = True  # something has happened that the next pass should see at once

    @property
    def now(self) -> float:
        return self.ports.clock()

    def tell(
        self, kind: str, text: str, nodes: Iterable[str] = (), jobs: Iterable[int] = (), level: Level = "info"
    ) -> None:
        event = Event(self.now, level, kind, printable(text, 1000), tuple(filter(None, nodes)), tuple(jobs))
        self.ports.journal.add(event)
        self.ports.log(event)

    def problem(self, subject: str, text: str) -> None:
        """An empty text clears it. Only its coming and going are events."""
        if text and subject not in self.problems:
            self.tell("problem", f"{subject}: {text}", level="error")
        if text:
            self.problems[subject] = printable(text)
        elif self.problems.pop(subject, None):
            self.tell("recovered", f"{subject}: recovered")

    def call(
        self, location: Location, work: Callable[[Backend], T], done: Callable[[T | Refusal], None]
    ) -> None:
        """One cloud call, in the background."""
        mark = self.mark

        def guarded() -> T | Refusal:
            try:
                return work(self.ports.backend(location, mark))
            except CloudError as error:
                return error.refusal
            except Exception as error:
                return Refusal(Cause.UNKNOWN, f"{type(error).__name__}: {error}")

        self.ports.runner.submit(guarded, done)
