"""Instances that the controller cannot reach, and the consoles of those that are ended as faulty."""

import pytest

from tests.sim.test_stories import DAY, cluster, running_job


def test_a_firewall_stops_the_resource_and_the_job_runs_once_it_is_opened():
    sim = cluster()
    east = sim.clouds["east"]
    east.faults.add("image firewalled")
    job = sim.slurm.submit("q", 1, 10)
    sim.advance(110)
    assert (len(east.machines), sim.running(), job.state) == (3, [], "PENDING")
    assert "stopped after boot failures" in job.comment and "port 6818" in job.comment
    sim.advance(600)
    assert len(east.machines) <= 6  # one at a time, after 1, 2 and 4 minutes
    east.faults.clear()
    sim.advance(1000)
    assert job.state == "COMPLETED"


def test_probes_that_fail_end_nothing_while_slurm_reaches_the_nodes():
    sim = cluster()
    sim.try_ports = lambda targets: ["Permission denied"] * len(targets)
    sim.slurm.suspend_time = DAY
    job, _ = running_job(sim)
    sim.slurm.change_nodes(["a4"], "POWER_UP")
    sim.advance(600)
    assert (job.state, job.restarts, len(sim.running()), len(sim.clouds["east"].machines)) == (
        "RUNNING",
        0,
        2,
        2,
    )


def test_a_running_job_outlives_a_cut_that_is_shorter_than_slurmd_timeout():
    sim = cluster(sync={"settle_time": 5})
    job, node = running_job(sim)
    node.machine.cut_off = True
    sim.advance(40)
    assert "NOT_RESPONDING" in node.flags
    node.machine.cut_off = False
    sim.advance(60)
    assert (job.state, job.restarts) == ("RUNNING", 0)


def test_a_node_that_answers_is_probed_once():
    sim = cluster(50)
    probed, try_ports = [], sim.try_ports
    sim.try_ports = lambda targets: probed.extend(targets) or try_ports(targets)
    sim.slurm.submit("q", 50, DAY)
    sim.advance(300)
    assert len(probed) == len(set(probed)) == 50


@pytest.mark.parametrize(
    ("how", "saved"),
    [("impaired", True), ("stopped", True), ("cut off", True), ("shut down", True), ("reclaimed", False)],
)
def test_the_console_of_a_lost_instance_is_saved_unless_the_cloud_took_it_back(how, saved):
    sim = cluster()
    job, node = running_job(sim)
    machine = node.machine
    sim.lose(machine, how)
    sim.advance(120)
    assert (sim.consoles, job.state, job.restarts) == ([machine.id] * saved, "RUNNING", 1)


def test_a_few_consoles_are_read_when_a_whole_fleet_fails():
    sim = cluster(200)
    job = sim.slurm.submit("q", 200, DAY)
    sim.advance(30)
    sim.clouds["east"].consoles_read = 0
    for machine in job.machines:
        sim.lose(machine, "impaired")
    sim.slurm.cancel(job)
    sim.advance(120)
    assert (sim.running(), len(sim.consoles), sim.clouds["east"].consoles_read) == ([], 10, 10)
