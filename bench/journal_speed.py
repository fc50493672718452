"""Times `why` and `cost` on a journal of a million jobs, and `status` on 10,000 nodes.

    python bench/journal_speed.py [--jobs N] [--days N] [--keep DIRECTORY] [--takeover]

The jobs are made up, and go through the daemon's own recording and roll-up code. Each figure is a whole
command, from the start of Python, with a private Slurm for `why` to ask. With --takeover, the jobs are then
shared with a second controller whose journal is empty.
"""

import argparse
import json
import os
import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from slurm_burst.demo.private_slurm import PrivateSlurm
from slurm_burst.journal import accounts, books, lifetimes, runs
from slurm_burst.journal.events import JOURNAL_NAME
from slurm_burst.journal.shared import SharedFiles
from slurm_burst.journal.sharing import Sharing
from slurm_burst.journal.store import Journal
from slurm_burst.slurm.types import Job
from slurm_burst.status import NODES_NAME, STATES, STATUS_NAME, read_status

JOBS_PER_INSTANCE = 5
NODES = 10_000
USERS = 200
REPEATS = 5


def fill(path, jobs, days):
    """Each instance boots, runs five jobs that overlap, idles and ends. Each job has an event."""
    with closing(Journal(path)) as journal:
        journal.load()
    chance, now, instances = random.Random(1), time.time(), jobs // JOBS_PER_INSTANCE
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        for number in range(instances):
            launched = int(now - days * 86400 * (1 - number / instances))
            node, queue, batch = f"n{number % NODES}", f"q{number % 4}", []
            for id in range(number * JOBS_PER_INSTANCE + 1, (number + 1) * JOBS_PER_INSTANCE + 1):
                user, start = chance.randrange(USERS), min(now, launched + 60 + chance.randrange(600))
                end = min(now, start + int(chance.lognormvariate(6, 1.5)))
                times = {"submitted_at": launched, "started_at": start, "ends_at": end}
                who = {"user": f"user{user}", "account": f"account{user % 30}"}
                batch.append(Job(id, "COMPLETED", (node,), cpus=chance.choice((1, 2, 4)), **who, **times))
                db.execute(
                    "INSERT INTO events VALUES (?, ?, 'info', 'launch', 'asked', ?, '{}')",
                    (id, launched, node),
                )
                db.executemany(
                    "INSERT INTO subjects VALUES (?, ?)", ((f"job:{id}", id), (f"node:{node}", id))
                )
            runs.record(db, batch)
            end = min(now, max(job.ends_at for job in batch) + 300)
            kind, times = ("local", "r", "z", "t", "spot", 0.5), (launched, launched + 2, launched + 60, end)
            lifetimes.write(db, [lifetimes.InstanceRow(f"i{number}", node, f"{queue}/r", *kind, *times, "")])
        began = time.process_time()
        books.settle(db, now, effort=float("inf"))
        print(
            f"rolling up took {(time.process_time() - began) / days / 24 * 1000:.0f} ms per hour of history"
        )


