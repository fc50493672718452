from contextlib import suppress
from pathlib import Path


def processes_in(directory):
    """The command lines of processes whose environment names the directory, as SLURM_CONF does."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(directory).encode() in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_text())
    return found
