"""Jobs on an instance that ends run again, and never while their old run is alive.

Each test hits seven jobs, so the three ways to end hit 21 on each cloud. Two other nodes are up and have
room, so that a job which Slurm lets go too early does start too early.
"""

import socket
import threading
import time
from collections import defaultdict
from contextlib import suppress

import pytest

from tests.harness.site import one_queue
from tests.machines.harness.image import HOME, USER

# A run tells the test each second that it is alive, so one clock times all hosts. A second run just ends.
WORK = """\
#!/bin/bash
exec 3>/dev/udp/$1/$2 4<> <(:)
tell() { echo "$SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0} $SLURMD_NODENAME $1" >&3; }
work_until() { while [ $SECONDS -lt $1 ]; do tell alive; read -rt 1 -u 4; done; }
[ "$SLURM_RESTART_COUNT" ] && tell alive && exit 0
[ "$3" ] && trap "work_until \\$((SECONDS + $3)); tell saved; exit 0" TERM
work_until 3600
"""
# How long each job takes to save its work on SIGTERM, after which it exits 0. The first two just die.
SAVING_TIMES = ("", "", 0, 0, 20, 20)


class Runs:
    """When each run of each job was heard from."""

    def __init__(self, address):
        self.times = defaultdict(list)  # by job and run
        self.heard = set()  # (job, run, node, word)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((address, 0))
        self.address = "{} {}".format(*self._socket.getsockname())
        threading.Thread(target=self._listen, daemon=True).start()

    def close(self):
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _listen(self):
        while message := self._socket.recv(200):
            job, run, node, word = message.decode().split()
            self.times[int(job), int(run)].append(time.monotonic())
            self.heard.add((int(job), int(run), node, word))


@pytest.fixture(
    scope="module",
    params=[pytest.param("container", marks=pytest.mark.long), pytest.param("qemu", marks=pytest.mark.qemu)],
)
def shared_bed(request, new_bed, cloud):
    """Virtual machines track jobs by cgroup, which containers cannot."""
    with new_bed() as bed:
        settings = {}
        if request.param == "qemu":
            bed.use_qemu()
            settings["ProctrackType"] = "proctrack/cgroup"
        types = {"instance_types": ["c6i.4xlarge"]} if cloud == "aws" else {}
        config = one_queue(bed.source(cloud, capacity="spot", **types), max_nodes=3)
        config["queues"]["q"]["idle_time"] = 3600
        bed.start(config, settings=settings)
        bed.login.write(f"{HOME}/work", WORK, mode="755", owner=USER)
        yield bed


@pytest.fixture
def runs(shared_bed):
    runs = Runs(shared_bed.network.api)
    yield runs
    shared_bed.controller.run("scancel", f"--user={USER}")
    runs.close()


@pytest.mark.parametrize(
    ("ending", "node"), [("shutdown", "q-r-1"), ("terminate", "q-r-3"), ("spot_notice", "q-r-2")]
)
def test_jobs_run_again_after_their_old_run_has_ended(shared_bed, runs, cloud, ending, node):
    """The node differs from test to test, since the first of a job's nodes also runs its script."""
    bed = shared_bed
    bed.wait_for_job(bed.sbatch("srun true", "--nodes=3"), patience=200)
    for name in ("q-r-1", "q-r-2", "q-r-3"):
        bed.scontrol("update", f"NodeName={name}", f"Weight={1 if name == node else 2}")
    saving = {bed.sbatch(f"exec ./work {runs.address} {seconds}"): seconds for seconds in SAVING_TIMES}
    wide = bed.sbatch(f"trap : TERM\nsrun ./work {runs.address} 20 &\nwait; wait", "--nodes=2")
    saving[wide] = 20
    bed.wait_until(lambda: all((job, 0, node, "alive") in runs.heard for job in saving))
    bed.wait_until(lambda: sum(heard[0] == wide for heard in set(runs.heard)) == 2)
    machine = bed.machine_of(node)

    if ending == "shutdown":
        bed.host_of(node).run("systemctl poweroff", check=False)
    elif ending == "terminate":
        bed.terminate(node)
    else:
        bed.reclaim(node, notice=25 if cloud == "aws" else None)

    for job in saving:
        bed.wait_for_job(job, patience=200)
    bed.wait_until(lambda: machine.state == "gone")
    assert {job: bed.job(job, "RestartCnt") for job in saving} == dict.fromkeys(saving, "1")
    gaps = {job: round(min(runs.times[job, 1]) - max(runs.times[job, 0]), 1) for job in saving}
    assert min(gaps.values()) > 0, f"seconds from each job's first run to its second: {gaps}"
    assert [job for job in saving if saving[job] != "" and (job, 0, node, "saved") not in runs.heard] == []
    # Slurm's own hold on a requeued job lasts two minutes, and the node or the daemon should lift it.
    assert max(gaps.values()) < 90 * bed.instances.slowness, gaps
