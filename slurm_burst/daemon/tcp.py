"""Tries TCP connections, many at once on one thread."""

import errno
import os
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack

# Long enough for a lost SYN to be sent again twice.
_TIMEOUT = 4


def try_ports(targets: Sequence[tuple[str, int]]) -> list[str]:
    """For each address and port, why no connection came about, or "" if one did."""
    errors = ["timed out"] * len(targets)
    with ExitStack() as stack:
        # Unlike epoll, poll needs no descriptor of its own, so running out of them fails single targets.
        waiting = stack.enter_context(selectors.PollSelector())
        for index, (address, port) in enumerate(targets):
            try:
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                probe = stack.enter_context(socket.socket(family))
                probe.setblocking(False)
                if (code := probe.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
                    raise OSError(code, os.strerror(code))
                waiting.register(probe, selectors.EVENT_WRITE, (index, probe))
            except OSError as error:
                errors[index] = error.strerror or str(error)
        deadline = time.monotonic() + _TIMEOUT
        while waiting.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in waiting.select(left):
                index, probe = key.data
                code = probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                errors[index] = os.strerror(code) if code else ""
                waiting.unregister(probe)
                probe.close()
    return errors
