"""Runs Slurm's own commands."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from slurm_burst.slurm.types import SlurmError, SlurmUnreachable
from slurm_burst.text import printable

_USUAL_BIN_DIRS = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
# These would filter or reshape the output, or ask another cluster.
_IGNORED_VARIABLES = ("SQUEUE_", "SCONTROL_", "SINFO_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_BITSTR_LEN")
# The last is what a job update says when no slurmctld listens.
_NO_ANSWER = re.compile("Unable to contact slurm controller|Socket timed out|Unexpected message received")
_TIMEOUT = 45


def error_for(request: str, output: str) -> SlurmError:
    kind = SlurmUnreachable if _NO_ANSWER.search(output) else SlurmError
    return kind(f"{printable(request, 80)}: {printable(output, 300)}")


@contextmanager
def ignoring_error(text: str) -> Iterator[None]:
    """Suppresses the error with this text, by which Slurm reports something that it lacks or hides."""
    try:
        yield
    except SlurmError as error:
        if text not in str(error):
            raise


def scratch_file() -> IO[bytes]:
    """Returns a file in memory for long output. The heap would keep those megabytes."""
    return os.fdopen(os.memfd_create("slurm-output"), "w+b")


class Commands:
    """Slurm's commands, for one cluster. They may be run from any thread."""

    def __init__(self, slurm_conf: str | None, bin_dir: Path | None = None) -> None:
        self.path = str(bin_dir or os.pathsep.join([*os.get_exec_path(), *_USUAL_BIN_DIRS]))
        self.environment = {
            key: value for key, value in os.environ.items() if not key.startswith(_IGNORED_VARIABLES)
        }
        # Slurm's commands take local times, and one hour of those comes twice a year.
        self.environment |= {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"}
        if slurm_conf:
            self.environment["SLURM_CONF"] = slurm_conf
        self.before_command: Callable[[], None] = lambda: None

    def run(
        self,
        program: str,
        *arguments: str,
        script: str = "",
        check: bool = True,
        output: IO[bytes] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> str:
        """Returns what the program printed, unless that goes to `output`."""
        found = shutil.which(program, path=self.path)
        if not found:
            raise SlurmError(f"{program} is not in {self.path}; set slurm.bin_dir in the config")
        self.before_command()
        try:
            done = subprocess.run(
                # UTF-8 in any locale, as the output is read.
                [os.fsencode(found), *(argument.encode(errors="replace") for argument in arguments)],
                input=script.encode(),
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**self.environment, **(variables or {})},
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired as error:
            raise SlurmUnreachable(f"{program} did not finish in {_TIMEOUT} s") from error
        except OSError as error:
            raise SlurmError(f"{program} did not start: {error.strerror}") from error
        printed = (done.stdout or b"").decode(errors="replace")
        if check and done.returncode:
            complaint = done.stderr.decode(errors="replace") or printed
            raise error_for(" ".join([program, *arguments[:4]]), complaint)
        return printed
