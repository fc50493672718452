"""The scale trials. slurmctld, the jobs, the daemon and the SDKs are real, but no slurmd runs."""

import math
import re
import resource
import select
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path

from bench import usage
from bench.sites import SlurmBurst, ten_resources
from tests.harness import offline

IDLE_SETTLE, IDLE_WINDOW = 60, 60
# Calls a second: EC2's refill for each Describe action, and Compute Engine's 1,500 a minute.
READ_QUOTAS = {"aws": 20, "gcp": 25}
_TAG_WRITES = ("CreateTags", "instances.setLabels")  # these have quotas of their own
_REGISTERED = "Arch=x86_64 Version=26.05 OS=Linux 6.1.0-37-cloud-amd64 #1 SMP PREEMPT_DYNAMIC CPULoad=$$"
# Once the file `up` exists, these stand in for every slurmd: booting nodes read as registered, and their jobs
# as running. Every node's line changes at every read, which is the worst case for the daemon's parser.
_FILTERS = {
    "scontrol": '[ -e {here}/up ] && [ "$*" = "-a show nodes" ] || exec /usr/bin/scontrol "$@"\n'
    "echo >>{here}/reads\n"
    f'/usr/bin/scontrol "$@" | sed "s/+NOT_RESPONDING//; s/+POWERING_UP//; s/CPULoad=/{_REGISTERED}/"',
    "squeue": '[ -e {here}/up ] || exec /usr/bin/squeue "$@"\n'
    '/usr/bin/squeue "$@" | sed s/CONFIGURING/RUNNING/g',
}
_COMMANDS = (["status"], ["why", "q-r0-1"], ["cost"], ["events"], ["conf"], ["check"])


def idle(cloud, nodes):
    with SlurmBurst(cloud) as site:
        site.install(ten_resources(site, nodes))
        pid = site.daemons[0].pid
        time.sleep(IDLE_SETTLE)
        before = usage.own_cpu(pid) + usage.children_cpu(pid)
        time.sleep(IDLE_WINDOW)
        return {"idle_percent": 100 * (usage.own_cpu(pid) + usage.children_cpu(pid) - before) / IDLE_WINDOW}


def fleet(cloud, nodes):
    """Fills the cluster in one burst of 50 jobs, then measures the running fleet."""
    with SlurmBurst(cloud) as site, ExitStack() as stack:
        filters = _write_filters()
        layout = ten_resources(site, nodes)
        site.install(
            layout, source=_launch_bucket(site, max(nodes, 1000), 2), slurm={"bin_dir": str(filters)}
        )
        site.boot_in(None)
        time.sleep(3)
        figures = {"gate_ms": _time_gate(site), "hook_ms": _time_hook(site, layout)}
        began = time.time()
        site.submit_evenly(layout, jobs=50)
        site.wait_for_addresses(nodes)
        figures |= {"burst_seconds": time.time() - began, "launches": site.standin.count("launch")}
        figures["waiter_mb"] = max(usage.prolog_memory(), default=None)
        ports = _listen_as_slurmds(site, stack)
        (filters / "up").touch()
        site.wait_until(lambda: _busy(site) == nodes == len(ports.poll(0)), patience=300, pause=1)
        figures |= _routine(site, filters / "reads")
        for name, *arguments in _COMMANDS:
            command = partial(site.burst, name, *arguments, check=name != "check")
            figures[f"{name}_seconds"] = usage.median_seconds(command, 5 if name == "status" else 1)
        assert _busy(site) == len(site.live()) == nodes
        return figures | {"memory_mb": usage.peak_memory(site.daemons[0].pid)}


def pacing(nodes, refill):
    """A burst past EC2's bucket of 1,000 instances, with a one-node job 10 s behind it."""
    with SlurmBurst("aws") as site:
        layout = ten_resources(site, nodes)
        site.install(
            layout | {"small": (1, site.standin.types[:1])}, source=_launch_bucket(site, 1000, refill)
        )
        site.boot_in(None)
        site.submit_evenly(layout, jobs=50)
        time.sleep(10)
        submitted = time.time()
        site.sbatch("sleep 9999", "--constraint=small")
        site.wait_until(lambda: site.node("q-small-1", "NodeAddr").startswith("127."), patience=300)
        small = time.time() - submitted
        site.wait_until(lambda: len(site.live()) > nodes, patience=300)
        site.wait_for_addresses(nodes + 1)
        births = [machine.created_at for machine in site.live()]
        restarts = site.slurm.run(
            "squeue", "--noheader", "--states=all", "--Format=RestartCnt"
        ).stdout.split()
        return {
            "pace_percent": 100 * (nodes + 1 - 1000) / refill / (max(births) - min(births)),
            "small_job_seconds": small,
            "throttled": site.standin.throttled,
            "failed": sum(map(int, restarts)) + len(site.standin.machines) - nodes - 1,
        }


