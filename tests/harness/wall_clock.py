"""One wall clock for every process of a test site, which the test sets forward.

libfaketime gives it to Slurm, MariaDB, munged, the nodes and our programs, by an offset that they all read
from one file. The stand-in clouds run in the test's own process, where `time.time` is replaced. Between two
steps the clock runs at its true speed. Monotonic clocks are left alone.
"""

import subprocess
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

import pytest

_LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
needs_faketime = pytest.mark.skipif(not _LIBRARY, reason="needs libfaketime; see `scripts/setup test`")


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp()


class WallClock:
    """Give it to `Site.start` as `clock`."""

    def __init__(self, file):
        self._file, self.offset = file, 0
        self.environment = {
            "LD_PRELOAD": str(_LIBRARY),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # This work-around, which is on by default, makes Python's threads spin as they wait for the GIL.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "TZ": "UTC0",
        }

    def advance(self, seconds):
        self.offset += round(seconds)
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self.offset:+d}\n")
        draft.replace(self._file)


@contextmanager
def wall_clock(start, monkeypatch):
    """A WallClock that begins at this time (UTC)."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        clock, true_time = WallClock(Path(directory, "offset")), time.time
        clock.advance(utc(start) - true_time())
        monkeypatch.setattr(time, "time", lambda: true_time() + clock.offset)
        # libfaketime makes a semaphore and shared memory that only one user can open, and that a killed
        # process leaves behind. So one process makes them for all, and removes them when its input ends.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["cat"], env=clock.environment, bufsize=0, **pipes) as owner:
            owner.stdin.write(b"?")
            owner.stdout.read(1)
            semaphore, memory = f"faketime_sem_{owner.pid}", f"faketime_shm_{owner.pid}"
            for name in (f"sem.{semaphore}", memory):
                Path("/dev/shm", name).chmod(0o666)
            clock.environment["FAKETIME_SHARED"] = f"/{semaphore} /{memory}"
            yield clock
