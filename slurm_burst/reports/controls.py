"""Sends an admin's requests to the daemon, through the request spool."""

import os
import pwd
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from slurm_burst.config import light
from slurm_burst.errors import BurstError
from slurm_burst.hooks import spool
from slurm_burst.reports.privacy import is_admin
from slurm_burst.reports.slurm import find_slurm
from slurm_burst.slurm.types import SlurmError
from slurm_burst.status import read_status
from slurm_burst.text import printable

_TIMEOUT = 60


class Controls:
    """The way in which commands such as `pause` and `retry` ask the daemon for a change.

    It refuses anyone but root and SlurmUser. That is for a clear message: the spool's mode enforces it.
    """

    def __init__(self, config_path: str) -> None:
        self.config_path, self.state_dir = config_path, Path(light.state_dir(config_path))
        self.slurm = find_slurm(config_path)
        if not self.state_dir.exists():
            raise BurstError(
                f"there is no {self.state_dir}; run this on the controller, once the daemon has run"
            )
        if not is_admin(self.state_dir):
            raise BurstError("only root and SlurmUser may do this")
        # A request waits for a slurmctld that is down, but a daemon on standby would drop it.
        with suppress(SlurmError):
            if not self.slurm.in_charge():
                raise BurstError("the other controller is in charge; run this there")

    def order(
        self,
        kind: str,
        note: str = "",
        is_done: Callable[[dict[str, Any]], bool] = lambda status: True,
        **details: object,
    ) -> None:
        """Sends a request, and returns when a pass has applied it and `is_done` holds for the status."""
        why = printable(f"by {admin_name()}: {note}" if note else f"by {admin_name()}", 200)
        try:
            request = {"kind": kind, "why": why, **details}
            path = Path(spool.submit(self.config_path, str(self.state_dir), request))
        except OSError as error:
            raise BurstError(f"cannot leave the request in {self.state_dir}: {error}") from error
        sent_at, deadline = time.time(), time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:
            status = read_status(self.state_dir)
            if not path.exists() and (status["daemon"].get("last_pass_at") or 0) >= sent_at - 1:
                if is_done(status) and (kind != "pause" or status["paused"]):
                    return
            time.sleep(0.1)
        if path.exists():
            problems = "; ".join(f"{subject}: {text}" for subject, text in status["problems"].items())
            raise BurstError(f"the request is saved, and applies at the daemon's next pass. {problems}")


def admin_name() -> str:
    with suppress(KeyError):
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return f"uid {os.getuid()}"
