"""The gate's shell script, with its paths baked in: Slurm gives a prolog no SLURM_CONF to find them by."""

import re
import shlex
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

GATE_NAME = "slurm-burst-gate"
# A waiter holds a thread in slurmctld, a thread and a descriptor in slurmscriptd, and two processes.
# Slurm caps none of these, so this stays well inside 1,024 descriptors and systemd's default TasksMax.
MAX_WAITERS = 256


def gate_dir(state_dir: Path) -> Path:
    return state_dir.absolute() / "gate"


def runs_gate(settings: Mapping[str, str]) -> bool:
    """Takes `Controller.settings()`. From 24.05 there may be several prologs, as `PrologSlurmctld[0]`."""
    prologs = (value for key, value in settings.items() if key.partition("[")[0] == "PrologSlurmctld")
    return any(Path(each).name == GATE_NAME for each in prologs)


def render(state_dir: Path, site_prolog: Path | None) -> str:
    values = {
        "GATE": shlex.quote(str(gate_dir(state_dir))),
        "SITE_PROLOG": shlex.quote(str(site_prolog.absolute()) if site_prolog else ""),
        "MAX_WAITERS": str(MAX_WAITERS),
    }
    template = (files(__package__) / "gate.sh").read_text()
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], template)
