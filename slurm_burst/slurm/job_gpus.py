"""Finds the GPUs of jobs where Slurm does not count them among a job's TRES.

squeue shows allocated GPUs only if AccountingStorageTRES has gres/gpu, which needs slurmdbd. What a job asked
for is no substitute: an exclusive job gets every GPU of its nodes. `scontrol --details show job` always has
the true number, as JOB_GRES. It is asked once for each run on nodes that have GPUs.
"""

import re
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from slurm_burst.slurm import parse
from slurm_burst.slurm.commands import Commands, scratch_file
from slurm_burst.slurm.squeue import job_specifier
from slurm_burst.slurm.types import Job, Node, SlurmError, SlurmUnreachable

_JOBS_PER_CALL = 500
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
        new = [job for run, job in unsure.items() if run not in found]
        for start in range(0, len(new), _JOBS_PER_CALL):
            found |= self._ask(new[start : start + _JOBS_PER_CALL])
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

    def _ask(self, jobs: Sequence[Job]) -> dict[_Run, int]:
        """Leaves out a job that Slurm has forgotten meanwhile.

        scontrol prints users' text unescaped, so two marks that they cannot guess show where to read.
        `show hostnames` prints the first between jobs. The second is in each time, and no text of a user's
        stands between a job's SubmitTime and its JOB_GRES.
        """
        between, in_times = (f"x{secrets.token_hex(6)}x" for _ in range(2))
        script = "".join(f"show job {_only(job)}\nshow hostnames {between}\n" for job in jobs)
        with scratch_file() as output:
            try:
                variables = {"SLURM_TIME_FORMAT": f"{in_times}%s"}
                self._commands.run("scontrol", "-a", "-d", script=script, output=output, variables=variables)
            except SlurmError as error:
                # scontrol exits with 1 if any one job is missing, and still shows the others.
                if isinstance(error, SlurmUnreachable):
                    raise
            output.seek(0)
            # scontrol may echo each line of its input, which has the mark too.
            records = output.read().decode(errors="replace").split(f"\n{between}\n")
        found = {}
        for job, record in zip(jobs, records, strict=False):
            if gres := _JOB_GRES.search(record.partition(f"SubmitTime={in_times}")[2]):
                found[_run_of(job)] = parse.gpus_in_gres(gres[1] or "")
        return found


def _run_of(job: Job) -> _Run:
    """A job's GPUs change only when it is requeued or resized."""
    return job.id, job.submitted_at, job.restarts, job.tres


def _only(job: Job) -> str:
    """The first id of an array or of a heterogeneous job would show all of its jobs."""
    if job.het_id == job.id:
        return f"{job.id}+0"
    return job_specifier(job) if job.array_id == job.id else str(job.id)
