"""Lets root run the installed programs as another user, though Python or the checkout is in root's home."""

import os
import shlex
import sys
from pathlib import Path

from slurm_burst.demo.private_slurm import PrivateSlurm

CHECKOUT = Path(__file__).parents[2]


def in_view(command):
    """The command in a mount namespace of its own, where each closed directory holds only what tests need."""
    hidden = {}
    for path in sorted({Path(each).resolve() for each in (sys.base_prefix, sys.prefix, CHECKOUT)}):
        if closed := [each for each in (path, *path.parents) if not each.stat().st_mode & 0o001]:
            hidden.setdefault(closed[-1], []).append(path)
    if not hidden:
        return list(command)
    steps = ["set -e"]
    for closed, paths in hidden.items():
        # The working directory still leads to the files that the new mount covers.
        steps += [f"(cd {shlex.quote(str(closed))}", 'mount -t tmpfs -o mode=755 tmpfs "$PWD"']
        for path in closed.iterdir() if closed in paths else paths:
            source, target = shlex.quote(f"./{path.relative_to(closed)}"), shlex.quote(str(path))
            steps.append(f"{'mkdir -p' if path.is_dir() else 'touch'} {target}")
            steps.append(f"mount --no-canonicalize --bind {source} {target}")
        steps.append(")")
    return ["unshare", "--mount", "sh", "-c", "\n".join([*steps, 'exec "$@"']), "sh", *command]


class SlurmForTests(PrivateSlurm):
    def as_slurm_user(self, command, index=0):
        command = super().as_slurm_user(command, index)
        if index:
            # The backup's host has a disk of its own, so its daemon has its own state directory.
            disks = [str(self.make_directory(name)) for name in ("burst-backup", "burst")]
            privilege = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
            script = 'mount --bind "$0" "$1" && shift && exec "$@"'
            command = ["unshare", "--mount", *privilege, "sh", "-c", script, *disks, *command]
        return in_view(command) if self.user else command
