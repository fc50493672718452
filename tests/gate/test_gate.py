"""The real script against the real keeper."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slurm_burst import hostlist
from slurm_burst.gate.keeper import Gatekeeper
from slurm_burst.gate.script import MAX_WAITERS, gate_dir, render
from slurm_burst.slurm.types import Node
from tests.node.guest import until

UP, OFF, BOOTING = "ALLOCATED", "IDLE+POWERED_DOWN", "ALLOCATED+NOT_RESPONDING+POWERING_UP"
DAEMON = """
import sys, time
from pathlib import Path
from slurm_burst.gate.keeper import Gatekeeper
from slurm_burst.slurm.types import Node
keeper = Gatekeeper(Path(sys.argv[1]), lambda: print(flush=True))
keeper.update({"c1": Node("c1", frozenset({"ALLOCATED", "POWERING_UP"}))}, time.time())
print(flush=True)
time.sleep(600)
"""


def as_slurm_22_05_starts_it():
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    os.closerange(0, 3)


class Gate:
    def __init__(self, state_dir):
        self.state_dir, self.dir = state_dir, gate_dir(state_dir)
        self.script = state_dir.parent / "slurm-burst-gate"
        self.woken = threading.Event()
        self.keeper = Gatekeeper(state_dir, self.woken.set)
        self.processes = []
        self.shell = []
        self.write()

    def write(self, site_prolog=None):
        self.script.write_text(render(self.state_dir, site_prolog))
        self.script.chmod(0o755)

    def read_slurm(self, read_at=None, **states):
        nodes = {name: Node(name, frozenset(state.split("+"))) for name, state in states.items()}
        self.keeper.update(nodes, read_at or time.time())

    def start(self, command, **options):
        self.processes.append(subprocess.Popen(command, start_new_session=True, **options))
        return self.processes[-1]

    def arrive(self, nodes):
        environment = {"SLURM_JOB_NODELIST": nodes, "SLURM_JOB_ID": "7"} if nodes else {}
        return self.start([*self.shell, self.script], env=environment, preexec_fn=as_slurm_22_05_starts_it)

    def waits(self, nodes):
        """The job's process if it asks the daemon, or None if it passes by itself."""
        self.woken.clear()
        job = self.arrive(nodes)
        until(lambda: self.woken.wait(0.05) or job.poll() is not None)
        assert job.returncode in (None, 0)
        return job if self.woken.is_set() else None

    def close(self):
        self.keeper.close()
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "it's $state @GATE@")
    yield gate
    gate.close()


def test_it_passes_shellcheck():
    result = subprocess.run(
        ["shellcheck", "-"], input=render(Path("/a"), None), text=True, capture_output=True
    )
    assert result.returncode == 0, result.stdout


def test_jobs_without_a_cold_node_never_ask_the_daemon(gate):
    gate.read_slurm(c1=UP, c2=UP, c3=OFF)
    assert not any(gate.waits(nodes) for nodes in ("local[1-9]", "c[1-2]", "c1,cc3,c30", "", "c[1-"))


NAMES = [f"{prefix}{number}" for prefix in ("c", "a-1-", "b.") for number in (0, 1, 2, 3, 9, 10, 11)] + [
    "c",
    "x",
]


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sets(st.sampled_from(NAMES)), st.sets(st.sampled_from(NAMES), min_size=1))
def test_a_job_waits_exactly_when_it_has_a_cold_node(gate, cold, wanted):
    gate.read_slurm(**{name: OFF if name in cold else UP for name in NAMES})
    job = gate.waits(hostlist.fold(name for name in NAMES if name in wanted))
    assert bool(job) == bool(cold & wanted)
    gate.read_slurm()
    assert not job or job.wait(60) == 0


