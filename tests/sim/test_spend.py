"""The month's spend through outages, takeovers and clock steps, against the model clouds' bill."""

import pytest
from pytest import approx

from slurm_burst.backends.types import Offering
from slurm_burst.journal.store import Journal
from tests.sim.promises import OWNER
from tests.sim.test_stories import DAY, cluster, configured, running_job, source

HOUR = 3600
SECOND = 1 / HOUR  # of an instance, in money


def assert_reported(sim, amount, within):
    assert sim.bill.reported() == approx(
        dict.fromkeys(("status", "budget", "cost"), amount), abs=within * SECOND
    )


def end_unseen(sim, job, seconds):
    """The job ends and its instance powers itself off. No daemon sees that for a long time."""
    sim.slurm.cancel(job)
    sim.advance(20)
    sim.lose(*job.machines, "reclaimed")
    sim.advance(100)
    sim.skip(seconds)


@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_an_instance_that_ends_while_no_daemon_runs_costs_until_the_clouds_own_time(journal):
    sim = cluster()
    job, _ = running_job(sim)
    sim.stop_daemon()
    sim.slurm.cancel(job)
    sim.advance(100)
    sim.lose(*job.machines, "stopped")
    sim.skip(10 * HOUR)
    if journal == "lost":
        sim.host.journal = Journal(None)
    sim.host.start_daemon()
    sim.advance(10)
    assert_reported(sim, sim.bill.true(), within=2)


@pytest.mark.parametrize("region", ["east", "west"])
@pytest.mark.parametrize("cleanly", [True, False], ids=["stopped", "killed"])
def test_a_long_outage_is_not_billed_and_leaves_the_budget_for_the_next_job(region, cleanly):
    sim = cluster(sources=source(region=region), budget={"per_month": 50})
    job = sim.slurm.submit("q", 1, HOUR)
    sim.advance(600)
    sim.stop_daemon(cleanly)
    last_seen = sim.bill.true()
    end_unseen(sim, job, 60 * HOUR)
    waiting = sim.slurm.submit("q", 1, HOUR)
    sim.advance(2)
    sim.host.start_daemon()
    sim.advance(140)  # an instance that EC2 no longer knows keeps its node for a while
    assert (waiting.state, waiting.restarts) == ("RUNNING", 0)
    assert_reported(
        sim, last_seen + (sim.now - waiting.machines[0].created_at) * SECOND, within=10 if cleanly else 70
    )


def test_an_instance_that_outlives_an_outage_is_billed_for_all_of_it():
    sim = cluster()
    running_job(sim)
    sim.stop_daemon()
    sim.skip(10 * HOUR)
    sim.host.start_daemon()
    sim.advance(10)
    assert_reported(sim, sim.bill.true(), within=2)


def test_the_primary_returns_to_the_spend_that_the_backup_left():
    sim = cluster()
    primary, backup = sim.hosts
    backup.start_daemon()
    first, _ = running_job(sim)
    sim.take_over(backup)
    sim.advance(100)
    sim.slurm.submit("q", 2, 60)
    sim.advance(100)
    sim.slurm.cancel(first)
    sim.advance(100)
    assert sim.running() == []
    sim.skip(10 * HOUR)
    assert_reported(sim, sim.bill.true(), within=6)
    sim.take_over(primary)
    sim.advance(10)
    assert_reported(sim, sim.bill.true(), within=6)


def test_a_takeover_keeps_each_spot_price_of_an_instance_that_still_runs(monkeypatch):
    price = 1
    monkeypatch.setattr(
        "slurm_burst.prices.find_prices", lambda _, offerings, **more: dict.fromkeys(offerings, price)
    )
    sim = cluster(sources=source(capacity="spot"))
    primary, backup = sim.hosts
    backup.start_daemon()
    job, _ = running_job(sim)
    expected, since = 0, job.machines[0].created_at
    for host in (None, None, backup, None, primary):
        sim.skip(2 * HOUR)
        expected, since, price = expected + price * (sim.now - since) * SECOND, sim.now, price + 1
        if host:
            sim.take_over(host)
        sim.advance(60)
    assert_reported(sim, expected + price * (sim.now - since) * SECOND, within=100)


