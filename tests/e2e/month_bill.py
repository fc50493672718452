"""A bill worked out from sacct and the stand-in cloud's record alone, by the rules in docs/cost.md.

It imports nothing of the product's accounting, and is as plain as can be: it looks at one second at a time.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from slurm_burst import hostlist


class Run(NamedTuple):
    job: str
    user: str
    account: str
    nodes: list
    start: int
    end: int
    share: float  # the largest of its parts of a node's CPUs, memory and GPUs


class Charge(NamedTuple):
    job: str
    user: str
    account: str
    part: str  # boot, jobs or idle


def runs_in_sacct(site, node_size):
    """The jobs that ran. `node_size` has a node's TRES, with memory in MiB."""
    fields = "JobID,User,Account,NodeList,Start,End,AllocTRES"
    options = ["--allusers", "--allocations", "--noheader", "--parsable2", "--noconvert"]
    command = [
        "sacct",
        *options,
        "--starttime=now-60days",
        "--endtime=now",
        "--state=CD",
        f"--format={fields}",
    ]
    runs = []
    for line in site.slurm.run(*command, environment={"SLURM_TIME_FORMAT": "%s"}).stdout.splitlines():
        job, user, account, nodes, start, end, tres = line.split("|")
        nodes, given = hostlist.expand(nodes), dict(pair.split("=") for pair in tres.split(","))
        share = max(int(given.get(key, "0").rstrip("M")) / len(nodes) / n for key, n in node_size.items())
        runs.append(Run(job, user, account, nodes, int(start), int(end), share))
    return runs


def bill(runs, instances, price_per_hour, since, until):
    """By Charge, the cost in that period. An instance is its node, its start and its end."""
    costs = defaultdict(float)
    for node, start, end in instances:
        here = [run for run in runs if node in run.nodes and run.start < end and run.end > start]
        first, last = min(run.start for run in here), max(run.end for run in here)
        for second in range(round(max(start, since)), round(min(end, until))):
            if second < first:
                part, payers = "boot", here  # in this month, all of an instance's jobs wait for its boot
            elif second < last:
                part, payers = "jobs", [run for run in here if run.start <= second < run.end]
            else:
                part, payers = "idle", [run for run in here if run.end == last]
            for run in payers:
                weight = run.share / sum(each.share for each in payers)
                costs[Charge(run.job, run.user, run.account, part)] += weight * price_per_hour / 3600
    return costs


def total_by(costs, field, **only):
    totals = Counter()
    for charge, cost in costs.items():
        if only.items() <= charge._asdict().items():
            totals[getattr(charge, field)] += cost
    return dict(totals)
