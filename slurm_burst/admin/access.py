"""Whether SlurmUser, who runs the hooks and the daemon, can reach their files."""

import os
import pwd
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from slurm_burst.admin.installation import HOOKS, program
from slurm_burst.admin.remarks import ConfigFile, Remark

_FLAGS = {"read": "-r", "write to": "-w", "run": "-x"}


def access_remarks(file: ConfigFile, slurm_user: str) -> Iterator[Remark]:
    try:
        user = pwd.getpwnam(slurm_user)
    except KeyError:
        yield Remark(
            "note", file.path, f"SlurmUser {slurm_user} is not on this host", "run this on the controller"
        )
        return
    if os.geteuid() not in (0, user.pw_uid):
        problem = f"what {slurm_user} may read, write and run was not checked"
        yield Remark("note", file.path, problem, f"run this as root or as {slurm_user}")
        return
    config, state_dir = file.config, file.config.state_dir
    install = "install slurm-burst and its Python where every user can read them, such as /opt"
    needs = [(file.path, Path(file.path), "read", f"run: chmod a+r {file.path}")]
    needs += [(sys.executable, Path(sys.executable), "run", install)]
    needs += [(sys.prefix, program(name), "run", install) for name, _ in HOOKS.values()]
    needs += [
        (file.place("site_programs", kind), path, "run", "correct the path, or make it executable")
        for kind, path in config.site_programs
        if path
    ]
    for place, path, verb, fix in needs:
        if not _may(user, verb, path):
            yield Remark("error", place, f"SlurmUser {slurm_user} cannot {verb} {path}", fix)
    nearest = next(path for path in (state_dir, *state_dir.parents) if os.path.exists(path))  # noqa: PTH110
    if not _may(user, "write to", nearest):
        problem = f"SlurmUser {slurm_user} cannot write to {nearest}"
        fix = f"run: install -d -o {slurm_user} {state_dir}"
        yield Remark("error" if nearest == state_dir else "warning", file.place("state_dir"), problem, fix)


def _may(user: pwd.struct_passwd, verb: str, path: Path) -> bool:
    """Asks the kernel as that user, so that groups, ACLs and a root-squashed mount all count."""
    command = ["test", _FLAGS[verb], str(path)]
    if os.geteuid() == user.pw_uid:
        return subprocess.call(command) == 0
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    return subprocess.call(command, user=user.pw_uid, group=user.pw_gid, extra_groups=groups) == 0
