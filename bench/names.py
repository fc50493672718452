"""How long a burst of instances takes to learn its node names from slurmctld."""

import queue
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from bench import usage
from bench.sites import SlurmBurst, ten_resources
from bench.trials import CHECKOUT

BOOT = 30


def names(cloud, nodes, burst, whole):
    """`whole` instances run the node script's own `wait_for_name`. The rest only send its request."""
    with SlurmBurst(cloud) as site, ThreadPoolExecutor(burst) as pool:
        site.install(ten_resources(site, nodes))
        site.boot_in(None)
        requests = _requests_for_all_nodes(site, burst - whole)
        port = int(re.search(r"SlurmctldPort=(\d+)", site.slurm.conf.read_text())[1])
        booting, named = queue.SimpleQueue(), site.slurm.make_directory("named")
        site.standin.on_boot = booting.put
        site.submit_evenly(ten_resources(site, burst), jobs=50)
        machines = [booting.get(timeout=60) for _ in range(burst)]
        site.wait_for_addresses(burst)
        controller = int((site.directory / "run/slurmctld.pid").read_text())
        time.sleep(max(0, machines[0].created_at + BOOT - 1 - time.time()))
        reads, cpu = _node_reads(site), usage.own_cpu(controller)
        lookups, replies, answers, done = {}, {}, [], threading.Event()

        def probe():
            while not done.wait(0.5):
                answers.append(usage.median_seconds(lambda: site.scontrol("show", "job", "1"), 1))

        threading.Thread(target=probe, daemon=True).start()
        nodes_cpu = usage.children_cpu("self")
        for number, machine in enumerate(machines, 1):
            time.sleep(max(0, machine.created_at + BOOT - time.time()))
            if number % (burst // whole):
                replies[machine.id] = pool.submit(_await_reply, port, requests.pop(), nodes)
            else:
                lookups[machine.id] = _look_up_name(site, machine, named)
        assert not any(lookup.wait(300) for lookup in lookups.values())
        ended = {id: reply.result() for id, reply in replies.items()}
        done.set()
        assert len({(named / id / "name").read_text() for id in lookups}) == whole
        ended |= {id: (named / id / "name").stat().st_mtime for id in lookups}
        return {
            "burst": burst,
            "whole": whole,
            "name_seconds": max(ended[machine.id] - machine.created_at - BOOT for machine in machines),
            "reads_per_node": (_node_reads(site) - reads) / burst,
            "slurmctld_cpu_seconds": usage.own_cpu(controller) - cpu,
            "nodes_cpu_seconds": usage.children_cpu("self") - nodes_cpu,
            "slowest_answer_seconds": max(answers, default=0),
        }


def _node_reads(site):
    return int(re.search(r"REQUEST_NODE_INFO +\(.*?count:(\d+)", site.slurm.run("sdiag").stdout)[1])


def _look_up_name(site, machine, named):
    """At the lowest priority, since real nodes would not take the controller's CPU."""
    home, parts = named / machine.id, CHECKOUT / "slurm_burst/node/sh"
    (home / "run/slurm-burst-node").mkdir(parents=True)
    script = (
        f'. {parts}/base.sh; . {parts}/join.sh; overdue() {{ false; }}; wait_for_name; echo "$name" >name'
    )
    environment = {"SLURM_BURST_ROOT": str(home), "SLURM_BURST_INSTANCE_ID": machine.id}
    return subprocess.Popen(
        ["nice", "-n19", "sh", "-c", script], cwd=home, env=site.slurm.environment | environment
    )


def _requests_for_all_nodes(site, count):
    """As scontrol writes them, ahead of time. Each has its own credential, which is good for one use."""
    conf, requests = site.directory / "ahead.conf", []
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        port = f"SlurmctldPort={server.getsockname()[1]}"
        conf.write_text(re.sub(r"SlurmctldPort=\d+", port, site.slurm.conf.read_text()))
        environment = site.slurm.environment | {"SLURM_CONF": str(conf)}
        for _ in range(count):
            command = ["scontrol", "-a", "show", "nodes"]
            with subprocess.Popen(command, env=environment) as scontrol, server.accept()[0] as client:
                head = client.recv(4, socket.MSG_WAITALL)
                requests.append(head + client.recv(int.from_bytes(head, "big"), socket.MSG_WAITALL))
                scontrol.kill()
    return requests


def _await_reply(port, request, nodes):
    """Returns when all of it had come. MSG_TRUNC drops it unread."""
    with socket.create_connection(("127.0.0.1", port)) as controller:
        controller.sendall(request)
        size = int.from_bytes(controller.recv(4, socket.MSG_WAITALL), "big")
        assert size > 100 * nodes, "slurmctld refused the request"
        buffer = bytearray(1 << 18)
        while size:
            size -= (got := controller.recv_into(buffer, 0, socket.MSG_TRUNC))
            assert got, "slurmctld hung up"
    return time.time()
