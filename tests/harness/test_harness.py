import os
import subprocess
import sys

import pytest

from slurm_burst.backends.local.machine import Machine
from slurm_burst.demo.private_slurm import PrivateSlurm
from tests.harness import offline
from tests.harness.leftovers import processes_in
from tests.harness.users import SlurmForTests

# Only the event that Python raises before it connects: nothing is sent, whatever the guard does.
PRETEND_TO_CONNECT = "import sys; sys.audit('socket.connect', None, ('{}', 80))"


def test_the_guard_refuses_other_hosts_here_and_in_subprocesses():
    exec(PRETEND_TO_CONNECT.format("127.1.0.9"))
    with pytest.raises(RuntimeError, match=r"192\.0\.2\.1"):
        exec(PRETEND_TO_CONNECT.format("192.0.2.1"))
    child = subprocess.run(
        [sys.executable, "-c", PRETEND_TO_CONNECT.format("192.0.2.2")], capture_output=True
    )
    assert child.returncode == 1
    assert [refusal.split("'")[1] for refusal in offline.take_refusals()] == ["192.0.2.1", "192.0.2.2"]


def test_two_clusters_run_side_by_side_and_leave_nothing(slurm):
    with PrivateSlurm(on_premises=1) as other:
        other.start()
        other.run("srun", "--partition=local", "setsid", "--fork", "sh", "-c", "exec sleep 999 >&- 2>&-")
        names = slurm.run("srun", "--partition=local", "--nodes=2", "printenv", "SLURMD_NODENAME").stdout
        assert sorted(names.split()) == ["local1", "local2"]
        assert processes_in(other.directory)
    assert processes_in(other.directory) == []
    assert not other.directory.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_a_slurm_user_that_is_not_root_can_run_our_programs():
    with SlurmForTests(on_premises=1, user="slurm") as slurm:
        slurm.start()
        assert slurm.run("srun", "--partition=local", "echo", "ran").stdout == "ran\n"
        assert (slurm.directory / "run/slurmctld.pid").owner() == "slurm"
        version = slurm.run(*slurm.as_slurm_user([str(offline.INSTALLED / "slurm-burst"), "--version"]))
        assert version.stdout.startswith("slurm-burst")


def test_a_halt_ends_detached_processes_and_the_shims_spare_this_host(tmp_path, site):
    machine = Machine(tmp_path / "machine")
    machine.boot("setsid --fork sleep 999; command -v poweroff; echo booted", os.environ)
    site.wait_until(lambda: "booted" in machine.console)
    assert machine.on
    assert machine.console.startswith(f"{machine.home}/bin/poweroff\n")
    machine.halt()
    assert not machine.on
    assert processes_in(machine.home) == []

    machine.boot("bin/poweroff --force", os.environ)
    site.wait_until(lambda: not machine.on)
    assert machine.calls == ["poweroff --force"]
