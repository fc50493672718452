"""Answers users' `why`, `balance` and `cost` on a Unix socket, on threads that no pass waits for."""

import json
import os
import pwd
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from slurm_burst.daemon.balance_writer import Balances
from slurm_burst.daemon.cost_runner import CostRunner
from slurm_burst.daemon.own_balance import Memberships, own_balances
from slurm_burst.errors import BurstError
from slurm_burst.journal import reader
from slurm_burst.reports.balance import NOT_KNOWN
from slurm_burst.reports.daemon_client import SOCKET_NAME
from slurm_burst.reports.history import JOB_ID, NODE_NAME, find_history
from slurm_burst.reports.privacy import ALL_PRIVATE, Viewer

_PER_USER = 4
_IN_ALL = 64
_PATIENCE = 2
_QUESTION_BYTES = 1024
# Threads share the interpreter with the passes, so answers get at most a fifth of its time.
_REST_PER_SECOND_OF_WORK = 4
_REST_PER_CALLER = 0.01
_CREDENTIALS = struct.Struct("iII")


class WhyServer:
    """Listens for the questions of users who may not read the journal."""

    def __init__(self, config_path: str, state_dir: Path, balances: Callable[[], Balances | None]) -> None:
        self.overflow: Callable[[str, Viewer], dict[str, Any]] = lambda job, viewer: {"reasons": []}
        self.private = ALL_PRIVATE
        self._balances, self._memberships = balances, Memberships(config_path, state_dir)
        self._costs = CostRunner(state_dir)
        self._state_dir, self._path = state_dir, state_dir / SOCKET_NAME
        self._listener: socket.socket | None = None
        self._callers: list[int] = []
        self._turn = threading.Lock()

    def listen(self) -> str:
        """Starts, or starts again if the socket was deleted. Returns what went wrong."""
        if self._listener and self._path.exists():
            return ""
        self.close()
        listener = socket.socket(socket.AF_UNIX)
        try:
            self._path.unlink(missing_ok=True)
            listener.bind(str(self._path))
            self._path.chmod(0o666)
            listener.listen(_IN_ALL)
        except OSError as error:
            listener.close()
            return f"cannot listen on {self._path}: {error}"
        self._listener = listener
        try:
            threading.Thread(target=self._accept, args=(listener,), name="why", daemon=True).start()
        except RuntimeError as error:
            self.close()
            return f"cannot listen on {self._path}: {error}"
        return ""

    def close(self) -> None:
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self, listener: socket.socket) -> None:
        while self._listener is listener:
            with suppress(OSError):
                caller = listener.accept()[0]
                credentials = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                uid = _CREDENTIALS.unpack(credentials)[1]
                if self._callers.count(uid) < _PER_USER and len(self._callers) < _IN_ALL:
                    self._callers.append(uid)
                    try:
                        threading.Thread(target=self._serve, args=(caller, uid), daemon=True).start()
                    except RuntimeError:  # the host is out of threads; the caller is told to try again
                        self._callers.remove(uid)
                        caller.close()
                else:
                    caller.close()
            time.sleep(_REST_PER_CALLER)

    def _serve(self, caller: socket.socket, uid: int) -> None:
        try:
            with caller, suppress(OSError, BurstError):
                caller.settimeout(_PATIENCE)
                question = caller.recv(_QUESTION_BYTES).decode("ascii", "replace")
                if JOB_ID.fullmatch(question) or NODE_NAME.fullmatch(question):
                    caller.sendall(self._history(question, self._viewer(uid)))
                elif question.startswith("{"):
                    caller.sendall(self._report(question, uid))
        finally:
            self._callers.remove(uid)

    def _history(self, subject: str, viewer: Viewer) -> bytes:
        def find() -> dict[str, Any]:
            with reader.reading(self._state_dir) as db:
                return asdict(find_history(db, subject, viewer, time.time()))

        return self._in_turn(find)

    def _report(self, question: str, uid: int) -> bytes:
        """A job's prospects, or a user's own balances or costs. Admins read all of those from the files."""
        viewer = self._ordinary_viewer(uid)
        try:
            match _parsed(question):
                case {"command": "overflow", "job": str(job)} if JOB_ID.fullmatch(job):
                    return self._in_turn(lambda: self.overflow(job, self._viewer(uid)))
                case {"command": "cost"}:
                    return self._costs.answer(viewer.user, question)
                case {"command": "balance"}:
                    if not (balances := self._balances()):
                        raise BurstError(NOT_KNOWN)
                    membership = self._memberships.of(viewer.user)
                    return self._in_turn(lambda: own_balances(balances, membership, viewer))
            raise BurstError("the daemon does not know this question; it may be of another release")
        except BurstError as error:
            return json.dumps({"error": str(error)}).encode()

    def _in_turn(self, work: Callable[[], dict[str, Any]]) -> bytes:
        with self._turn:
            began = time.thread_time()
            answer = json.dumps(work()).encode()
            time.sleep(_REST_PER_SECOND_OF_WORK * (time.thread_time() - began))
        return answer

    def _viewer(self, uid: int) -> Viewer:
        return Viewer() if uid in (0, os.geteuid()) else self._ordinary_viewer(uid)

    def _ordinary_viewer(self, uid: int) -> Viewer:
        try:
            return Viewer(pwd.getpwuid(uid).pw_name, self.private)
        except KeyError:
            # Slurm calls every user without a name "nobody", so no job can be told to be this one's.
            return Viewer(f"uid {uid}", self.private)


def _parsed(question: str) -> object:
    try:
        return json.loads(question)
    except (ValueError, RecursionError):
        return None
