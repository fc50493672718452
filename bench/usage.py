"""What processes cost, from /proc and the clock."""

import os
import re
import statistics
import time
from contextlib import suppress
from pathlib import Path


def _ticks(path, first):
    fields = Path(path).read_text().rpartition(")")[2].split()
    return (int(fields[first]) + int(fields[first + 1])) / os.sysconf("SC_CLK_TCK")


def own_cpu(pid):
    """Seconds, over all its threads."""
    return _ticks(f"/proc/{pid}/stat", 11)


def children_cpu(pid):
    return _ticks(f"/proc/{pid}/stat", 13)


def main_thread_cpu(pid):
    return _ticks(f"/proc/{pid}/task/{pid}/stat", 11)


def _megabytes(path, field):
    return int(re.search(rf"(?m)^{field}:\s+(\d+)", Path(path).read_text())[1]) * 1024 / 1e6


def peak_memory(pid):
    return _megabytes(f"/proc/{pid}/status", "VmHWM")


def prolog_memory():
    """Megabytes for each job that is in its PrologSlurmctld, with shared pages split among their users."""
    jobs = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, TypeError):
            if job := re.search(rb"SLURM_JOB_ID=(\d+)", (process / "environ").read_bytes()):
                jobs[job[1]] = jobs.get(job[1], 0) + _megabytes(process / "smaps_rollup", "Pss")
    return list(jobs.values())


def median_seconds(action, runs, pause=0.0):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
        time.sleep(pause)
    return statistics.median(times)
