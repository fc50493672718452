"""How long a burst of instances takes to learn its node names from slurmctld."""

import queue
import re
import subprocess
import threading
import time

from bench import usage
from bench.sites import SlurmBurst, ten_resources
from bench.trials import CHECKOUT

BOOT = 30
PARTS = CHECKOUT / "slurm_burst/node/sh"


def names(cloud, nodes, burst):
    """Each instance runs the node script's own `wait_for_name`."""
    with SlurmBurst(cloud) as site:
        site.install(ten_resources(site, nodes))
        site.boot_in(None)
        booting, named = queue.SimpleQueue(), site.slurm.make_directory("named")
        site.standin.on_boot = booting.put
        site.submit_evenly(ten_resources(site, burst), jobs=50)
        machines = [booting.get(timeout=60) for _ in range(burst)]
        site.wait_for_addresses(burst)
        # Started ahead and held, since this process could not start them as fast as instances boot.
        lookups = [_look_up_name(site, machine, named) for machine in machines]
        controller = int((site.directory / "run/slurmctld.pid").read_text())
        late = max(0, time.time() + 1 - machines[0].created_at - BOOT)
        booted_at = {machine.id: machine.created_at + BOOT + late for machine in machines}
        time.sleep(max(0, booted_at[machines[0].id] - 1 - time.time()))
        reads, cpu = _reads_of_all_nodes(site), usage.own_cpu(controller)
        answers, done = [], threading.Event()

        def probe():
            while not done.wait(0.2):
                answers.append(usage.median_seconds(lambda: site.scontrol("show", "job", "1"), 1))

        threading.Thread(target=probe, daemon=True).start()
        nodes_cpu = usage.children_cpu("self")
        for machine, lookup in zip(machines, lookups, strict=True):
            time.sleep(max(0, booted_at[machine.id] - time.time()))
            lookup.stdin.close()
        assert not any(lookup.wait(300) for lookup in lookups)
        done.set()
        assert len({(named / id / "name").read_text() for id in booted_at}) == burst
        return {
            "burst": burst,
            "name_seconds": max((named / id / "name").stat().st_mtime - at for id, at in booted_at.items()),
            "reads_of_all_nodes": _reads_of_all_nodes(site) - reads,
            "slurmctld_cpu_seconds": usage.own_cpu(controller) - cpu,
            "nodes_cpu_seconds": usage.children_cpu("self") - nodes_cpu,
            "slowest_answer_seconds": max(answers, default=0),
        }


def _reads_of_all_nodes(site):
    return int(re.search(r"REQUEST_NODE_INFO +\(.*?count:(\d+)", site.slurm.run("sdiag").stdout)[1])


def _look_up_name(site, machine, named):
    """Starts when its input ends, at the lowest priority: real nodes have CPUs of their own."""
    home = named / machine.id
    home.mkdir()
    script = f"""
        . {PARTS}/base.sh; . {PARTS}/addresses.sh; . {PARTS}/join.sh
        run_dir=. state_dir=. instance={machine.id}
        say() {{ echo "$*"; }}
        is_overdue() {{ false; }}
        read -r _
        wait_for_name
        echo "$name" >name
    """
    command = ["nice", "-n19", "sh", "-c", script]
    return subprocess.Popen(command, cwd=home, env=site.slurm.environment, stdin=subprocess.PIPE)
