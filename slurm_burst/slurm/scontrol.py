"""The controller, through Slurm's own commands."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from slurm_burst import hostlist
from slurm_burst.slurm import parse
from slurm_burst.slurm.types import Binding, Job, Node, NodeChange, SlurmError
from slurm_burst.text import printable

T = TypeVar("T")

_USUAL_PLACES = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
_TIMEOUT = 45
# Linux caps one argument at 128 KiB; this many names of 64 bytes stay well below it.
_NAMES_PER_CALL = 1000
_SETTINGS_LIFE = 60


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _NAMES_PER_CALL] for start in range(0, len(items), _NAMES_PER_CALL))


class Scontrol:
    def __init__(self, slurm_conf: str | None, bin_dir: Path | None = None) -> None:
        self._path = str(bin_dir or os.pathsep.join([*os.get_exec_path(), *_USUAL_PLACES]))
        # SQUEUE_* and the like would filter or reshape the output.
        self._environment = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS"))
        } | {"SLURM_TIME_FORMAT": "%s"}
        if slurm_conf:
            self._environment["SLURM_CONF"] = slurm_conf
        self._settings: Mapping[str, str] = {}
        self._settings_at = 0.0
        self._nodes_by_line: dict[str, Node] = {}

    def settings(self) -> Mapping[str, str]:
        if not self._settings or time.monotonic() - self._settings_at > _SETTINGS_LIFE:
            self._settings = parse.settings(self._run("scontrol", "show", "config"))
            self._settings_at = time.monotonic()
        return self._settings

    def in_charge(self) -> bool:
        if "SlurmctldHost[1]" not in self.settings():
            return True
        # A backup answers pings while it stands by, so the first that answers is the one in charge.
        first = re.search(r" at (\S+) is UP", self._run("scontrol", "ping", check=False))
        if not first:
            raise SlurmError("no slurmctld answers")
        here = socket.gethostname()
        return first[1] in (here, here.partition(".")[0], "localhost")

    def nodes(self) -> Mapping[str, Node]:
        lines = self._run("scontrol", "-a", "-o", "show", "nodes").split("\n")
        # Few lines change from one read to the next, and parsing is most of a pass.
        known = self._nodes_by_line
        self._nodes_by_line = {
            line: known.get(line) or parse.node(line)
            for line in lines
            if line.startswith("NodeName=") and " State=" in line
        }
        return {node.name: node for node in self._nodes_by_line.values()}

    def jobs(self) -> Mapping[int, Job]:
        # An account name is users' text, so only a separator that they cannot guess keeps fields apart.
        separator = "|" + secrets.token_hex(4)
        layout = ",".join(f"{field}:{separator}" for field in parse.JOB_FIELDS)
        values = self._run("squeue", "-a", "-h", "-t", "all", "-O", layout).split(separator)
        width = len(parse.JOB_FIELDS)
        jobs = (parse.job(values[start : start + width]) for start in range(0, len(values) - 1, width))
        return {job.id: job for job in jobs}

    def bind(self, bindings: Sequence[Binding]) -> None:
        version = tuple(map(int, re.findall(r"\d+", self.settings()["SLURM_VERSION"])[:3]))
        with_ids = version >= (23, 11)
        if with_ids and version < (25, 11, 6):
            # These store a list of ids whole on every node. One scontrol reads all the single updates.
            self._run("scontrol", script="".join(" ".join(_update([b], True)) + "\n" for b in bindings))
            return
        for batch in batches(bindings):
            self._run("scontrol", *_update(batch, with_ids))

    def unbind(self, names: Sequence[str]) -> None:
        for batch in batches(names):
            self._run("scontrol", *_update([Binding(name, name, name, "") for name in batch], False))

    def change_nodes(self, names: Sequence[str], state: NodeChange, reason: str = "") -> None:
        words = [f'Reason="{printable(reason)}"'] if reason else []
        for batch in batches(names):
            self._run("scontrol", "update", f"NodeName={hostlist.fold(batch)}", f"State={state}", *words)

    def comment_jobs(self, jobs: Sequence[Job], comment: str) -> None:
        self._update_jobs(jobs, f"AdminComment={comment}")

    def allow_requeue(self, jobs: Sequence[Job], allowed: bool) -> None:
        self._update_jobs(jobs, f"Requeue={int(allowed)}")

    def start_jobs_after(self, jobs: Sequence[Job], delay: float) -> None:
        self._update_jobs(jobs, f"StartTime=now+{delay:.0f}" if delay >= 1 else "StartTime=now")

    def reserve(self, name: str, nodes: Sequence[str], start: float) -> None:
        found = re.search(
            rf"^ReservationName={re.escape(name)} StartTime=(\d+)",
            self._run("scontrol", "-o", "show", "reservations"),
            re.MULTILINE,
        )
        if found and (int(found[1]) == int(start) or max(int(found[1]), start) < time.time()):
            return
        if found:
            self._run("scontrol", "delete", f"ReservationName={name}")
        if nodes:
            moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(max(start, time.time())))
            self._run(
                *("scontrol", "create", "reservation", f"ReservationName={name}", f"StartTime={moment}"),
                *("Duration=infinite", "Users=root", "Flags=IGNORE_JOBS,OVERLAP"),
                f"Nodes={hostlist.fold(nodes)}",
            )

    def _update_jobs(self, jobs: Sequence[Job], change: str) -> None:
        # The last task of an array has the array's own id, which would address every task.
        ids = [f"{j.array_id}_{j.array_task}" if j.array_task.isdigit() else str(j.id) for j in jobs]
        for batch in batches(ids):
            self._run("scontrol", "update", f"JobId={','.join(batch)}", change)

    def _run(self, program: str, *arguments: str, script: str = "", check: bool = True) -> str:
        found = shutil.which(program, path=self._path)
        if not found:
            raise SlurmError(f"{program} is not in {self._path}; set slurm.bin_dir in the config")
        try:
            done = subprocess.run(
                [found, *arguments],
                input=script.encode(),
                capture_output=True,
                env=self._environment,
                timeout=_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SlurmError(f"{program} did not finish: {printable(str(error), 200)}") from error
        if check and done.returncode:
            said = printable((done.stderr or done.stdout).decode(errors="replace"), 300)
            raise SlurmError(f"{printable(' '.join([program, *arguments[:4]]), 80)}: {said}")
        return done.stdout.decode(errors="replace")


def _update(bindings: Sequence[Binding], with_ids: bool) -> list[str]:
    ids = ",".join(binding.instance_id for binding in bindings)
    words = [
        "update",
        "NodeName=" + ",".join(binding.node for binding in bindings),
        "NodeAddr=" + ",".join(binding.address for binding in bindings),
        "NodeHostname=" + ids,
    ]
    if with_ids:
        words += ["InstanceId=" + ids, "InstanceType=" + ",".join(b.instance_type for b in bindings)]
    return words
