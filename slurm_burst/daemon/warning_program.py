"""Runs the site's `grant_warnings.program` for one warning."""

import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_burst.slurm.commands import scratch_file
from slurm_burst.text import printable

TIMEOUT = 60
# The rest of the daemon's environment may hold the clouds' credentials.
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "SLURM_CONF")
_OUTPUT_BYTES = 300


class Failure(NamedTuple):
    """How the program failed, and the end of what it printed."""

    outcome: str
    output: str


def variables(facts: Mapping[str, object]) -> dict[str, str]:
    """The facts as the program gets them. An account's name is users' text, so each is one printable line."""

    def text(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:.2f}" if isinstance(value, int | float) else printable(str(value or ""))

    return {f"SLURM_BURST_{name.upper()}": text(value) for name, value in facts.items()}


def run(program: Path, given: Mapping[str, str], timeout: float = TIMEOUT) -> Failure | None:
    """Runs it without a shell and without arguments."""
    environment = {name: os.environb[name] for name in map(str.encode, _INHERITED) if name in os.environb}
    environment |= {name.encode(): value.encode() for name, value in given.items()}
    try:
        # With a pipe, a child that the program leaves behind would keep us waiting.
        with scratch_file() as output:
            process = subprocess.Popen(
                [program],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd="/",
                start_new_session=True,
            )
            try:
                if not (status := process.wait(timeout)):
                    return None
                outcome = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                outcome = f"was killed after {timeout:g} s"
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            return Failure(outcome, printable(output.read(_OUTPUT_BYTES).decode(errors="replace")))
    except (OSError, ValueError) as error:
        return Failure(f"did not start: {error}", "")
