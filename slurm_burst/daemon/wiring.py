"""The real world behind the engine's ports: threads, files and the clouds."""

import ctypes
import queue
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from slurm_burst.backends.interface import Backend
from slurm_burst.backends.registry import open_backend
from slurm_burst.backends.types import Location, OwnerTags
from slurm_burst.config.model import Config
from slurm_burst.daemon.context import Ports
from slurm_burst.daemon.log import log, log_traceback
from slurm_burst.daemon.systemd import feed_watchdog
from slurm_burst.daemon.tcp import try_ports
from slurm_burst.journal import consoles, corrections, reader
from slurm_burst.journal.folder import shared_directory
from slurm_burst.journal.shared import SharedFiles
from slurm_burst.journal.store import Journal
from slurm_burst.slurm.connect import connect
from slurm_burst.slurm.waiting import WaitingJobsClient

T = TypeVar("T")

_M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """glibc gives overlapping threads a heap each, up to 8 a core, and every heap stays near its peak size.

    Under the GIL that gains nothing, and the daemon would grow for as long as calls overlap in new ways.
    """
    with suppress(AttributeError):  # musl has one heap, and no mallopt
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


class Threads:
    """A thread per call. The planner and the poller bound how many there are."""

    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        self._finished: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.pending = 0

    def submit(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        def run() -> None:
            self._finished.put(partial(done, work()))
            self._wake()

        threading.Thread(target=run, daemon=True).start()
        self.pending += 1

    def submit_and_wait(self, work: Callable[[], T], done: Callable[[T], None], seconds: float) -> None:
        results: queue.SimpleQueue[T] = queue.SimpleQueue()
        lock, is_late = threading.Lock(), False

        def run() -> None:
            result = work()
            with lock:
                if not is_late:
                    results.put(result)
                    return
            self._finished.put(partial(done, result))
            self._wake()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(seconds)
        with lock:
            is_late = results.empty()
        if is_late:
            self.pending += 1
        else:
            done(results.get())

    def deliver(self) -> None:
        while not self._finished.empty():
            self.pending -= 1
            self._finished.get()()


class _Backends:
    """The backends, opened once each. An SDK's slow import holds up only its own location."""

    def __init__(self) -> None:
        self._open: dict[tuple[Location, OwnerTags], Backend] = {}
        self._locks: dict[Location, threading.Lock] = defaultdict(threading.Lock)

    def __call__(self, location: Location, owner_tags: OwnerTags) -> Backend:
        with self._locks[location]:
            if (location, owner_tags) not in self._open:
                self._open[location, owner_tags] = open_backend(location, owner_tags)
            return self._open[location, owner_tags]


def real_ports(
    config: Config, config_path: str, journal: Journal, runner: Threads, dry_run: bool = False
) -> Ports:
    slurm = connect(config, config_path, feed_watchdog)
    return Ports(
        slurm=slurm,
        overflow=WaitingJobsClient(slurm.commands, slurm.settings),
        backend=_Backends(),
        shared=lambda settings: SharedFiles(settings, config.state_dir, read_only=dry_run),
        journal=journal,
        read_journal=partial(reader.reading, config.state_dir.absolute()),
        read_corrections=lambda settings: corrections.read(shared_directory(settings)),
        runner=runner,
        clock=time.time,
        steady_clock=time.monotonic,
        new_token=lambda: str(uuid.uuid4()),
        log=(lambda event: None) if dry_run else log,
        log_traceback=log_traceback,
        save_console=(lambda *_: "no file") if dry_run else partial(consoles.save, config.state_dir),
        try_ports=try_ports,
    )
