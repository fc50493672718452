"""The controller, through Slurm's own commands."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from slurm_burst import hostlist
from slurm_burst.slurm import parse
from slurm_burst.slurm.types import (
    NO_ADDRESS,
    RESERVATION_PREFIX,
    Binding,
    Job,
    Node,
    NodeChange,
    Reservation,
    SlurmError,
    SlurmUnreachable,
)
from slurm_burst.text import printable

T = TypeVar("T")

_USUAL_BIN_DIRS = ("/usr/bin", "/usr/local/bin", "/opt/slurm/bin")
# These would filter or reshape the output, or ask another cluster.
_IGNORED_VARIABLES = ("SQUEUE_", "SCONTROL_", "SINFO_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_BITSTR_LEN")
# The last is what a job update says when no slurmctld listens.
_NO_ANSWER = re.compile("Unable to contact slurm controller|Socket timed out|Unexpected message received")
_TIMEOUT = 45
# Linux caps one argument at 128 KiB; this many names of 64 bytes stay well below it.
_NAMES_PER_CALL = 1000
# Up to this many jobs are asked for one by one. More cost less in one read of the whole queue.
_FEW_JOBS = 20
_SETTINGS_MAX_AGE = 60
_RESERVATION_FLAGS = ("IGNORE_JOBS", "OVERLAP")
# scontrol takes no list of tasks with a step, and squeue cuts a long one short with dots.
_PLAIN_TASKS = re.compile(r"[\d,-]+")
_TASKS_PER_LIST = 5000


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _NAMES_PER_CALL] for start in range(0, len(items), _NAMES_PER_CALL))


def try_all(call: Callable[[T], object], items: Iterable[T]) -> None:
    """Makes the call for every item, and then raises the first refusal.

    One node or job whose state has changed must not hold up the rest.
    """
    refusals = []
    for item in items:
        try:
            call(item)
        except SlurmUnreachable:
            raise
        except SlurmError as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]


def error_for(request: str, output: str) -> SlurmError:
    kind = SlurmUnreachable if _NO_ANSWER.search(output) else SlurmError
    return kind(f"{printable(request, 80)}: {printable(output, 300)}")


class Scontrol:
    """The client of slurmctld that runs scontrol, squeue, scancel and strigger."""

    def __init__(self, slurm_conf: str | None, bin_dir: Path | None = None) -> None:
        self._path = str(bin_dir or os.pathsep.join([*os.get_exec_path(), *_USUAL_BIN_DIRS]))
        self._environment = {
            key: value for key, value in os.environ.items() if not key.startswith(_IGNORED_VARIABLES)
        }
        # Slurm's commands take local times, and one hour of those comes twice a year.
        self._environment |= {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"}
        if slurm_conf:
            self._environment["SLURM_CONF"] = slurm_conf
        self.before_command: Callable[[], None] = lambda: None
        self._settings: Mapping[str, str] = {}
        self._settings_at = 0.0
        self._parsed: dict[int, Node] = {}  # by the record's hash, which saves a kilobyte for each node

    def settings(self) -> Mapping[str, str]:
        if not self._settings or time.monotonic() - self._settings_at > _SETTINGS_MAX_AGE:
            self._settings = parse.settings(self._run("scontrol", "show", "config"))
            self._settings_at = time.monotonic()
        return self._settings

    def aliases_lost_at(self) -> float:
        if (
            self._version() >= (23, 11)
            or "cloud_dns" in self.settings().get("SlurmctldParameters", "").lower()
        ):
            return 0.0
        return float(parse.settings(self._run("scontrol", "show", "config"))["BOOT_TIME"])

    def in_charge(self) -> bool:
        if "SlurmctldHost[1]" not in self.settings():
            return True
        # A backup answers pings while it stands by, so the first that answers is the one in charge.
        first = self._first_to_answer()
        if not first:
            raise SlurmUnreachable("no slurmctld answers")
        here = socket.gethostname()
        return first in (here, here.partition(".")[0], "localhost")

    def nodes(self) -> Mapping[str, Node]:
        records = parse.node_records(self._run("scontrol", "-a", "show", "nodes")).values()
        # Few records change from one read to the next, and parsing is most of a pass.
        known = self._parsed
        self._parsed = {hash(each): known.get(hash(each)) or parse.node_record(each) for each in records}
        return {node.name: node for node in self._parsed.values()}

    def jobs(self, partitions: Collection[str] = (), also: Collection[int] = ()) -> Mapping[int, Job]:
        scope = ("-p", ",".join(sorted(partitions))) if partitions else ()
        jobs = {job.id: job for job in self._squeue(*scope)}
        self._add_folded_tasks(jobs, scope)
        if partitions:
            # -p hides the parts of a heterogeneous job that are in other partitions.
            wanted = {id for id in also if id not in jobs} | {j.het_id for j in jobs.values() if j.het_id}
            jobs |= {job.id: job for job in self._jobs_by_id(wanted)}
        return jobs

    def job_with_relatives(self, id: int) -> Mapping[int, Job]:
        jobs = {job.id: job for job in self._jobs_by_id({id})}
        if (job := jobs.get(id)) and (first := job.het_id or job.array_id) != id:
            jobs |= {job.id: job for job in self._jobs_by_id({first})}
        self._add_folded_tasks(jobs, ())
        return jobs

    def account_parents(self) -> Mapping[str, str]:
        return {}

    def bind(self, bindings: Sequence[Binding]) -> None:
        version = self._version()

        def bind_batch(batch: Sequence[Binding]) -> None:
            if (23, 11) <= version < (25, 11, 6):
                # These store a list of ids whole on every node. One scontrol reads all the single updates.
                self._run(
                    "scontrol", script="".join(" ".join(_binding_arguments([b], True)) + "\n" for b in batch)
                )
            else:
                self._run("scontrol", *_binding_arguments(batch, version >= (23, 11)))

        try_all(bind_batch, batches(bindings))

    def unbind(self, names: Sequence[str]) -> None:
        bindings = [Binding(name, NO_ADDRESS, name, "") for name in names]
        try_all(lambda batch: self._run("scontrol", *_binding_arguments(batch, False)), batches(bindings))

    def keep_triggers(self, label: str, texts: Sequence[str]) -> None:
        user = self.settings()["SlurmUser"].partition("(")[0]
        shown = self._run("strigger", "--get", "--noheader", f"--user={user}")
        ids = {text.strip(): id for id, text in re.findall(rf"(?m)^ *(\d+) .* /bin/true {label}(.*)", shown)}
        # The new ones come first, so that a reader never finds a text missing.
        for text in texts:
            if ids.pop(text, None) is None:
                program = f"--program=/bin/true {label} {text}".strip()
                self._run("strigger", "--set", "--burst_buffer", "--flags=PERM", program)
        for id in ids.values():
            self._run("strigger", "--clear", f"--id={id}")

    def change_nodes(self, names: Sequence[str], state: NodeChange, reason: str = "") -> None:
        # scontrol takes one quote off each end.
        arguments = [f"State={state}", *([f'Reason="{printable(reason)}"'] if reason else [])]
        try_all(
            lambda batch: self._run("scontrol", "update", f"NodeName={hostlist.fold(batch)}", *arguments),
            batches(names),
        )

    def comment_jobs(self, jobs: Sequence[Job], comment: str) -> None:
        self._update_jobs(jobs, f"AdminComment={comment}")

    def allow_requeue(self, jobs: Sequence[Job], allowed: bool) -> None:
        self._update_jobs(jobs, f"Requeue={int(allowed)}")

    def requeue(self, jobs: Sequence[Job]) -> None:
        ids = [_job_specifier(job) for job in jobs]
        try_all(lambda batch: self._run("scontrol", "requeue", ",".join(batch)), batches(ids))

    def notify_and_cancel(self, jobs: Sequence[Job], message: str) -> None:
        for job in jobs:
            self._run("scontrol", "notify", str(job.id), message, check=False)
            self._run("scancel", _job_specifier(job))

    def excluded_nodes(self, job: Job) -> str:
        # On 22.05, only the short format has this field.
        rows = self._run("squeue", "-a", "-h", "-j", str(job.id), "-o", "%A %x").splitlines()
        # An array's id also gives its other tasks.
        return next((row.partition(" ")[2].strip() for row in rows if row.startswith(f"{job.id} ")), "")

    def exclude_nodes(self, jobs: Sequence[Job], nodes: str) -> None:
        self._update_jobs(self._with_tasks_listed(jobs), f"ExcNodeList={nodes}")

    def hold(self, jobs: Sequence[Job]) -> None:
        ids = [_job_specifier(job) for job in jobs]
        try_all(lambda batch: self._run("scontrol", "uhold", ",".join(batch)), batches(ids))

    def start_jobs_after(self, jobs: Sequence[Job], delay: float) -> None:
        start = f"now+{delay:.0f}" if delay >= 1 else "now"
        self._update_jobs(self._with_tasks_listed(jobs), f"StartTime={start}")

    def reservations(self) -> Mapping[str, Reservation]:
        found = {}
        for line in self._run("scontrol", "-o", "show", "reservations").splitlines():
            # A comment comes last, and may hold anything.
            fields = dict(reversed(re.findall(r"(\w+)=(\S*)", line)))
            name, flags = fields.get("ReservationName", ""), set(fields.get("Flags", "").split(","))
            if name.startswith(RESERVATION_PREFIX) and fields.get("Users") == "root":
                if flags.issuperset(_RESERVATION_FLAGS) and "MAINT" not in flags:
                    nodes = frozenset(hostlist.expand(fields["Nodes"].replace("(null)", "")))
                    found[name] = Reservation(nodes, float(fields["StartTime"]))
        return found

    def reserve(self, name: str, nodes: Sequence[str], start: float) -> None:
        existing = self.reservations().get(name)
        now, which, where = time.time(), f"ReservationName={name}", f"Nodes={hostlist.fold(nodes)}"
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(start)) if start > now else "now"
        when = (f"StartTime={moment}", "Duration=infinite")
        # A job could start between a delete and a create, so an update is better wherever Slurm allows one.
        # It does not allow a new start time for a reservation that has begun.
        if existing and nodes and existing.start > now:
            self._run("scontrol", "update", which, where, *when)
        elif existing and nodes and start <= now:
            self._run("scontrol", "update", which, where)
        else:
            if existing:
                self._run("scontrol", "delete", which)
            if nodes:
                terms = ("Users=root", f"Flags={','.join(_RESERVATION_FLAGS)}")
                self._run("scontrol", "create", "reservation", which, where, *when, *terms)

    def _version(self) -> tuple[int, ...]:
        return parse.version(self.settings()["SLURM_VERSION"])

    def _first_to_answer(self) -> str:
        first = re.search(r" at (\S+) is UP", self._run("scontrol", "ping", check=False))
        return first[1] if first else ""

    def _squeue(self, *options: str) -> list[Job]:
        return [parse.job(row) for row in self._rows(parse.JOB_FIELDS, *options)]

    def _rows(self, fields: Sequence[str], *options: str) -> Iterator[list[str]]:
        # An account name is users' text, so only a separator that they cannot guess keeps fields apart.
        separator = "|" + secrets.token_hex(4)
        layout = ",".join(f"{field}:{separator}" for field in fields)
        # The heap would keep the tens of megabytes that a long queue prints.
        with os.fdopen(os.memfd_create("squeue"), "w+b") as output:
            self._run("squeue", "-a", "-h", "-t", "all", *options, "-O", layout, output=output)
            output.seek(0)
            yield from parse.rows(iter(partial(output.read, 1 << 16), b""), separator, len(fields))

    def _rows_of_job(self, fields: Sequence[str], id: int, *options: str) -> Iterator[list[str]]:
        """slurmctld filters by a single id. For a list of ids, squeue would fetch the whole queue."""
        try:
            yield from self._rows(fields, "-j", str(id), *options)
        except SlurmError as error:
            if "Invalid job id" not in str(error):
                raise

    def _jobs_by_id(self, ids: Collection[int]) -> list[Job]:
        """The id of a heterogeneous job gives all its parts."""
        if len(ids) <= _FEW_JOBS:
            return [parse.job(row) for id in ids for row in self._rows_of_job(parse.JOB_FIELDS, id)]
        texts, het = set(map(str, ids)), parse.JOB_FIELDS.index("HetJobId")
        rows = self._rows(parse.JOB_FIELDS)
        return [parse.job(row) for row in rows if row[0].strip() in texts or row[het] in texts]

    def _add_folded_tasks(self, jobs: dict[int, Job], scope: Sequence[str]) -> None:
        """Adds the requeued or held array tasks that squeue folds into the record of the tasks yet to start.

        --array stops the folding, but prints a line for each of those tasks, so it is first asked for ids.
        """
        arrays = {job.array_id for job in jobs.values() if job.holds_many_tasks and job.state == "PENDING"}

        def rows(fields: Sequence[str], arrays: set[int]) -> Iterator[list[str]]:
            if len(arrays) > _FEW_JOBS:
                return self._rows(fields, "--array", *scope)
            return (row for id in arrays for row in self._rows_of_job(fields, id, "--array"))

        missing, folding = set(), set()
        tasks: dict[int, list[str]] = {id: [] for id in arrays}
        for id, array, task in rows(("JobId", "ArrayJobId", "ArrayTaskId"), arrays):
            if int(id) in tasks:
                tasks[int(id)].append(task)
            elif int(id) not in jobs and int(array) in arrays:
                missing.add(int(id))
                folding.add(int(array))
        for row in rows(parse.JOB_FIELDS, folding):
            if int(row[0]) in missing:
                jobs[int(row[0])] = parse.job(row)
        for first in folding:
            if first in jobs and tasks[first] and jobs[first].holds_many_tasks:
                jobs[first] = replace(jobs[first], array_task=hostlist.fold(tasks[first]).strip("[]"))

    def _with_tasks_listed(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs, so that a change to an array's waiting tasks reaches none of its other tasks."""
        listed = []
        for job in jobs:
            if not job.holds_many_tasks or _PLAIN_TASKS.fullmatch(job.array_task):
                listed.append(job)
                continue
            rows = self._rows_of_job(("JobId", "ArrayTaskId"), job.id, "--array")
            tasks = [task for id, task in rows if int(id) == job.id]
            for start in range(0, len(tasks), _TASKS_PER_LIST):
                listed.append(replace(job, array_task=",".join(tasks[start : start + _TASKS_PER_LIST])))
        return listed

    def _update_jobs(self, jobs: Sequence[Job], change: str) -> None:
        ids = [_job_specifier(job) for job in jobs]
        try_all(
            lambda batch: self._run("scontrol", "update", f"JobId={','.join(batch)}", change), batches(ids)
        )

    def _run(
        self,
        program: str,
        *arguments: str,
        script: str = "",
        check: bool = True,
        output: IO[bytes] | None = None,
    ) -> str:
        found = shutil.which(program, path=self._path)
        if not found:
            raise SlurmError(f"{program} is not in {self._path}; set slurm.bin_dir in the config")
        self.before_command()
        try:
            done = subprocess.run(
                # UTF-8 in any locale, as the output is read.
                [os.fsencode(found), *(argument.encode(errors="replace") for argument in arguments)],
                input=script.encode(),
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self._environment,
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


def _job_specifier(job: Job) -> str:
    """Returns the id by which scontrol changes only this job.

    An array's last task and its waiting tasks have the array's own id, which would address every task.
    """
    if job.array_task.isdigit():
        return f"{job.array_id}_{job.array_task}"
    if _PLAIN_TASKS.fullmatch(job.array_task):
        return f"{job.array_id}_[{job.array_task}]"
    return str(job.id)


def _binding_arguments(bindings: Sequence[Binding], with_ids: bool) -> list[str]:
    ids = ",".join(binding.instance_id for binding in bindings)
    arguments = [
        "update",
        "NodeName=" + ",".join(binding.node for binding in bindings),
        "NodeAddr=" + ",".join(binding.address for binding in bindings),
        "NodeHostname=" + ids,
    ]
    if with_ids:
        arguments += ["InstanceId=" + ids, "InstanceType=" + ",".join(b.instance_type for b in bindings)]
    return arguments