@pytest.mark.parametrize("shell", [[], ["/bin/bash", "--posix"]], ids=["sh", "bash"])
def test_a_job_is_released_by_a_later_read_that_shows_all_its_nodes_up(gate, shell):
    gate.shell = shell
    before = time.time()
    gate.read_slurm(n08=OFF, n09=OFF)
    job = gate.waits("local1,n[08-09]")
    gate.read_slurm(before, n08=OFF, n09=OFF)
    gate.read_slurm(before, n08=UP, n09=UP)
    gate.read_slurm(n08=UP, n09=f"{BOOTING}+DRAIN")
    assert any(gate.dir.glob("*.nodes"))
    assert job.poll() is None
    gate.read_slurm(n08=UP, n09=UP)
    assert not any(gate.dir.glob("*.nodes"))
    assert job.wait(60) == 0
    assert {path.name for path in gate.dir.iterdir()} == {"bell", "cold", "pulse"}


@pytest.mark.parametrize("state", ["DOWN+POWERING_UP", "IDLE+POWERING_DOWN", "IDLE+POWERING_UP", OFF])
def test_one_failed_node_releases_the_job(gate, state):
    gate.read_slurm(c1=OFF, c2=OFF)
    job = gate.waits("c[1-2]")
    gate.read_slurm(c1=BOOTING, c2=state)
    assert not any(gate.dir.glob("*.nodes"))
    assert job.wait(60) == 0


def test_a_killed_waiter_is_forgotten(gate):
    gate.read_slurm(c1=OFF)
    job = gate.waits("c1")
    os.killpg(job.pid, signal.SIGKILL)
    until(lambda: gate.read_slurm(c1=BOOTING) or not any(gate.dir.glob("*.nodes")))
    assert not list(gate.dir.glob("*.fifo"))


def test_closing_releases_all_and_lets_later_jobs_pass(gate):
    gate.read_slurm(c1=OFF)
    job = gate.waits("c1")
    gate.keeper.close()
    assert job.wait(60) == 0
    assert not gate.waits("c1")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_it_gives_way_when_the_daemon_is_lost_in_mid_wait(gate, how):
    daemon = gate.start([sys.executable, "-c", DAEMON, gate.state_dir], stdout=subprocess.PIPE)
    daemon.stdout.readline()
    job = gate.arrive("c1")
    daemon.stdout.readline()
    daemon.send_signal(how)
    if how == signal.SIGKILL:
        daemon.wait()
    assert job.wait(60) == 0
    # The next job does not even make its FIFO.
    touched = gate.dir.stat().st_mtime_ns
    assert gate.arrive("c1").wait(60) == 0
    assert gate.dir.stat().st_mtime_ns == touched


def test_it_gives_way_before_slurms_prolog_timeout_would_fail_the_job(gate):
    gate.keeper.heed({"PrologEpilogTimeout": "7"})
    gate.read_slurm(c1=OFF)
    job = gate.waits("c1")
    until(lambda: gate.read_slurm(c1=BOOTING) or job.poll() is not None)
    assert job.returncode == 0


def test_past_the_cap_jobs_pass_and_a_new_daemon_clears_dead_waiters(gate):
    gate.read_slurm(c1=OFF)
    for number in range(MAX_WAITERS):
        os.mkfifo(gate.dir / f"dead{number}.fifo")
    assert not gate.waits("c1")
    gate.keeper.close()
    gate.keeper = Gatekeeper(gate.state_dir, gate.woken.set)
    gate.read_slurm(c1=OFF)
    assert gate.waits("c1")


def test_an_unusable_state_dir_stops_neither_the_daemon_nor_a_job(gate):
    assert not gate.waits("c1")
    gate.state_dir.touch()
    gate.read_slurm(c1=OFF)
    assert not gate.waits("c1")
    gate.state_dir.unlink()
    gate.read_slurm(c1=OFF)
    assert gate.waits("c1")


@pytest.mark.parametrize("code", [0, 7])
def test_the_sites_prolog_keeps_its_environment_and_exit_code(gate, tmp_path, code):
    prolog = tmp_path / "site's prolog"
    prolog.write_text(f"#!/bin/sh\nenv\nexit {code}\n")
    prolog.chmod(0o755)
    gate.write(prolog)
    options = {"env": {"SLURM_JOB_ID": "1"}, "cwd": tmp_path, "capture_output": True}
    alone, gated = subprocess.run([prolog], **options), subprocess.run([gate.script], **options)
    assert (gated.returncode, gated.stdout) == (code, alone.stdout)


