"""What a burst of instances that look up their node names costs slurmctld and its other clients.

Real instances have CPUs of their own, and so can all ask at once. Here they share two cores with slurmctld.
So a relay collects each request from every instance, and then sends them all in the same moment.
"""

import asyncio
import queue
import re
import subprocess
import time

from bench import usage
from bench.sites import SlurmBurst, ten_resources
from bench.trials import CHECKOUT

PARTS = CHECKOUT / "slurm_burst/node/sh"


def names(cloud, nodes, burst):
    """Each instance runs the node script's own `wait_for_name`."""
    with SlurmBurst(cloud) as site:
        site.install(ten_resources(site, nodes))
        site.boot_in(None)
        booting, named = queue.SimpleQueue(), site.slurm.make_directory("named")
        site.standin.on_boot = booting.put
        site.submit_evenly(ten_resources(site, burst), jobs=50)
        ids = [booting.get(timeout=60).id for _ in range(burst)]
        site.wait_for_addresses(burst)
        site.wait_for_pass(after=time.time())

        started = time.monotonic()
        assert _look_up_name(site, ids[0], named / "alone", site.slurm.conf).wait(60) == 0
        alone = time.monotonic() - started
        rounds = asyncio.run(_relay(site, ids, named))
        assert len({(named / id / "name").read_text() for id in ids}) == burst
        seconds, cpu, slowest = zip(*rounds, strict=True)
        return {
            "burst": burst,
            "requests": len(rounds),
            "alone_seconds": alone,
            "name_seconds": sum(seconds),
            "slurmctld_cpu_seconds": sum(cpu),
            "slowest_answer_seconds": max(slowest),
        }


async def _relay(site, ids, named):
    """Runs the look-ups. Returns the figures of each round of requests."""
    waiting, rounds = [], []

    async def hold(reader, writer):
        waiting.append((await _read_message(reader), writer))

    async with await asyncio.start_server(hold, "127.0.0.1", 0, backlog=len(ids)) as server:
        text = site.slurm.conf.read_text()
        port = int(re.search(r"SlurmctldPort=(\d+)", text)[1])
        conf = site.directory / "relayed.conf"
        relayed = f"SlurmctldPort={server.sockets[0].getsockname()[1]}\nMessageTimeout=100"
        conf.write_text(text.replace(f"SlurmctldPort={port}", relayed))
        lookups = [_look_up_name(site, id, named / id, conf) for id in ids]
        while running := sum(lookup.poll() is None for lookup in lookups):
            if len(waiting) < running:
                await asyncio.sleep(0.1)
                continue
            (requests, writers), waiting[:] = zip(*waiting, strict=True), []
            replies, figures = await _send_at_once(site, port, requests)
            rounds.append(figures)
            for writer, reply in zip(writers, replies, strict=True):
                writer.write(reply)
                writer.close()
    return rounds


async def _send_at_once(site, port, requests):
    """The replies; and the seconds, slurmctld's CPU and its slowest answer to another client meanwhile."""

    async def ask(request):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        reply = await _read_message(reader)
        writer.close()
        return reply, time.monotonic()

    controller = int((site.directory / "run/slurmctld.pid").read_text())
    started, cpu, answers = time.monotonic(), usage.own_cpu(controller), []
    asking = asyncio.gather(*map(ask, requests))
    while not asking.done():
        answers.append(
            await asyncio.to_thread(usage.median_seconds, lambda: site.scontrol("show", "job", "1"), 1)
        )
    replies, times = zip(*asking.result(), strict=True)
    return replies, (max(times) - started, usage.own_cpu(controller) - cpu, max(answers))


async def _read_message(reader):
    """One of Slurm's messages, which starts with its length."""
    head = await reader.readexactly(4)
    return head + await reader.readexactly(int.from_bytes(head, "big"))


def _look_up_name(site, id, home, conf):
    home.mkdir()
    script = f"""
        . {PARTS}/base.sh; . {PARTS}/addresses.sh; . {PARTS}/join.sh
        run_dir=. state_dir=. instance={id}
        say() {{ echo "$*"; }}
        is_overdue() {{ false; }}
        wait_for_name
        echo "$name" >name
    """
    environment = site.slurm.environment | {"SLURM_CONF": str(conf)}
    return subprocess.Popen(["nice", "-n19", "sh", "-c", script], cwd=home, env=environment)
