"""Finds the GPUs of jobs where Slurm does not count them among a job's TRES.

squeue shows allocated GPUs only if AccountingStorageTRES has gres/gpu, which needs slurmdbd. What a job asked
for is no substitute: an exclusive job gets every GPU of its nodes. `scontrol --details show job` always has
the true number, as JOB_GRES. It is asked once for each run on nodes that have GPUs.
"""

import re
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from slurm_burst.slurm import parse
from slurm_burst.slurm.commands import Commands, scratch_file
from slurm_burst.slurm.squeue import job_specifier
from slurm_burst.slurm.types import Job, Node, SlurmError, SlurmUnreachable

_JOBS_PER_CALL = 500
_MANY_TASKS = 10
# MinCPUsNode comes next where a job has no JOB_GRES, and users' text follows it.
_JOB_GRES = re.compile(r"\n +(?:JOB_GRES=(\S*)|MinCPUsNode=)")

_Run = tuple[int, float, int, str]


class JobGpus:
    """The GPUs of the runs that have been asked about. `fill` may be called from any thread."""

    def __init__(self, commands: Commands, settings: Callable[[], Mapping[str, str]]) -> None:
        self._commands, self._settings = commands, settings
        self.nodes: Mapping[str, Node] = {}  # as last read
        self._known: dict[_Run, int] = {}
        self._lock = threading.Lock()

    def fill(self, jobs: dict[int, Job], forget_others: bool = False) -> None:
        """Sets `gpus`, and adds it to `tres`, in each of the jobs that has GPUs and does not show them."""
        unsure = {_run_of(job): job for job in jobs.values() if job.tres and self._may_hide_gpus(job)}
        if unsure and not self._gpus_are_uncounted():
            return
        with self._lock:
            found = {run: self._known[run] for run in unsure if run in self._known}
        found |= self._ask_by_array([job for run, job in unsure.items() if run not in found])
        new = [job for run, job in unsure.items() if run not in found]
        for start in range(0, len(new), _JOBS_PER_CALL):
            found |= self._ask_each(new[start : start + _JOBS_PER_CALL])
        with self._lock:
            if forget_others:
                self._known.clear()
            self._known |= found
        for run, gpus in found.items():
            if gpus:
                job = unsure[run]
                jobs[job.id] = replace(job, gpus=gpus, tres=f"{job.tres},gres/gpu={gpus}")

    def _may_hide_gpus(self, job: Job) -> bool:
        nodes = self.nodes
        return not job.gpus and any(name not in nodes or nodes[name].gpus for name in job.nodes)

    def _gpus_are_uncounted(self) -> bool:
        kinds, counted = (
            self._settings().get(key, "").lower().split(",") for key in ("GresTypes", "AccountingStorageTRES")
        )
        return "gpu" in kinds and "gres/gpu" not in counted

    def _ask_by_array(self, jobs: Sequence[Job]) -> dict[_Run, int]:
        """Asks once for each array with many of these jobs, which is far quicker than once for each task."""
        by_id, found = {job.id: job for job in jobs}, {}
        sizes = Counter(job.array_id for job in jobs)
        for array in (array for array, size in sizes.items() if size >= _MANY_TASKS):
            output, mark = self._show(f"show job {array}\n")
            for before, after in pairwise(output.split(mark)):
                # A second id is a user's text, and the task is then asked for alone.
                ids = re.findall(r"(?m)^JobId=(\d+) ", before)
                if len(ids) == 1 and int(ids[0]) in by_id and (gres := _JOB_GRES.search(after)):
                    found[_run_of(by_id[int(ids[0])])] = parse.gpus_in_gres(gres[1] or "")
        return found

    def _ask_each(self, jobs: Sequence[Job]) -> dict[_Run, int]:
        """Leaves out a job that Slurm has forgotten meanwhile."""
        between, found = _secret(), {}
        # `show hostnames` just prints its argument.
        output, mark = self._show("".join(f"show job {_only(j)}\nshow hostnames {between}\n" for j in jobs))
        for job, record in zip(jobs, output.split(f"\n{between}\n"), strict=False):
            if gres := _JOB_GRES.search(record.partition(mark)[2]):
                found[_run_of(job)] = parse.gpus_in_gres(gres[1] or "")
        return found

    def _show(self, script: str) -> tuple[str, str]:
        """Returns scontrol's output, and a mark that stands once in each job and that no user can guess.

        scontrol prints users' text unescaped, but none stands between a job's SubmitTime and its JOB_GRES.
        """
        secret = _secret()
        with scratch_file() as output:
            try:
                variables = {"SLURM_TIME_FORMAT": f"{secret}%s"}
                self._commands.run("scontrol", "-a", "-d", script=script, output=output, variables=variables)
            except SlurmError as error:
                # scontrol exits with 1 if any one job is missing, and still shows the others.
                if isinstance(error, SlurmUnreachable):
                    raise
            output.seek(0)
            return output.read().decode(errors="replace"), f"SubmitTime={secret}"


def _secret() -> str:
    return f"x{secrets.token_hex(6)}x"


def _run_of(job: Job) -> _Run:
    """A job's GPUs change only when it is requeued or resized."""
    return job.id, job.submitted_at, job.restarts, job.tres


def _only(job: Job) -> str:
    """The first id of an array or of a heterogeneous job would show all of its jobs."""
    if job.het_id == job.id:
        return f"{job.id}+0"
    return job_specifier(job) if job.array_id == job.id else str(job.id)
