"""The gate's shell script, with its paths baked in: Slurm gives a prolog no SLURM_CONF to find them by."""

import re
import shlex
from importlib.resources import files
from pathlib import Path

# A waiter holds a thread in slurmctld, a thread and a descriptor in slurmscriptd, and two processes.
# Slurm caps none of these, so this stays well inside 1,024 descriptors and systemd's default TasksMax.
MAX_WAITERS = 256


def gate_dir(state_dir: Path) -> Path:
    return state_dir.absolute() / "gate"


def render(state_dir: Path, site_prolog: Path | None) -> str:
    values = {
        "GATE": shlex.quote(str(gate_dir(state_dir))),
        "SITE_PROLOG": shlex.quote(str(site_prolog.absolute()) if site_prolog else ""),
        "MAX_WAITERS": str(MAX_WAITERS),
    }
    template = (files(__package__) / "gate.sh").read_text()
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], template)