def test_a_clock_that_steps_forward_and_back_changes_no_figure_and_ends_no_boot():
    sim = cluster()
    running_job(sim)
    booting = sim.slurm.submit("q", 1, 20)
    sim.advance(100)
    ends_meanwhile, outlasts = sim.slurm.submit("q", 1, 10), sim.slurm.submit("q", 1, DAY)
    sim.advance(2.5)
    sim.step_clock(2 * HOUR)
    starts_meanwhile = sim.slurm.submit("q", 1, 60)
    sim.advance(60)
    sim.step_clock(-2 * HOUR)
    sim.advance(60)
    assert [job.state for job in (booting, ends_meanwhile, starts_meanwhile)] == ["COMPLETED"] * 3
    assert (outlasts.state, len(sim.clouds["east"].machines), len(sim.running())) == ("RUNNING", 5, 2)
    assert_reported(sim, sim.bill.true(), within=8)


def test_a_start_that_the_cloud_gave_while_the_clock_was_ahead_is_not_corrected():
    sim = cluster()
    running_job(sim)
    sim.step_clock(2 * HOUR)
    sim.advance(10)
    sim.clouds["east"].create(
        Offering("small", "a", "on-demand"), OWNER, "stray", *sim.config.sources.values()
    )
    sim.advance(10)
    sim.step_clock(-2 * HOUR)
    sim.advance(10)
    assert_reported(sim, sim.bill.true(), within=2)


def test_a_back_off_ends_on_time_though_the_clock_is_set_back():
    sim = cluster(sources=source(zones=["a"]))
    sim.clouds["east"].dry.add(("a", "on-demand"))
    job = sim.slurm.submit("q", 1, DAY)
    sim.advance(20)
    sim.clouds["east"].dry.clear()
    sim.step_clock(-2 * HOUR)
    sim.advance(70)
    assert job.state == "RUNNING"


@pytest.mark.parametrize("ended", [False, True], ids=["running", "ended unseen"])
def test_launches_go_on_after_the_credentials_move_and_the_backup_takes_over(ended):
    budget = {"per_hour": 10}
    sim = cluster(budget=budget)
    job, node = running_job(sim)
    sim.advance(70)
    sim.broken_access.add("/")
    if ended:
        sim.slurm.cancel(job)
        sim.lose(*job.machines, "reclaimed")
        sim.advance(40)
    sim.reconfigure(configured(sources=source(directory="/moved"), budget=budget))
    sim.advance(30)
    sim.take_over(sim.hosts[1])
    sim.host.start_daemon()
    later = sim.slurm.submit("q", 1, DAY)
    sim.advance(100)
    assert (later.state, later.restarts) == ("RUNNING", 0)
    assert ended or (job.state, "DRAIN" in node.flags) == ("RUNNING", False)
    sim.advance(700)
    assert sim.engine.context.problems.current == {}
    assert_reported(sim, sim.bill.true(), within=10)


@pytest.mark.parametrize(("cleanly", "within"), [(True, 10), (False, 70)])
def test_what_a_daemon_saw_while_slurmctld_was_down_outlasts_the_daemon(cleanly, within):
    sim = cluster(sources=source(region="west"))  # this cloud does not tell when an instance ended
    job, _ = running_job(sim)
    sim.troubles.append("slurm down")
    sim.advance(1000)
    sim.stop_daemon(cleanly)
    sim.lose(*job.machines, "reclaimed")
    sim.slurm.cancel(job)
    sim.advance(30)
    sim.troubles.clear()
    sim.host.start_daemon()
    sim.advance(120)
    assert_reported(sim, sim.bill.true(), within)
