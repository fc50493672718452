"""Where this installation's programs and the site's Slurm are."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from slurm_burst.config.model import SlurmAccess
from slurm_burst.errors import BurstError
from slurm_burst.slurm.parse import version

# By slurm.conf's key: our program, and the key under `site_programs` for the one that it replaces.
HOOKS = {
    "ResumeProgram": ("slurm-burst-resume", "resume"),
    "SuspendProgram": ("slurm-burst-suspend", "suspend"),
    "ResumeFailProgram": ("slurm-burst-resume-fail", "resume_fail"),
}


def program(name: str) -> Path:
    directories = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    if found := shutil.which(name, path=os.pathsep.join(directories)):
        return Path(found)
    raise BurstError(f"{name} is not in {directories[0]}. Install slurm-burst again with {sys.executable}.")


def same_file(one: str | Path, other: str | Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def slurm_release(access: SlurmAccess) -> tuple[int, ...] | None:
    """Asks no controller. scontrol parses a slurm.conf even for this, and the site's may not be ready."""
    with tempfile.NamedTemporaryFile("w") as stub:
        print("ClusterName=stub\nSlurmctldHost=localhost", file=stub, flush=True)
        command = [access.bin_dir / "scontrol" if access.bin_dir else "scontrol", "--version"]
        environment = os.environ | {"SLURM_CONF": stub.name}
        try:
            text = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30).stdout
        except (OSError, subprocess.TimeoutExpired):
            return None
    return version(text)[:2] or None
