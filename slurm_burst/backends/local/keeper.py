"""A program that runs a command and adopts all its descendants, so that they can be killed together.

    keeper.py COMMAND...

Process groups cannot do that: slurmd, job steps and a daemon that a hook starts all leave theirs.
SIGTERM, any input or the end of input kills everything. The keeper leaves with its last descendant.
It prints the command's process id and later its exit status. The command's output goes to standard error.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36


def descendants() -> list[int]:
    """Parents first, so that none lives to report its child's death."""
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(pid))
    found = [os.getpid()]
    for parent in found:
        found += children.pop(parent, [])
    return found[1:]


def report(number: int) -> None:
    with suppress(BrokenPipeError):
        os.write(1, b"%d\n" % number)


def terminate_on_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def keep(command: list[str]) -> None:
    awaited = {signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_SETMASK, awaited)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    first = os.posix_spawnp(
        command[0],
        command,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)],
        setpgroup=0,
        setsigmask=(),
        setsigdef=(signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM, signal.SIGXFSZ),
    )
    report(first)
    threading.Thread(target=terminate_on_input, daemon=True).start()
    killing = False
    with suppress(ChildProcessError):
        while True:
            killing = signal.sigwait(awaited) == signal.SIGTERM or killing
            for pid in descendants() if killing else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == first:
                    report(os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    keep(sys.argv[1:])
