"""Faults that look like something that the daemon acts on, and are not."""

import pytest
from pytest import approx

from slurm_burst.journal.shared import SharedError
from tests.sim.model_cloud import ModelCloud
from tests.sim.promises import OWNER
from tests.sim.test_stories import DAY, cluster, configured, running_job, source


def without_promises(sim):
    """The storm's checks know neither a second account nor days that are skipped."""
    sim.promises.each_second = lambda: None
    return sim


def test_an_outage_of_an_account_that_has_left_the_config_leaks_none_of_its_instances():
    sim = without_promises(cluster(sources=source(directory="/old")))
    old, new = sim.clouds["east"], ModelCloud("east", sim.clock, sim.random, True)
    new.owner = OWNER
    sim.backend = lambda location: old if dict(location.access)["directory"] == "/old" else new
    job, node = running_job(sim)
    machine = node.machine
    sim.reconfigure(configured(sources=source(directory="/new")))
    sim.advance(60)
    old.faults.add("outage")
    sim.advance(10)
    sim.slurm.cancel(job)
    sim.advance(900)
    old.faults.clear()
    sim.advance(900)
    assert (machine.runs, sim.engine.context.problems.current) == (False, {})


def test_a_long_job_that_loses_a_node_every_few_days_is_never_held():
    sim = without_promises(cluster())
    job = sim.slurm.submit("q", 2, 30 * DAY)
    for _ in range(4):
        sim.advance(300)
        for node in sim.slurm.node.values():
            node.heard_at += 2 * DAY
        sim.skip(2 * DAY)
        sim.advance(40)
        sim.lose(job.machines[0], "impaired")
    sim.advance(300)
    assert (job.state, job.restarts) == ("RUNNING", 4)


def test_a_daemon_that_cannot_read_the_shared_state_still_has_work_to_do():
    def fail():
        raise SharedError("Stale file handle")

    sim = cluster()
    running_job(sim)
    sim.stop_daemon()
    sim.shared.load = fail
    sim.host.start_daemon()
    sim.advance(4)
    assert (sim.engine.role, sim.engine.idle) == ("blocked", False)


def test_a_start_with_the_clock_weeks_behind_leaves_the_spend_as_it_is():
    sim = without_promises(cluster())
    sim.slurm.submit("q", 2, 600)
    running_job(sim)
    sim.advance(1500)
    sim.stop_daemon()
    sim.step_clock(-40 * DAY)
    sim.host.start_daemon()
    sim.advance(10)
    sim.step_clock(40 * DAY)
    sim.advance(60)
    assert sim.bill.reported() == approx(
        dict.fromkeys(("status", "budget", "cost"), sim.bill.true()), abs=0.02
    )


@pytest.mark.long
def test_a_job_outlives_a_failed_boot_that_is_noticed_too_late_for_another():
    sim = without_promises(cluster())
    sim.clouds["east"].faults.add("image hangs")
    job = sim.slurm.submit("q", 1, 60, requeue=False)
    sim.advance(20)
    sim.stop_daemon()
    sim.advance(1300)
    sim.host.start_daemon()
    sim.advance(600)
    assert (job.state, job.restarts) == ("CONFIGURING", 1)


def test_a_failed_boot_is_not_repeated_for_a_job_that_has_gone():
    sim = without_promises(cluster(boot_timeout=60))
    sim.clouds["east"].faults.add("image hangs")
    job = sim.slurm.submit("q", 1, 60)
    sim.advance(20)
    sim.slurm.cancel(job)
    sim.advance(100)
    assert (len(sim.clouds["east"].machines), sim.promises.unsettled()) == (1, [])


def test_slurm_is_prompted_for_a_few_seconds_about_a_power_down_that_it_has_overlooked():
    sim = without_promises(cluster())
    job, node = running_job(sim)
    sim.slurm.suspend_time, sim.slurm.save_power = DAY, lambda: None
    sim.slurm.cancel(job)
    prompts, asked_at = [], sim.now
    sim.slurm.unbind = lambda names: prompts.append((sim.now - asked_at, *names))
    sim.slurm.change_nodes([node.name], "POWER_DOWN")
    sim.advance(60)
    assert {name for _, name in prompts} == {"a2"}
    assert prompts[-1][0] < 10
