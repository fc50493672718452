"""What the daemon's parts share, and all that they touch outside the process."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from slurm_burst.backends.interface import Backend
from slurm_burst.backends.types import Cause, CloudError, Location, OwnerTags, Refusal
from slurm_burst.config.model import Config
from slurm_burst.core import handlers
from slurm_burst.core.effects import Effect
from slurm_burst.core.events import Event
from slurm_burst.core.planner import Plan
from slurm_burst.core.state import State
from slurm_burst.core.update import LogEntry, Update
from slurm_burst.daemon.clock import Clock
from slurm_burst.daemon.problems import Problems
from slurm_burst.journal.corrections import Correction
from slurm_burst.journal.events import LoggedEvent
from slurm_burst.journal.shared import SharedStore
from slurm_burst.journal.store import Journal
from slurm_burst.slurm.types import Controller
from slurm_burst.slurm.waiting_types import OverflowClient

T = TypeVar("T")

# A fault in our code comes back with each pass, and its traceback is long.
_TRACEBACK_INTERVAL = 600


class Runner(Protocol):
    """Runs slow work without holding up the passes."""

    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        """Runs `work` in the background, and later `done` with its result between two steps."""

    def submit_and_wait(self, work: Callable[[], T], done: Callable[[T], None], seconds: float) -> None:
        """As `submit`, but if `work` ends within that time, `done` is called before this returns."""


@dataclass
class Ports:
    """Everything outside the process. The simulation puts its models here."""

    slurm: Controller
    overflow: OverflowClient
    backend: Callable[[Location, OwnerTags], Backend]  # called in the background, and may be slow
    shared: Callable[[Mapping[str, str]], SharedStore]  # given Slurm's settings
    journal: Journal
    read_journal: Callable[[], AbstractContextManager[sqlite3.Connection]]  # as saved; in the background
    read_corrections: Callable[[Mapping[str, str]], Sequence[Correction]]  # given Slurm's settings; likewise
    runner: Runner
    clock: Callable[[], float]
    steady_clock: Callable[[], float]  # is never stepped
    new_token: Callable[[], str]
    log: Callable[[LoggedEvent], None]
    log_traceback: Callable[[str, Exception], None]  # also called in the background
    save_console: Callable[[str, str, str], str]  # (node, instance id, output) -> where it is
    try_ports: Callable[[Sequence[tuple[str, int]]], list[str]]  # in the background; why each failed, or ""


class Context:
    """The daemon's way to the core and to its ports. It may read `state`, but changes it only by events."""

    def __init__(self, ports: Ports, config: Config, state: State) -> None:
        self.ports, self.config, self.state = ports, config, state
        self.clock = Clock(ports.clock, ports.steady_clock)
        self.problems = Problems(self.log)
        self.owner_tags = OwnerTags("", "")
        self.needs_pass = True  # something has happened that the planner should see at once
        self._traced_at: dict[tuple[str, type], float] = {}

    @property
    def now(self) -> float:
        return self.clock.now

    def apply(self, *events: Event) -> None:
        self._update(lambda update: handlers.apply(update, events))

    def accept(self, plan: Plan) -> list[Effect]:
        """Applies the plan's events, and returns the effects to carry out."""
        return self._update(lambda update: handlers.accept(update, plan))

    def _update(self, change: Callable[[Update], T]) -> T:
        update = Update(self.state, self.config, self.now, self.owner_tags.owner)
        result = change(update)
        self.needs_pass |= update.needs_pass
        for entry in update.entries:
            self.log(entry)
        return result

    def log(self, entry: LogEntry) -> None:
        nodes = tuple(filter(None, entry.nodes))
        event = LoggedEvent(self.now, entry.level, entry.kind, entry.reason, nodes, tuple(entry.jobs))
        self.ports.journal.add(event)
        self.ports.log(event)

    def log_traceback(self, what: str, error: Exception) -> None:
        """Logs the traceback of a fault in our own code, but not each time that it repeats."""
        key, now = (what, type(error)), self.ports.steady_clock()
        if key not in self._traced_at or now - self._traced_at[key] >= _TRACEBACK_INTERVAL:
            self._traced_at[key] = now
            self.ports.log_traceback(what, error)

    def call(
        self, location: Location, work: Callable[[Backend], T], done: Callable[[T | Refusal], None]
    ) -> None:
        """Makes one cloud call, in the background."""
        owner_tags = self.owner_tags

        def guarded() -> T | Refusal:
            try:
                return work(self.ports.backend(location, owner_tags))
            except CloudError as error:
                return error.refusal
            except Exception as error:
                self.log_traceback(f"a call to {location} failed", error)
                return Refusal(Cause.UNKNOWN, f"{type(error).__name__}: {error}")

        try:
            self.ports.runner.submit(guarded, done)
        except RuntimeError as error:  # the host is out of threads
            done(Refusal(Cause.UNREACHABLE, f"the daemon could not make the call: {error}"))
