"""The daemon's side of the gate. The two share a directory:

cold       our nodes that are not up, or whose jobs the daemon must check; jobs on others need not ask it
checked    the nodes whose jobs a budget or a grant covers; they wait for the daemon even while none runs
hook       for those jobs: the longest wait allowed, the program that starts a daemon, and its SLURM_CONF
called     when a waiter last ran that program
pulse      the daemon's heartbeat: its pid, a count of its reads of Slurm, and the longest wait allowed
PID.nodes  a waiter's hostlist
PID.fifo   where that waiter listens for its release
bell       the wake-up pipe, which a waiter writes to when it arrives

A site keeps its gate script over an upgrade, so these names and formats must stay as they are.
"""

import os
import re
import threading
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import structlog

from slurm_burst import hostlist
from slurm_burst.gate.script import gate_dir
from slurm_burst.slurm.types import Node

T = TypeVar("T")

log = structlog.get_logger()

_NO_LIMIT = 65534  # what Slurm shows for a prolog without a timeout
_MARGIN = 5  # the script looks at the time every 2 s, in whole seconds
_FAILED = frozenset({"DOWN", "FAIL", "INVALID_REG", "POWERING_DOWN"})


@dataclass(frozen=True, slots=True)
class _Waiter:
    """A job's gate script that waits for the job's nodes."""

    nodes: list[str]
    arrived_at: float
    job: int  # 0 if unknown


