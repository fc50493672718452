"""The soak that `scripts/soak` runs. Its file name keeps it out of the ordinary suite.

Jobs and faults come throughout. The daemon is killed again and again in the first half. In the second half
one daemon lives on, and its memory is sampled.
"""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import median

from tests.e2e.steps import problems, queues, resource, status
from tests.soak.faults import FAULTS, daemon_kill

# Mean seconds between two.
JOBS_EVERY, FAULTS_EVERY, KILLS_EVERY = 3, 6, 20
LONGEST_QUEUE = 16
TIME_TO_DRAIN = 600
MOST_GROWTH_MIB = 3
# srun gives up if slurmctld stops in the middle of its request, on any cluster. Only then is it run again.
CUT_OFF = "Unable to (confirm allocation|create step) for job.*(reset by peer|Zero Bytes)"


class Faults:
    """Those in force, at most one of a kind on each cloud."""

    def __init__(self, site, random):
        self._site, self._random = site, random
        self._in_force = {}
        self.injected = Counter()

    def inject(self, name, fault, standin=None):
        if (name, standin) not in self._in_force:
            steps = fault(self._site, standin, self._random)
            if (seconds := next(steps, None)) is not None:
                self._in_force[name, standin] = time.monotonic() + seconds, steps
                self.injected[name] += 1

    def inject_any(self):
        name = self._random.choice(list(FAULTS))
        if name != "reload" or self._site.daemons:
            self.inject(name, FAULTS[name], self._random.choice(self._site.standins))

    def undo(self, due_by):
        for key, (until, steps) in list(self._in_force.items()):
            if until <= due_by:
                del self._in_force[key]
                next(steps, None)


def start(site):
    ec2, gce = site.ec2, site.gce
    settings = {"max_nodes": 4, "boot_timeout": 60}
    config = queues(
        idle_time=5,
        sync={
            "interval": 1,
            "health_interval": 2,
            "orphan_grace": 10,
            "settle_time": 10,
            "backoff": 5,
            "max_backoff": 20,
            "job_losses": 100,  # the faults strike at random, and nobody releases a held job
        },
        aws=resource(ec2.source(capacity="spot"), ec2.source(), placement="cluster", **settings),
        gcp=resource(gce.source(capacity="spot"), gce.source(), placement="cluster", **settings),
        both=resource(ec2.source(), gce.source(), **settings),
    )
    site.start(config, daemon=False)
    for standin in site.standins:
        site.machines(standin).own_hosts = os.geteuid() == 0
    # slurmctld forgets a finished job after five minutes.
    site.slurm.configure({"JobCompType": "jobcomp/filetxt", "JobCompLoc": site.directory / "ended"})
    site.restart_slurmctld()
    site.start_daemon()


def submit(site, random):
    """Returns how many jobs that makes."""
    option, jobs = random.choice([("--nodes=1", 1), ("--nodes=2", 1), ("--nodes=3", 1), ("--array=1-3", 3)])
    step = f"srun sleep {random.randint(1, 12)}"
    cut_off = f"grep -qE '{CUT_OFF}' jobs/$SLURM_JOB_ID.out"
    script = f"({step} || ({cut_off} && {step})) && echo $SLURM_JOB_ID >>finished"
    site.sbatch(script, option, f"--partition={random.choice(list(site.config['queues']))}")
    return jobs


def queue_length(site):
    return len(site.slurm.run("squeue", "--noheader", "--array").stdout.splitlines())


def resident_mib(site):
    text = Path(f"/proc/{site.daemons[0].pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", text)[1]) / 1024


def nodes_with_two_instances(site):
    with site.ec2.lock, site.gce.lock:
        running = [machine for machine in site.live() if machine.state == "running"]
    names = Counter(
        name for machine in running for name in set(re.findall(r"is node (\S+)", machine.console))
    )
    return [name for name, count in names.items() if count > 1]


def churn(site, faults, random, seconds, kills):
    """Returns how many jobs it submitted and, without `kills`, the daemon's memory at each step."""
    submitted, memory = 0, []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        if random.random() < 1 / JOBS_EVERY and queue_length(site) < LONGEST_QUEUE:
            submitted += submit(site, random)
        if random.random() < 1 / FAULTS_EVERY:
            faults.inject_any()
        if not kills:
            memory.append(resident_mib(site))
        elif random.random() < 1 / KILLS_EVERY:
            faults.inject("daemon kill", daemon_kill)
        faults.undo(due_by=time.monotonic())
        assert all(daemon.running for daemon in site.daemons.values()), "the daemon ended by itself"
        assert nodes_with_two_instances(site) == []
        time.sleep(1)
    faults.undo(due_by=float("inf"))
    return submitted, memory


def story(site, job):
    """Its output, and what both logs say of it."""
    output = site.directory / f"jobs/{job}.out"
    logs = site.daemon_log() + (site.directory / "log/slurmctld.log").read_text()
    mentions = re.findall(rf"(?m)^.*(?:jobs=|JobId=|\(){job}\b.*$", logs)
    return "\n".join(["", f"Job {job}:", output.read_text() if output.exists() else "", *mentions])


def test_soak(site, capsys):
    minutes, seed = int(os.environ["SOAK_MINUTES"]), int(os.environ["SOAK_SEED"])
    random, faults = Random(seed), Faults(site, Random(f"faults {seed}"))
    start(site)
    early, _ = churn(site, faults, random, minutes * 30, kills=True)
    late, memory = churn(site, faults, random, minutes * 30, kills=False)
    site.wait_until(lambda: not queue_length(site), "the queue is empty", TIME_TO_DRAIN, pause=1)
    site.wait_for_zero()
    site.wait_until(lambda: not (site.ec2.groups or site.gce.groups), "no placement group is left")
    with suppress(AssertionError):
        site.wait_until(lambda: not (status(site)["instances"] or problems(site)))
    assert (status(site)["instances"], problems(site)) == (0, "")

    # A requeue leaves a record too, so each job's last one counts.
    records = re.findall(r"(?m)^JobId=(\d+) .*? JobState=(\w+)", (site.directory / "ended").read_text())
    states = dict(records)
    finished = set((site.directory / "finished").read_text().split())
    # The first third is for the SDKs to load and the caches to fill.
    third = len(memory) // 3
    middle, last = median(memory[third : 2 * third]), median(memory[2 * third :])
    figures = {
        "Run": f"{minutes} minutes on Slurm {'{}.{:02}'.format(*site.slurm.version)}, seed {seed}",
        "Jobs": f"{early + late} submitted, {list(states.values()).count('COMPLETED')} completed, "
        f"{len(records) - len(states)} requeues",
        "Instances": f"{len(site.ec2.machines)} on EC2, {len(site.gce.machines)} on Compute Engine, "
        f"{len(site.live())} left",
        "Faults": ", ".join(f"{count} {name}" for name, count in faults.injected.most_common()),
        "Memory": f"{middle:.1f} MiB in the middle third of the second half, {last:.1f} MiB in the last",
    }
    with capsys.disabled():
        print("", *(f"{name:<10}{text}" for name, text in figures.items()), sep="\n")
    unfinished = [job for job, state in states.items() if state != "COMPLETED"]
    assert not unfinished, "".join(story(site, job) for job in unfinished)
    assert len(finished) == len(states) == early + late
    assert "Traceback" not in site.daemon_log()
    assert last - middle <= MOST_GROWTH_MIB
