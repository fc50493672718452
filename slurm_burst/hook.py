"""The programs that slurmctld runs. Each hands over to the daemon and exits.

They do not read SLURM_RESUME_FILE. Its form varies by release and it can list only part of a job, so the
daemon asks Slurm for the jobs instead. The site's own program gets it untouched.
"""

import os
import sys

from slurm_burst import handover, hostlist
from slurm_burst.config import light
from slurm_burst.config.locate import find_config


def resume() -> int:
    return _run("resume")


def suspend() -> int:
    return _run("suspend")


def resume_fail() -> int:
    return _run("resume_fail")


def _run(kind: str) -> int:
    # Slurm 22.05 closes 0, 1 and 2, and the next file opened would take their place.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        os.write(2, f"Usage: {os.path.basename(sys.argv[0])} HOSTLIST\nslurmctld runs this.\n".encode())
        return 2
    config_path = find_config()
    try:
        state_dir = light.state_dir(config_path)
        try:
            handover.submit(config_path, state_dir, {"kind": kind, "nodes": sys.argv[1]})
        finally:
            _pass_on_foreign_nodes(light.site_program(config_path, state_dir, kind))
    except Exception as error:
        _complain(f"slurm-burst {kind} of {sys.argv[1][:200]} with {config_path}: {error}")
        return 1
    return 0


def _pass_on_foreign_nodes(site: tuple[str, set[str]] | None) -> None:
    if site:
        program, ours = site
        if foreign := [name for name in hostlist.expand(sys.argv[1]) if name not in ours]:
            os.execv(program, [program, hostlist.fold(foreign), *sys.argv[2:]])


def _complain(message: str) -> None:
    # Slurm drops a hook's output.
    import syslog

    syslog.syslog(syslog.LOG_DAEMON | syslog.LOG_ERR, message)
    os.write(2, message.encode(errors="replace") + b"\n")
