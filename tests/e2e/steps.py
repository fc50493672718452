"""Configs and steps that several scenarios share."""

import re
import time

import pytest

from slurm_burst.status import read_status

# Google's library takes seconds to load.
CLOUDS = ["aws", pytest.param("gcp", marks=pytest.mark.long)]
NEVER_IDLE = 3600
SHORTAGE = {"aws": "InsufficientInstanceCapacity", "gcp": "ZONE_RESOURCE_POOL_EXHAUSTED"}


def resource(*sources, **settings):
    """Four nodes of one CPU, so that each job has its own. With the shape given, `conf` asks no cloud."""
    size = {} if "nodes" in settings else {"max_nodes": 4}
    return {**size, "cpus": 1, "memory": "1GiB", **settings, "sources": list(sources)}


def queues(idle_time=2, sync=None, **resources):
    """A queue for each resource: `queues(a=...)` has the nodes a-r-1 and up."""
    listed = {name: {"idle_time": idle_time, "resources": {"r": each}} for name, each in resources.items()}
    return {"queues": listed, "sync": sync or {}}


def boot_nothing(*standins):
    """Their machines run no process at all, which makes hundreds of them cheap."""
    for standin in standins:
        standin.on_boot = lambda machine: None


def break_hook(site, name):
    (site.directory / f"hooks/slurm-burst-{name}").write_text("#!/bin/sh\nexit 1\n")


def delete_journal(site):
    for path in site.state_dir.glob("journal.db*"):
        path.unlink()


def status(site):
    """What `status --json` prints, without the cost of a process."""
    return read_status(site.state_dir)


def problems(site):
    return "\n".join(f"{subject}: {text}" for subject, text in status(site)["problems"].items())


def outlast_grace(site):
    """Until the daemon has made a pass later than an orphan would have lived, however slow this host is."""
    sync = site.config["sync"]
    for seconds in (0, 2 * sync["interval"], max(sync["orphan_grace"], sync["settle_time"]), 0):
        site.wait_for_pass(after=time.time() + seconds)


def power_up(site, *nodes):
    """Returns their machines once Slurm has their addresses."""
    site.scontrol("update", f"NodeName={','.join(nodes)}", "State=POWER_UP")
    return [site.wait_until(lambda node=node: bound_to(site, node), f"{node} is bound") for node in nodes]


def power_down(site, *nodes):
    site.scontrol(
        "update", f"NodeName={','.join(nodes)}", "State=POWER_DOWN_FORCE", "Reason=slurm-burst: test"
    )


def bound_to(site, node):
    """The live machine that Slurm names for the node, or None."""
    words = re.split(r"[\s=]", site.scontrol("--all", "show", "node", node))
    return next((machine for machine in site.live() if machine.id in words), None)


def wait_until_up(site, node):
    site.wait_for_node(
        node, without=("POWERED_DOWN", "POWERING_UP", "POWERING_DOWN", "NOT_RESPONDING", "DOWN")
    )


def wait_until_free(site, node):
    site.wait_for_node(node, "IDLE", "POWERED_DOWN", without=("DRAIN",))


def warm_up(site, nodes):
    """Before slurmctld restarts under a job. `slurmd -b`, which only test machines use, is vague by a second
    about its boot time, and Slurm takes a boot after the node's last answer for a reboot.
    """
    site.srun(f"--nodes={nodes}", "sleep", "2")


def submit_long_job(site, *options):
    """Each run notes the name of its first node, and goes on until `finish`."""
    script = (
        "echo $SLURMD_NODENAME >>runs-$SLURM_JOB_ID; until [ -e finish-$SLURM_JOB_ID ]; do sleep 0.5; done"
    )
    return site.sbatch(script, *options)


def runs(site, job):
    path = site.directory / f"runs-{job}"
    return path.read_text().split() if path.exists() else []


def wait_for_run(site, job, number=1):
    """Returns the machine that runs the job's script."""
    site.wait_until(lambda: len(runs(site, job)) >= number, f"job {job} has begun run {number}")
    node = runs(site, job)[-1]
    return site.wait_until(lambda: [m for m in site.live() if f"is node {node}\n" in m.console])[-1]


def finish(site, *jobs):
    for job in jobs:
        (site.directory / f"finish-{job}").touch()
    for job in jobs:
        site.wait_for_job(job)


def finish_undisturbed(site, *jobs):
    finish(site, *jobs)
    assert [(len(runs(site, job)), site.job(job, "RestartCnt")) for job in jobs] == [(1, "0")] * len(jobs)


def run_each_kind_of_job(site):
    batch = site.sbatch("srun printenv SLURM_NODEID | sort", "--nodes=2")
    array = site.sbatch("echo task $SLURM_ARRAY_TASK_ID", "--array=1-2")
    assert site.srun("echo", "interactive").stdout == "interactive\n"
    site.wait_for_job(batch)
    site.wait_for_job(array)
    assert site.output(batch) == "0\n1\n"
    assert sorted(site.output(array).splitlines()) == ["task 1", "task 2"]
    assert site.job(batch, "RestartCnt") == "0"
