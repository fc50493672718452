"""Keeps a Python process on loopback. Python imports this at start when its directory is on PYTHONPATH.

A refusal is also written to a file, so that code which catches it still fails its test.
"""

import os
import sys

ADDRESS_AT = {
    "socket.connect": 1,
    "socket.sendto": 1,
    "socket.sendmsg": 1,
    "socket.getaddrinfo": 0,
    "socket.gethostbyname": 0,
    "socket.gethostbyaddr": 0,
}


class LeftLoopback(RuntimeError):
    """Not an OSError, which the SDKs would retry."""


def is_local(host):
    import ipaddress

    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in (None, "", "localhost", os.uname().nodename)
    return address.is_loopback or address.is_unspecified


def guard(event, arguments):
    if event not in ADDRESS_AT:
        return
    target = arguments[ADDRESS_AT[event]]
    if ADDRESS_AT[event]:
        if not isinstance(target, tuple):  # a Unix socket
            return
        target = target[0]
    if not is_local(target):
        message = f"{event} to {target!r} by {sys.argv}"
        with open(os.environ["SOCKET_GUARD_LOG"], "a") as log:  # noqa: PTH123
            print(message, file=log)
        raise LeftLoopback(message)


sys.addaudithook(guard)

if "FAKETIME_TIMESTAMP_FILE" in os.environ:
    import select
    import time

    # Under libfaketime 0.9.10, the clock_nanosleep behind time.sleep fails with EINVAL. See wall_clock.py.
    time.sleep = lambda seconds: select.select([], [], [], seconds) and None
