"""Two runs of a job never overlap. The simulation fails a test in which they do."""

import pytest

from slurm_burst.backends.types import Status
from tests.sim.simulation import violation
from tests.sim.test_stories import DAY, cluster

SLOW = 300


def running(size, hold=11):
    sim = cluster()
    sim.slurm.requeue_hold = hold
    sim.clouds["east"].ending_time = (SLOW, SLOW)
    sim.promises.each_second = lambda: None  # it expects instances to end sooner
    job = sim.slurm.submit("q", size, 7 * DAY)
    sim.advance(30)
    assert job.state == "RUNNING"
    return sim, job


def runs_again_soon_after(sim, job, machines, seconds):
    while any(machine.runs for machine in machines):
        sim.advance(1)
    sim.advance(seconds)
    assert (job.state, job.restarts) == ("RUNNING", 1)


@pytest.mark.parametrize("hold", [11, 121])
@pytest.mark.parametrize("how", ["impaired", "cut off", "shut down"])
def test_a_job_waits_for_an_instance_that_outlasts_slurms_own_hold(how, hold):
    sim, job = running(1, hold)
    sim.lose(*job.machines, how)
    runs_again_soon_after(sim, job, job.machines, 20)


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_waits_for_the_last_of_its_instances(order):
    sim, job = running(2)
    for machine, how in zip(job.machines, ["stopped", "cut off"][::order], strict=True):
        sim.lose(machine, how)
    runs_again_soon_after(sim, job, job.machines, 20)


def test_a_job_waits_though_the_daemon_never_saw_it_run():
    sim, first = running(1)
    sim.slurm.cancel(first)
    job = sim.slurm.submit("q", 1, DAY)
    for _ in range(2):
        sim.slurm.tick()
    assert (job.state, job.machines) == ("RUNNING", first.machines)
    sim.lose(*job.machines, "shut down")
    runs_again_soon_after(sim, job, job.machines, 20)


def test_a_job_waits_for_a_down_node_whose_registration_slurm_refused():
    sim, job = running(1)
    (machine,) = job.machines
    sim.slurm.register(machine.node, machine, valid=False)
    sim.lose(machine, "cut off")
    runs_again_soon_after(sim, job, [machine], 20)


def test_slurms_own_hold_stays_if_an_admin_set_one_of_the_nodes_down():
    sim, job = running(2, hold=121)
    sim.slurm.suspend_time = DAY
    lost, kept = job.machines
    sim.lose(lost, "stopped")
    sim.slurm.change_nodes([kept.node], "DOWN", "bad fan")
    sim.advance(100)
    assert (job.state, lost.status) == ("PENDING", Status.GONE)
    sim.advance(60)
    assert job.state == "RUNNING"


def test_an_instance_that_cannot_be_terminated_holds_its_job_for_a_quarter_of_an_hour():
    sim, job = running(1)
    (machine,) = job.machines
    sim.clouds["east"].faults.add("protected")
    sim.lose(machine, "cut off")
    sim.advance(900)
    assert job.state == "PENDING"
    job.cut_off = ()  # from here on, an overlap is the documented price of not waiting for ever
    sim.advance(120)
    assert (job.state, machine.runs) == ("RUNNING", True)


@pytest.mark.parametrize(
    "seed",
    [
        3360,  # a run that no daemon saw, on a node that Slurm powered down while its instance lived on
        3488,  # the clock is stepped forward between two daemons
        3657,  # a node powers down and up again unseen, and the next daemon has an outdated journal
        4998,  # the cloud does not know an ending instance for longer than settle_time
    ],
)
def test_storms_that_once_left_an_old_instance_beside_a_new_run(seed):
    assert violation(seed) is None


def test_a_job_waits_for_an_instance_that_a_new_daemon_cannot_list_yet():
    sim, job = running(1)
    machines = job.machines
    sim.clouds["east"].faults.add("outage")
    sim.stop_daemon()
    sim.take_over(sim.hosts[1])
    sim.host.start_daemon()
    sim.advance(5)
    sim.lose(*machines, "shut down")
    machines[0].ends_at = sim.now + SLOW
    for _ in range(100):
        sim.advance(1)
        assert (job.state, job.restarts) == ("PENDING", 1)
    sim.clouds["east"].faults.clear()
    runs_again_soon_after(sim, job, machines, 20)


def test_a_job_waits_for_a_node_that_goes_down_between_the_reads_of_nodes_and_jobs(monkeypatch):
    sim, job = running(2)
    silent, stopped = job.machines
    sim.clouds["east"].ending_time = (0, 0)
    sim.lose(silent, "cut off")
    sim.lose(stopped, "stopped")
    sim.advance(14)
    assert [node.name for node in job.leaving] == [silent.node]
    sim.clouds["east"].ending_time, read_jobs = (SLOW, SLOW), sim.slurm.jobs

    def set_down_and_read(*arguments):
        if job.leaving:
            sim.slurm.change_nodes([silent.node], "DOWN", "Not responding")
        return read_jobs(*arguments)

    monkeypatch.setattr(sim.slurm, "jobs", set_down_and_read)
    runs_again_soon_after(sim, job, job.machines, 30)
