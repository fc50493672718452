"""A program that drops what is still being sent to a node's last machine, before the next takes its port.

    dead_port.py PORT

slurmctld tries a refused connection again every second for ten seconds. A real replacement has another
address. Here it would get the order to kill a requeued job's old run, and kill the new run with it.
"""

import select
import socket
import sys
import time

LONGER_THAN_A_RETRY = 1.5

if __name__ == "__main__":
    end = time.monotonic() + LONGER_THAN_A_RETRY
    with socket.create_server(("", int(sys.argv[1]))) as port:
        while (left := end - time.monotonic()) > 0:
            if select.select([port], [], [], left)[0]:
                port.accept()[0].close()
