"""Times `slurm-burst export` on a journal of a million jobs, and measures its peak memory.

    python bench/export_speed.py [--jobs N] [--days N] [--keep DIRECTORY]

The jobs are made up, and go through the daemon's own recording and roll-up code. Each figure is one whole
command, from the start of Python until its file is on the disk.
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from slurm_burst.journal import books, lifetimes, runs
from slurm_burst.journal.events import JOURNAL_NAME
from slurm_burst.journal.store import Journal
from slurm_burst.slurm.types import Job

JOBS_PER_GROUP = 5
NODES = 10_000
USERS = 200


def made_up_jobs(chance, group, nodes, launched):
    """Five jobs that overlap, each with a name of its own. One job in 25 is requeued once."""
    for id in range(group * JOBS_PER_GROUP + 1, (group + 1) * JOBS_PER_GROUP + 1):
        user, start = chance.randrange(USERS), launched + 60 + chance.randrange(600)
        end, cpus = start + min(20_000, int(chance.lognormvariate(6, 1.5))), chance.choice((4, 8, 16))
        job = Job(id, "COMPLETED", nodes, ("cpu",), id, user=f"user{user}", account=f"account{user % 30}")
        job = replace(job, name=f"align-sample-{id}", qos="normal", exit_code="0:0", cpus=cpus)
        job = replace(job, tres=f"cpu={cpus},mem={cpus * 2}G,node={len(nodes)},billing={cpus}")
        yield replace(job, submitted_at=launched, started_at=start, ends_at=end)
        if id % 25 == 0:
            yield replace(job, restarts=1, submitted_at=end + 1, started_at=end + 20, ends_at=end + 300)


def fill(path, jobs, days):
    """Each group of jobs has new instances: one, or for every tenth group four."""
    with closing(Journal(path)) as journal:
        journal.load()
    chance, now, groups, count = random.Random(1), time.time(), jobs // JOBS_PER_GROUP, 0
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        for group in range(groups):
            launched = int(now - 2 * 86400 - days * 86400 * (1 - group / groups))
            numbers = range(count, count := count + (1 if group % 10 else 4))
            nodes = tuple(f"n{number % NODES}" for number in numbers)
            batch = list(made_up_jobs(chance, group, nodes, launched))
            runs.record(db, batch)
            kind = (f"q{group % 4}/r", "aws", "us-east-1", "us-east-1a", "c6i.4xlarge", "spot", 0.5)
            times = (launched, launched + 2, launched + 60, max(job.ends_at for job in batch) + 300)
            lifetimes.write(
                db,
                (
                    lifetimes.InstanceRow(f"i-{number:017x}", node, *kind, *times, "idle", "default", False)
                    for number, node in zip(numbers, nodes, strict=True)
                ),
            )
        books.settle(db, now, effort=float("inf"))


def measure(title, config, *options):
    program = Path(sys.executable).with_name("slurm-burst")
    began = time.perf_counter()
    process = subprocess.Popen([program, "export", "--config", config, *options], cwd=config.parent)
    _, status, used = os.wait4(process.pid, 0)
    elapsed, process.returncode = time.perf_counter() - began, status
    assert status == 0
    lines = 0
    for path in (config.parent / "out").iterdir():
        with path.open("rb") as file:
            lines += sum(1 for _ in file)
        path.unlink()
    cpu, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6
    print(f"| {title} | {lines:,} | {elapsed:.1f} s | {cpu:.1f} s | {megabytes:.0f} MB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--keep", type=Path, help="build the journal here, or use the one that is there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        state_dir, config = (options.keep or Path(scratch)).resolve(), Path(scratch, "slurm-burst.yaml")
        state_dir.mkdir(exist_ok=True)
        if not (state_dir / JOURNAL_NAME).exists():
            # A child's peak memory starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(fill, state_dir / JOURNAL_NAME, options.jobs, options.days).result()
        config.write_text(f"cluster: hpc1\nstate_dir: {state_dir}\n")
        Path(scratch, "out").mkdir()
        print(f"load average {os.getloadavg()[0]:.1f}")
        print("| Export | Lines | Elapsed | CPU | Peak memory |\n|---|---|---|---|---|")
        measure("JSON Lines", config, "--output=out/jobs")
        measure("CSV", config, "--output=out/jobs", "--format=csv")
        measure("JSON Lines, with a new cursor", config, "--cursor=cursor", "--directory=out")
        measure("The same again, with nothing new", config, "--cursor=cursor", "--directory=out")
        measure("FOCUS", config, "--output=out/charges", "--format=focus", f"--since={options.days + 3}d")


if __name__ == "__main__":
    main()