@pytest.mark.parametrize("fault", ["its directory is deleted", "its thread fails to start"])
def test_the_keeper_hears_jobs_arrive_after(gate, monkeypatch, fault):
    with monkeypatch.context() as patch:
        if "thread" in fault:
            patch.setattr(
                threading.Thread, "start", mock.Mock(side_effect=RuntimeError("can't start new thread"))
            )
        gate.read_slurm(c1=BOOTING)
    if "deleted" in fault:
        shutil.rmtree(gate.dir)
    gate.read_slurm(c1=BOOTING)
    (gate.dir / "1.nodes").write_text("c1\n")
    with os.fdopen(os.open(gate.dir / "bell", os.O_WRONLY | os.O_NONBLOCK), "w") as bell:
        bell.write("\n")
    assert gate.woken.wait(30)


def test_the_daemon_learns_the_id_of_a_job_that_waits(gate):
    gate.read_slurm(c1="ALLOCATED+POWERING_UP")
    assert gate.waits("c1")
    assert gate.keeper.waiting_jobs() == [7]


def test_a_job_that_must_be_checked_waits_until_the_daemon_has_seen_it(gate):
    nodes, before = {"c1": Node("c1", frozenset({"ALLOCATED"}))}, time.time()
    gate.keeper.update(nodes, before, watched={"c1"})
    job = gate.waits("c1")
    gate.keeper.update(nodes, time.time(), {"c1"}, checked=({"c1"}, before))
    assert gate.keeper.waiting() == [["c1"]]
    gate.keeper.update(nodes, time.time(), {"c1"}, checked=({"c1"}, time.time()))
    assert job.wait(60) == 0


def hold_for_budget(gate, tmp_path, unchecked=()):
    """c1 is up and under a budget. Returns the file in which the resume hook notes its calls."""
    hook, calls = tmp_path / "the hook", tmp_path / "calls"
    hook.write_text(f'#!/bin/sh\necho "[$1] $SLURM_CONF $SLURM_JOB_ID" >>{calls}\n')
    hook.chmod(0o755)
    gate.keeper.heed({"ResumeProgram": str(hook), "SLURM_CONF": "/a b/slurm.conf"})
    nodes = {name: Node(name, frozenset({UP})) for name in ("c1", "c2")}
    gate.keeper.update(nodes, time.time(), {"c1"}, ({"c1"}, time.time()), {"c1"}, unchecked)
    return calls


def test_a_job_under_a_budget_calls_for_a_daemon_that_is_down_and_waits_for_it(gate, tmp_path):
    calls = hold_for_budget(gate, tmp_path)
    gate.keeper.close()
    assert not gate.waits("c2") and not calls.exists()
    job = gate.arrive("c1")
    until(lambda: calls.exists() and calls.read_text())
    assert calls.read_text() == "[] /a b/slurm.conf \n" and job.poll() is None
    gate.keeper = Gatekeeper(gate.state_dir, gate.woken.set)
    hold_for_budget(gate, tmp_path)
    assert gate.woken.is_set() and gate.keeper.waiting_jobs() == [7]
    hold_for_budget(gate, tmp_path)
    assert job.wait(60) == 0


def test_a_job_that_cannot_be_judged_yet_waits_through_the_daemons_end(gate, tmp_path):
    hold_for_budget(gate, tmp_path)
    job = gate.waits("c1")
    calls = hold_for_budget(gate, tmp_path, unchecked={7})
    gate.keeper.close()
    until(calls.exists)
    assert job.poll() is None
    (gate.dir / "checked").unlink()
    assert job.wait(60) == 0


def test_a_job_can_be_released_by_its_id(gate, tmp_path):
    hold_for_budget(gate, tmp_path)
    job = gate.waits("c1")
    gate.keeper.release(8)
    assert gate.keeper.nodes_by_job() == {7: ["c1"]}
    gate.keeper.release(7)
    assert job.wait(60) == 0
