"""The controller, through libslurm.

What pyslurm has no call for stays with scontrol: a node's InstanceId (so `nodes` and `bind`), settings as
scontrol spells them, an endless reservation, an empty AdminComment, and a range of an array's tasks. So do a
node's ActiveFeatures.
Jobs are read by squeue, since pyslurm would hold the whole queue in this process, and the GIL while it waits.
"""

import importlib
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from slurm_burst import hostlist
from slurm_burst.errors import BurstError
from slurm_burst.slurm.commands import error_for
from slurm_burst.slurm.parse import version
from slurm_burst.slurm.scontrol import Scontrol, batches, try_all
from slurm_burst.slurm.types import NO_ADDRESS, Job, NodeChange, SlurmError
from slurm_burst.text import printable


@cache
def _import_pyslurm() -> Any:
    # Left to itself it reads the default slurm.conf, and has every later C extension loaded RTLD_DEEPBIND.
    os.environ["PYSLURM_DISABLE_AUTO_INIT"] = "1"
    flags = sys.getdlopenflags()
    try:
        return importlib.import_module("pyslurm")
    except ImportError as error:
        raise BurstError(
            f"slurm.client is pyslurm, which cannot be imported: {error}. Install slurm-burst[pyslurm], "
            "compiled for this Slurm release, or set slurm.client to scontrol"
        ) from error
    finally:
        sys.setdlopenflags(flags)


class Pyslurm(Scontrol):
    """The client of slurmctld that calls libslurm where pyslurm can, and scontrol otherwise."""

    # libslurm holds one configuration for the whole process.
    _configured_for: ClassVar["Pyslurm | None"] = None

    def __init__(self, slurm_conf: str | None, bin_dir: Path | None = None) -> None:
        super().__init__(slurm_conf, bin_dir)
        self._slurm_conf = slurm_conf
        self._library = _import_pyslurm()

    def settings(self) -> Mapping[str, str]:
        settings = super().settings()
        ours, running = self._library.__version__, settings["SLURM_VERSION"]
        if version(ours)[:2] != version(running)[:2]:
            raise SlurmError(
                f"pyslurm {ours} does not fit Slurm {running}; "
                "install the pyslurm for that release, or set slurm.client to scontrol"
            )
        return settings

    def unbind(self, names: Sequence[str]) -> None:
        def modify(batch: Sequence[str]) -> None:
            each = ",".join(batch)
            self._modify_nodes(each, address=",".join([NO_ADDRESS] * len(batch)), hostname=each)

        try_all(modify, batches(names))

    def change_nodes(self, names: Sequence[str], state: NodeChange, reason: str = "") -> None:
        lists = map(hostlist.fold, batches(names))
        try_all(lambda each: self._modify_nodes(each, state=state, reason=printable(reason)), lists)

    def comment_jobs(self, jobs: Sequence[Job], comment: str) -> None:
        if comment:
            self._modify_jobs(jobs, f"AdminComment={comment}", admin_comment=comment)
        else:
            super().comment_jobs(jobs, comment)

    def allow_requeue(self, jobs: Sequence[Job], allowed: bool) -> None:
        self._modify_jobs(jobs, f"Requeue={int(allowed)}", is_requeueable=allowed)

    def start_jobs_after(self, jobs: Sequence[Job], delay: float) -> None:
        self._modify_jobs(jobs, f"StartTime=now+{delay:.0f}", begin_time=int(time.time()) + round(delay))

    def _first_to_answer(self) -> str:
        for index in range(sum(key.startswith("SlurmctldHost[") for key in self.settings())):
            with suppress(SlurmError), self._calling("ping"):
                return str(self._library.slurmctld.ping(index).hostname)
        return ""

    def _modify_nodes(self, names: str, **changes: str) -> None:
        with self._calling(f"updating {names}"):
            self._library.Node(names).modify(self._library.Node(**changes))

    def _modify_jobs(self, jobs: Sequence[Job], for_scontrol: str, **changes: object) -> None:
        def modify(job: Job) -> None:
            if job.holds_many_tasks or job.het_id == job.id:
                # Tasks may have started since the read, and pyslurm changes only one part of a job.
                self._update_jobs([job], for_scontrol)
                return
            with self._calling(f"updating job {job.id}"):
                self._library.Job(job.id).modify(self._library.JobSubmitDescription(**changes))

        try_all(modify, jobs)

    @contextmanager
    def _calling(self, request: str) -> Iterator[None]:
        if Pyslurm._configured_for is not self:
            # libslurm ends the process over a slurm.conf that it cannot read, so scontrol tries it first.
            self.settings()
            if Pyslurm._configured_for:
                self._library.slurm_fini()
            self._library.slurm_init(self._slurm_conf)
            Pyslurm._configured_for = self
        try:
            yield
        except self._library.RPCError as error:
            raise error_for(request, str(error)) from error
