"""Runs ordinary users' cost reports, one at a time and each in a process of its own."""

import subprocess
import sys
import threading
from pathlib import Path

from slurm_burst.errors import BurstError

_LONGEST_WAIT, _LONGEST_RUN = 35, 30


class CostRunner:
    """A user has at most one question here, so nobody can keep the others waiting for long."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._asking: dict[str, object] = {}  # by user
        self._turn = threading.Lock()

    def answer(self, user: str, question: str) -> bytes:
        ticket = object()
        if self._asking.setdefault(user, ticket) is not ticket:
            raise BurstError("your last `cost` is still being worked out; try again when it is done")
        try:
            if not self._turn.acquire(timeout=_LONGEST_WAIT):
                raise BurstError("the daemon is busy with other users' reports; try again")
            try:
                return self._run(user, question)
            finally:
                self._turn.release()
        finally:
            del self._asking[user]

    def _run(self, user: str, question: str) -> bytes:
        command = [sys.executable, "-m", "slurm_burst.reports.own_cost", str(self._state_dir), user]
        try:
            # Python imports from its working directory, so that must be one which no user can write.
            return subprocess.check_output(command, input=question.encode(), cwd="/", timeout=_LONGEST_RUN)
        except subprocess.TimeoutExpired as error:
            raise BurstError(f"the report took over {_LONGEST_RUN} s; ask for a shorter period") from error
        except (OSError, subprocess.CalledProcessError) as error:
            raise BurstError("the report failed; the daemon's log tells an admin why") from error
