"""Asks the daemon, through its socket, for what an ordinary user may not read from its files."""

import json
import socket
from pathlib import Path
from typing import Any

from slurm_burst.errors import BurstError

SOCKET_NAME = "why.sock"
PATIENCE = 10


class NoDaemon(BurstError):
    """No daemon listens on this host."""


def ask(state_dir: Path, question: str, patience: float = PATIENCE) -> dict[str, Any]:
    """Returns the answer to a question, which is a subject of `why` or a JSON object."""
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(patience)
            daemon.connect(str(state_dir / SOCKET_NAME))
            daemon.sendall(question.encode())
            with daemon.makefile("rb") as file:
                answer: dict[str, Any] = json.load(file)
    except (FileNotFoundError, ConnectionRefusedError) as error:
        raise NoDaemon("no daemon runs on this host") from error
    except (OSError, ValueError) as error:
        raise BurstError("the daemon did not answer; try again") from error
    if "error" in answer:
        raise BurstError(answer["error"])
    return answer


def ask_for_report(state_dir: Path, command: str, patience: float, **options: object) -> dict[str, Any]:
    """As `ask`, for a command that has nothing to show without the daemon."""
    try:
        return ask(state_dir, json.dumps({"command": command, **options}), patience)
    except NoDaemon as error:
        raise NoDaemon(
            f"{error}, and only the daemon knows what was spent. On a login host, try "
            f"`ssh CONTROLLER slurm-burst {command}`; `scontrol ping` names the controller. "
            "`slurm-burst why JOB` works here, and tells whether a job waits for money"
        ) from error
