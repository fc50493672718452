"""The daemon's side of the gate. The two share a directory:

cold       our nodes that are not up, so that other jobs pass without a word to the daemon
pulse      the daemon's pid, a count of its reads of Slurm, and the longest that a job may wait
PID.nodes  a waiter's hostlist
PID.fifo   where that waiter listens for its release
bell       a FIFO that a waiter writes to on arrival
"""

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from slurm_burst import hostlist
from slurm_burst.gate.script import gate_dir
from slurm_burst.slurm.types import Node

log = structlog.get_logger()

_NO_LIMIT = 65534  # what Slurm shows for a prolog without a timeout
_MARGIN = 5  # the script looks at the time every 2 s, in whole seconds
_FAILED = frozenset({"DOWN", "FAIL", "INVALID_REG", "POWERING_DOWN"})


@dataclass(frozen=True, slots=True)
class _Waiter:
    nodes: list[str]
    arrived_at: float


class Gatekeeper:
    """Raises nothing: when its files cannot be written, jobs fall back on Slurm's own check."""

    def __init__(self, state_dir: Path, wake: Callable[[], None]) -> None:
        self._dir = gate_dir(state_dir)
        self._wake = wake
        self._lock = threading.Lock()
        self._waiters: dict[str, _Waiter] = {}
        self._cold: list[str] | None = None
        self._reads = 0
        self._limit = _NO_LIMIT - _MARGIN
        self._bell: int | None = None
        self._listener: threading.Thread | None = None
        self._closed = False
        self._broken = False

    def heed(self, settings: Mapping[str, str]) -> None:
        """Keep within Slurm's prolog timeout, which fails the job. Takes `Controller.settings()`."""
        shown = settings.get("PrologTimeout") or settings.get("PrologEpilogTimeout", "")
        seconds = re.match(r"[0-9]+", shown)
        self._limit = (int(seconds[0]) if seconds else _NO_LIMIT) - _MARGIN

    def update(self, nodes: Mapping[str, Node], read_at: float) -> None:
        """Call after every read of Slurm, with our nodes and the time just before that read."""
        if self._closed:
            return
        try:
            self._open()
            self._publish([name for name, node in nodes.items() if not node.powered])
            self._broken = False
        except (OSError, RuntimeError) as error:
            if not self._broken:
                log.warning("the gate is off, so jobs wait for Slurm's own check", error=str(error))
            self._broken = True
            self._remove("cold")
        with self._lock:
            for ticket, waiter in list(self._waiters.items()):
                # An older read may show the nodes as they were before the job got them.
                done = read_at >= waiter.arrived_at and _settled(waiter.nodes, nodes)
                if not self._tell(ticket, b"\n" if done else b"") or done:
                    self._forget(ticket)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._bell is None:
            return
        self._remove("cold", "pulse")
        self._stop_listening()
        for ticket in list(self._waiters):
            self._tell(ticket, b"\n")
            self._forget(ticket)

    def _open(self) -> None:
        """Starts to listen, or starts again if the bell was deleted."""
        if self._bell is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._bell), (self._dir / "bell").stat()):
                    return
            self._stop_listening()
        self._dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.mkfifo(self._dir / "bell", 0o600)
        # Waiters that died with the last daemon would count against the cap for ever.
        for fifo in self._dir.glob("*.fifo"):
            if not self._tell(fifo.stem, b""):
                self._forget(fifo.stem)
        self._bell = os.open(self._dir / "bell", os.O_RDWR)
        self._admit()
        listener = threading.Thread(target=self._listen, args=(self._bell,), name="gate", daemon=True)
        try:
            listener.start()
        except RuntimeError:
            self._stop_listening()
            raise
        self._listener = listener

    def _stop_listening(self) -> None:
        bell, self._bell = self._bell, None
        assert bell is not None
        if self._listener:
            os.write(bell, b"\n")
            self._listener.join()
            self._listener = None
        os.close(bell)

    def _listen(self, bell: int) -> None:
        while self._bell == bell:
            os.read(bell, 4096)
            if self._admit() and not self._closed:
                self._wake()

    def _admit(self) -> bool:
        """Whether a job has arrived."""
        with self._lock:
            known = len(self._waiters)
            for path in self._dir.glob("*.nodes"):
                if path.stem in self._waiters:
                    continue
                try:
                    text = path.read_text()
                    # Without its line break it is still being written, and the bell rings again.
                    if text.endswith("\n"):
                        self._waiters[path.stem] = _Waiter(hostlist.expand(text), time.time())
                except (OSError, ValueError):
                    self._tell(path.stem, b"\n")
                    self._forget(path.stem)
            return len(self._waiters) > known

    def _publish(self, cold: list[str]) -> None:
        self._reads += 1
        # In place and of one length, since this happens several times a second.
        pulse = os.open(self._dir / "pulse", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(pulse, f"{os.getpid()} {self._reads} {self._limit}".ljust(47).encode() + b"\n")
        finally:
            os.close(pulse)
        if cold != self._cold or not (self._dir / "cold").exists():
            (self._dir / "cold.new").write_text(_as_ranges(cold))
            (self._dir / "cold.new").replace(self._dir / "cold")
            self._cold = cold

    def _tell(self, ticket: str, words: bytes) -> bool:
        """False if the waiter has gone, as when its job was cancelled."""
        try:
            fifo = os.open(self._dir / f"{ticket}.fifo", os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(fifo, words)
            finally:
                os.close(fifo)
        except OSError:
            return False
        return True

    def _forget(self, ticket: str) -> None:
        self._waiters.pop(ticket, None)
        self._remove(f"{ticket}.nodes", f"{ticket}.fifo")

    def _remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                (self._dir / name).unlink()


def _settled(names: Iterable[str], nodes: Mapping[str, Node]) -> bool:
    """All are up, or one has failed. A node that is not busy has lost the job."""
    ours = [nodes[name] for name in names if name in nodes]
    return all(node.powered for node in ours) or any(not node.busy or node.state & _FAILED for node in ours)


def _as_ranges(names: Iterable[str]) -> str:
    """Padding is dropped: taking n01 for n1 costs a job only one read of Slurm."""
    runs: list[tuple[str, list[int]]] = []
    for name in names:
        prefix = name.rstrip("0123456789")
        number = int(name[len(prefix) :] or -1)
        if runs and runs[-1][0] == prefix and runs[-1][1][1] == number - 1:
            runs[-1][1][1] = number
        else:
            runs.append((prefix, [number, number]))
    return "".join(f"{first} {last} {prefix}\n" for prefix, (first, last) in runs)