def publish(state_dir):
    now, status = time.time(), read_status(state_dir)
    daemon = {"running": True, "pid": os.getpid(), "detached": False, "role": "active"}
    nodes = dict.fromkeys(STATES, 0) | {"busy": NODES // 50}
    status |= {"daemon": daemon | {"started_at": now, "last_pass_at": now}, "problems": {}}
    status["resources"] = {f"q/r{number}": {"nodes": nodes, "set_aside": ""} for number in range(50)}
    (state_dir / STATUS_NAME).write_text(json.dumps(status))
    row = {"resource": "q/r0", "state": "busy", "reason": "", "status": "running", "cloud": "local"}
    row |= {"zone": "z", "type": "t", "capacity": "spot", "address": "127.0.0.1", "price_per_hour": 0.5}
    rows = [row | {"node": f"n{n}", "instance": f"i-{n:017x}", "since": now} for n in range(NODES)]
    (state_dir / NODES_NAME).write_text(json.dumps(rows))


def measure(slurm, command):
    program = str(Path(sys.executable).with_name("slurm-burst"))
    clock, cpu = [], []
    for _ in range(REPEATS):
        began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        slurm.run(program, *command.split())
        clock.append(time.perf_counter() - began)
        cpu.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
    print(f"| `{command}` | {statistics.median(clock):.2f} s | {statistics.median(cpu):.2f} s |", flush=True)


def timed(journal, work):
    """The CPU time of one transaction."""
    began = time.process_time()
    journal.change(work)
    return time.process_time() - began


def take_over(path, shared):
    """Times each step that the two daemons would take between their passes."""
    now, store = time.time(), SharedFiles({"StateSaveLocation": str(shared)}, shared)
    spend = partial(accounts.spend_by_account, start=0, end=now)

    def repeat(name, journal, step, is_left):
        times = [timed(journal, step)]
        while journal.query(lambda db: db.execute(f"SELECT {is_left}").fetchone()[0]):
            times.append(timed(journal, step))
        print(f"{name}: {len(times)} steps, {sum(times):.0f} s in all, the longest {max(times):.2f} s")

    with closing(Journal(path)) as first, closing(Journal(shared / JOURNAL_NAME)) as second:
        first.change(partial(books.settle, now=now, effort=float("inf")))
        print(f"every account's spend of all time: {timed(first, spend):.3f} s")
        share = partial(Sharing(store.load().history).share, now=now)
        repeat("sharing every job", first, share, "EXISTS (SELECT 1 FROM unshared)")
        first.change(share)
        size = sum(each.stat().st_size for each in (shared / "slurm-burst").iterdir())
        print(f"the shared files: {size / 1e6:.0f} MB")
        sharing = Sharing(store.load().history)
        print(f"taking charge: {timed(second, sharing.catch_up):.2f} s")
        totals = [sum(each.query(spend).values()) for each in (first, second)]
        print(f"the accounts' spend at that moment: {totals[1]:.2f} of {totals[0]:.2f}")
        repeat(
            "reading older jobs", second, partial(sharing.share, now=now), "backlog_from NOTNULL FROM sharing"
        )
        repeat(
            "summing them up",
            second,
            partial(books.settle, now=now),
            f"settled_until < {now - 7200} FROM books",
        )
        print(f"the accounts' spend at the end: {sum(second.query(spend).values()):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--keep", type=Path, help="build the journal here, or use the one that is there")
    parser.add_argument("--takeover", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, PrivateSlurm(on_premises=1) as slurm:
        state_dir = (options.keep or Path(scratch)).resolve()
        state_dir.mkdir(exist_ok=True)
        if not (path := state_dir / JOURNAL_NAME).exists():
            fill(path, options.jobs, options.days)
        slurm.start()
        (slurm.directory / "slurm-burst.yaml").write_text(f"state_dir: {state_dir}\n")
        print(f"{options.jobs:,} jobs in {options.days} days: {path.stat().st_size / 1e6:.0f} MB")
        print(f"load average {os.getloadavg()[0]:.1f}; medians of {REPEATS}")
        print("| Command | Elapsed | CPU |\n|---|---|---|")
        publish(state_dir)
        whole, middle = f"--since {options.days + 1}d", options.days * 24 // 2
        for command in (
            *("status", "status --nodes", "why 1", f"why {options.jobs}", "why n1", "cost"),
            *(f"cost --by {group} {whole}" for group in ("account", "user", "queue", "day", "job")),
            *(f"cost --by {group} --apportion {whole}" for group in ("account", "job")),
            f"cost --by account --by type --by day {whole}",
            f"cost --by job --since {middle + 30}h --until {middle}h",
        ):
            measure(slurm, command)
        if options.takeover:
            (shared := Path(scratch) / "shared").mkdir()
            take_over(path, shared)


if __name__ == "__main__":
    main()
