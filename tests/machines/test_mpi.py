"""An ordinary user's two-node jobs, started in the three usual ways, while no name server knows a node."""

import pytest

from tests.harness.site import one_queue
from tests.machines.harness.image import HOME, USER

NODES = ("q-r-1", "q-r-2")
TWO_NODES = ("--nodes=2", "--ntasks-per-node=1")
PROGRAMS = {
    "gather.py": """\
import socket
from mpi4py import MPI

if names := MPI.COMM_WORLD.gather(socket.gethostname()):
    print("met:", *names)
""",
    # As torchrun does. Only the connection is tried again: a name must resolve at the first try.
    "meet.py": """\
import os, socket, time

master = socket.gethostbyname(os.environ["MASTER_ADDR"]), 29500
if os.environ["SLURM_PROCID"] == "0":
    with socket.create_server(("", master[1])) as server:
        server.settimeout(60)
        _, (peer, _) = server.accept()
    print("met:", socket.gethostname(), socket.gethostbyaddr(peer)[0])
else:
    deadline = time.monotonic() + 60
    while socket.socket().connect_ex(master):
        assert time.monotonic() < deadline, f"no answer from {master}"
        time.sleep(0.1)
""",
}
LAUNCHERS = {
    "mpirun": "mpirun python3 gather.py",
    "pmix": "srun --mpi=pmix python3 gather.py",
    "master_addr": "export MASTER_ADDR=$(scontrol show hostnames | head -1)\n"
    "srun --kill-on-bad-exit python3 meet.py",
}


def start(bed, cloud, **queue):
    config = one_queue(bed.source(cloud), max_nodes=2)
    config["queues"]["q"] |= queue
    bed.start(config)
    for name, text in PROGRAMS.items():
        bed.login.write(f"{HOME}/{name}", text, owner=USER)


def run_on_both_nodes(bed, launcher):
    job = bed.sbatch(LAUNCHERS[launcher], *TWO_NODES)
    bed.wait_for_job(job)
    assert f"met: {' '.join(NODES)}" in bed.output(job).splitlines()
    assert bed.job(job, "RestartCnt") == "0"


def power_down(bed, nodes):
    for node in nodes:
        bed.scontrol("update", f"NodeName={node}", "State=POWER_DOWN")
    for node in nodes:
        bed.wait_for_node(node, "POWERED_DOWN")


@pytest.fixture(scope="module")
def shared_bed(new_bed, cloud):
    with new_bed() as bed:
        start(bed, cloud)
        yield bed


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_two_node_job_runs_from_cold(shared_bed, launcher):
    shared_bed.wait_for_zero()
    run_on_both_nodes(shared_bed, launcher)
    shared_bed.wait_for_zero()


@pytest.mark.long
def test_the_master_is_found_twenty_times_on_warm_and_cold_nodes(bed, cloud):
    """A node that was cold comes back with another address, which the warm one must learn."""
    start(bed, cloud, idle_time=3600)
    for cold in [NODES, NODES[:1], NODES[1:], ()] * 5:
        launched = len(bed.cloud(cloud).machines)
        power_down(bed, cold if launched else ())
        run_on_both_nodes(bed, "master_addr")
        assert len(bed.cloud(cloud).machines) == launched + len(cold)
    power_down(bed, NODES)
    bed.wait_for_zero()