class Gatekeeper:
    """The part of the daemon that releases each waiting gate script when its job's nodes are up.

    It raises nothing. When its files cannot be written, jobs fall back on Slurm's own check.
    """

    def __init__(self, state_dir: Path, wake: Callable[[], None]) -> None:
        self._dir = gate_dir(state_dir)
        self._wake = wake
        self._lock = threading.Lock()
        self._waiters: dict[str, _Waiter] = {}
        self._written: dict[str, object] = {}  # by file, what it was written from
        self._checked_nodes: Set[str] = frozenset()
        self._hook = ("", "")
        self._reads = 0
        self._limit = _NO_LIMIT - _MARGIN
        self._wake_pipe: int | None = None
        self._listener: threading.Thread | None = None
        self._closed = False
        self._failing = False

    def heed(self, settings: Mapping[str, str]) -> None:
        """Keep within Slurm's prolog timeout, which fails the job. Takes `Controller.settings()`."""
        shown = settings.get("PrologTimeout") or settings.get("PrologEpilogTimeout", "")
        seconds = re.match(r"[0-9]+", shown)
        self._limit = (int(seconds[0]) if seconds else _NO_LIMIT) - _MARGIN
        self._hook = (settings.get("ResumeProgram", ""), settings.get("SLURM_CONF", ""))

    def waiting(self) -> list[list[str]]:
        """The nodes of each job that waits."""
        with self._lock:
            return [waiter.nodes for waiter in self._waiters.values()]

    def waiting_jobs(self) -> list[int]:
        """The id of each job that waits, or 0, in the order of their arrival."""
        with self._lock:
            return [waiter.job for waiter in self._waiters.values()]

    def nodes_by_job(self) -> dict[int, list[str]]:
        """The nodes of each job that waits and whose id is known."""
        with self._lock:
            return {waiter.job: waiter.nodes for waiter in self._waiters.values() if waiter.job}

    def release(self, job: int) -> None:
        with self._lock:
            for pid in [pid for pid, waiter in self._waiters.items() if waiter.job == job]:
                self._send(pid, b"\n")
                self._forget(pid)

    def update(
        self,
        nodes: Mapping[str, Node],
        read_at: float,
        watched: Container[str] = (),
        checked: tuple[Container[str], float] = ((), 0.0),
        under_budget: Set[str] = frozenset(),
        unchecked_jobs: Container[int] = (),
    ) -> None:
        """Call after every read of Slurm, with our nodes and the time just before that read.

        A job on `watched` nodes waits for the next read although they are up. `checked` gives the nodes whose
        jobs may start only once the daemon has seen them, and the time up to which it has. A job on nodes
        `under_budget` waits even for a daemon that is down, and for as long as it is among `unchecked_jobs`.
        """
        if self._closed:
            return
        self._checked_nodes = under_budget
        try:
            self._open()
            self._publish([name for name, node in nodes.items() if not node.powered or name in watched])
            self._failing = False
        except (OSError, RuntimeError) as error:
            if not self._failing:
                log.warning("the gate is off, so jobs wait for Slurm's own check", error=str(error))
            self._failing = True
            self._remove("cold", "checked")
        with self._lock:
            for pid, waiter in list(self._waiters.items()):
                # An older read may show the nodes as they were before the job got them.
                done = read_at >= waiter.arrived_at and _wait_is_over(waiter.nodes, nodes)
                if done and not _has_failed(waiter.nodes, nodes):
                    is_unseen = checked[1] < waiter.arrived_at and any(n in checked[0] for n in waiter.nodes)
                    done = not is_unseen and waiter.job not in unchecked_jobs
                if not self._send(pid, b"\n" if done else b"") or done:
                    self._forget(pid)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._wake_pipe is None:
            return
        self._remove("cold", "pulse")
        self._stop_listening()
        for pid, waiter in list(self._waiters.items()):
            if self._checked_nodes.isdisjoint(waiter.nodes):  # the others wait for the next daemon
                self._send(pid, b"\n")
                self._forget(pid)

    def _open(self) -> None:
        """Starts to listen, or starts again if the wake-up pipe was deleted."""
        if self._wake_pipe is not None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._wake_pipe), (self._dir / "bell").stat()):
                    return
            self._stop_listening()
        self._dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.mkfifo(self._dir / "bell", 0o600)
        # Waiters that died with the last daemon would count against the cap for ever.
        for fifo in self._dir.glob("*.fifo"):
            if not self._send(fifo.stem, b""):
                self._forget(fifo.stem)
        self._wake_pipe = os.open(self._dir / "bell", os.O_RDWR)
        if self._add_new_waiters():
            self._wake()
        listener = threading.Thread(target=self._listen, args=(self._wake_pipe,), name="gate", daemon=True)
        try:
            listener.start()
        except RuntimeError:
            self._stop_listening()
            raise
        self._listener = listener

    def _stop_listening(self) -> None:
        wake_pipe, self._wake_pipe = self._wake_pipe, None
        assert wake_pipe is not None
        if self._listener:
            os.write(wake_pipe, b"\n")
            self._listener.join()
            self._listener = None
        os.close(wake_pipe)

    def _listen(self, wake_pipe: int) -> None:
        while self._wake_pipe == wake_pipe:
            os.read(wake_pipe, 4096)
            if self._add_new_waiters() and not self._closed:
                self._wake()

    def _add_new_waiters(self) -> bool:
        """Reads the hostlists of waiters that have arrived, and returns whether there were any."""
        with self._lock:
            known = len(self._waiters)
            for path in self._dir.glob("*.nodes"):
                if path.stem in self._waiters:
                    continue
                try:
                    text = path.read_text()
                    # Without its line break it is still being written, and another wake-up will follow.
                    if text.endswith("\n"):
                        self._waiters[path.stem] = _Waiter(
                            hostlist.expand(text), time.time(), _job_of(path.stem)
                        )
                except (OSError, ValueError):
                    self._send(path.stem, b"\n")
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
        self._write("cold", cold, _node_file)
        if self._checked_nodes:
            self._write("hook", (self._limit, *self._hook), lambda lines: "".join(f"{x}\n" for x in lines))
            self._write("checked", self._checked_nodes, _node_file)
        else:
            self._remove("checked")

    def _write(self, name: str, content: T, text_of: Callable[[T], str]) -> None:
        """Replaces the file if its content has changed."""
        old = self._written.get(name)
        if (old is not content and old != content) or not (self._dir / name).exists():
            (self._dir / f"{name}.new").write_text(text_of(content))
            (self._dir / f"{name}.new").replace(self._dir / name)
            self._written[name] = content

    def _send(self, pid: str, message: bytes) -> bool:
        """Writes to a waiter. Returns False if it has gone, as when its job was cancelled."""
        try:
            fifo = os.open(self._dir / f"{pid}.fifo", os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(fifo, message)
            finally:
                os.close(fifo)
        except OSError:
            return False
        return True

    def _forget(self, pid: str) -> None:
        self._waiters.pop(pid, None)
        self._remove(f"{pid}.nodes", f"{pid}.fifo")

    def _remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                (self._dir / name).unlink()


def _job_of(pid: str) -> int:
    """From the script's environment, so that the scripts of earlier releases tell it too."""
    with suppress(OSError):
        if found := re.search(rb"(?:^|\0)SLURM_JOB_ID=(\d+)", Path("/proc", pid, "environ").read_bytes()):
            return int(found[1])
    return 0


def _wait_is_over(names: Sequence[str], nodes: Mapping[str, Node]) -> bool:
    """Whether all the nodes are up, or one has failed."""
    return all(nodes[name].powered for name in names if name in nodes) or _has_failed(names, nodes)


def _has_failed(names: Sequence[str], nodes: Mapping[str, Node]) -> bool:
    """A node that is not busy has lost the job."""
    return any(not nodes[name].busy or nodes[name].state & _FAILED for name in names if name in nodes)


def _node_file(names: Iterable[str]) -> str:
    """Returns a line of FIRST LAST PREFIX for each run of names, with -1 where there is no number.

    Padding is dropped, since mistaking n01 for n1 costs a job only one read of Slurm.
    """
    runs = hostlist.runs(names)
    return "".join(f"{int(first or -1)} {int(last or -1)} {prefix}\n" for prefix, first, last in runs)
