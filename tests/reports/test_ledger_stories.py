"""Spot prices and jobs' charges through takeovers, with the whole daemon on the simulation's models."""

import pytest
from pytest import approx

from slurm_burst.journal.store import Journal
from slurm_burst.reports import cost
from slurm_burst.reports.history import find_history
from slurm_burst.reports.privacy import Viewer
from tests.sim.test_spend import HOUR, SECOND, assert_reported
from tests.sim.test_stories import DAY, cluster, running_job, source


def with_market(capacity):
    """A cluster whose cloud tells the price in `market`."""
    sim, market = cluster(sources=source(price_per_hour=None, capacity=capacity)), {"price": 1.0}
    sim.clouds["east"].prices = lambda source, offerings: dict.fromkeys(offerings, market["price"])
    sim.stop_daemon()
    sim.host.journal = Journal(None)
    sim.host.start_daemon()
    sim.advance(5)
    return sim, market


def charges(sim):
    rows = sim.host.journal.query(lambda db: cost.report(db, "job", 0, sim.now, 0, apportion=True).rows)
    return {row.labels[0]: row.total.cost for row in rows}


@pytest.mark.parametrize("capacity", ["spot", "on-demand"])
def test_a_spot_instance_follows_the_price_and_its_past_keeps_its_own(capacity):
    sim, market = with_market(capacity)
    backup = sim.hosts[1]
    backup.start_daemon()
    job, _ = running_job(sim)
    bill, since, price = 0.0, job.machines[0].created_at, 1.0
    for new_price, host in ((3.0, sim.host), (0.5, backup), (2.0, sim.host)):
        sim.take_over(host)
        sim.advance(10)
        assert_reported(sim, bill + price * (sim.now - since) * SECOND, within=20)
        market["price"] = new_price
        sim.skip(HOUR)
        if capacity == "spot":
            bill, since, price = bill + price * (sim.now - since) * SECOND, sim.now, new_price
        sim.advance(20)
        sim.skip(600)
        reported = sim.bill.reported()
        assert_reported(sim, bill + price * (sim.now - since) * SECOND, within=20)
        assert max(reported.values()) == approx(min(reported.values()))
    story = sim.host.journal.query(lambda db: find_history(db, job.machines[0].id, Viewer(), sim.now))
    assert story.cost[0] == approx(reported["cost"])


@pytest.mark.parametrize("journal", ["kept", "lost"])
@pytest.mark.slow
def test_the_primary_returns_to_the_jobs_that_the_backup_saw(journal):
    sim = cluster()
    primary, backup = sim.hosts
    backup.start_daemon()
    first, _ = running_job(sim)
    sim.take_over(backup)
    sim.advance(100)
    second = sim.slurm.submit("q", 2, 60)
    sim.advance(100)
    sim.slurm.cancel(first)
    sim.advance(100)
    assert sim.running() == []
    expected = charges(sim)
    assert min(expected[str(first.id)], expected[str(second.id)]) > 100 * SECOND
    sim.skip(70 * DAY)
    sim.advance(100)
    if journal == "lost":
        primary.engine, primary.journal = None, Journal(None)
        primary.start_daemon()
    sim.take_over(primary)
    sim.advance(140)
    assert charges(sim) == approx(expected)