def array(cloud, nodes, scheduler=None):
    """5,000 one-CPU tasks on 16-CPU nodes, until each node that they need has an address."""
    with SlurmBurst(cloud) as site:
        settings = {"MaxArraySize": 5001, "SchedulerParameters": scheduler}
        site.install({"r": (nodes, site.standin.types[:1])}, cpus=16, settings=settings)
        site.boot_in(None)
        needed = min(nodes, math.ceil(5000 / 16))
        began = time.time()
        site.sbatch("sleep 9999", "--array=1-5000", "--mem=100")
        site.wait_until(lambda: len(site.live()) >= needed, patience=900)
        site.wait_for_addresses(needed)
        first = min(machine.created_at for machine in site.live())
        return {
            "launches": site.standin.count("launch"),
            "first_seconds": first - began,
            "last_seconds": time.time() - began,
        }


def _launch_bucket(site, size, refill):
    """Changes EC2's limit as a quota increase would, and returns the source settings that say so."""
    if site.standin.cloud != "aws":
        return {}
    site.standin.enable_buckets(launched=(size, refill))
    return {"launch_burst": size, "launch_rate": refill}


def _write_filters():
    here = Path(tempfile.mkdtemp())
    for name, text in _FILTERS.items():
        (here / name).write_text(f"#!/bin/sh\n{text.format(here=here)}\n")
        (here / name).chmod(0o755)
    (here / "strigger").symlink_to("/usr/bin/strigger")
    return here


def _listen_as_slurmds(site, stack):
    """Opens each node's port, which the daemon tries once. The poll object shows those that it has tried."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    ports = select.poll()
    for address, port in re.findall(
        r" NodeAddr=(127\S+) .*? Port=(\d+)", site.scontrol("-o", "show", "nodes")
    ):
        ports.register(stack.enter_context(socket.create_server((address, int(port)))), select.POLLIN)
    return ports


def _time_program(command, environment, pause):
    return 1000 * usage.median_seconds(
        lambda: subprocess.run(command, env=environment, check=True), 15, pause
    )


def _time_gate(site):
    """For a job on another node, while all of ours are cold and so must be searched."""
    gate = re.search(r"PrologSlurmctld=(\S+)", site.slurm.include_file.read_text())[1]
    return _time_program([gate], {"SLURM_JOB_NODELIST": "local[1-16]"}, 0.02)


def _time_hook(site, layout):
    """With Slurm's own bare environment, and every second node, so that the hostlist does not fold."""
    nodes = ",".join(
        f"q-{name}-[{','.join(map(str, range(1, size + 1, 2)))}]" for name, (size, _) in layout.items()
    )
    assert site.daemons[0].running  # or the hook would start one, without the socket guard
    hook = [offline.INSTALLED / "slurm-burst-resume", nodes]
    return _time_program(hook, {"SLURM_CONF": str(site.slurm.conf)}, 0.2)


def _busy(site):
    return sum(each["nodes"]["busy"] for each in site.status()["resources"].values())


def _routine(site, reads):
    """Over whole cycles of the listing. Passes run on the main thread, and cloud reads on the others."""
    pid, calls = site.daemons[0].pid, site.standin.calls

    def listings():
        times = [call.at for call in calls if call.kind == "list" and not call.by_id]
        return sum(later - earlier > 4 for earlier, later in pairwise(times))

    def at_listing(number):
        site.wait_until(lambda: listings() >= number, patience=200, pause=0.05)
        passing = usage.main_thread_cpu(pid)
        return Counter(
            at=time.time(),
            calls=sum(call.action not in _TAG_WRITES for call in calls),
            passes=reads.stat().st_size,
            passing=passing + usage.children_cpu(pid),
            reading=usage.own_cpu(pid) - passing,
        )

    cycles, first = 2, listings() + 1
    before, used = at_listing(first), at_listing(first + cycles)
    used.subtract(before)
    per_pass, per_listing = used["passing"] / used["passes"], used["reading"] / cycles
    return {
        "pass_cpu_seconds": per_pass,
        "listing_cpu_seconds": per_listing,
        "routine_cpu_seconds": per_pass + per_listing,
        "quota_percent": 100 * used["calls"] / used["at"] / READ_QUOTAS[site.standin.cloud],
    }
