"""A source whose cloud holds a request in a queue until it has room."""

import pytest

from slurm_burst.backends.local.settings import LocalSource
from tests.sim.test_stories import DAY, EVERY_POOL, cluster, source


@pytest.fixture
def sim(monkeypatch):
    monkeypatch.setattr(LocalSource, "may_queue", property(lambda each: each.region == "east"))
    sim = cluster(sources=[source(price_per_hour=3600), source(region="west")], boot_timeout=600)
    sim.clouds["east"].dry |= EVERY_POOL
    return sim


@pytest.mark.long
def test_the_job_waits_with_that_reason_and_neither_pays_nor_times_out_for_the_wait(sim):
    job = sim.slurm.submit("q", 2, DAY, requeue=False)
    sim.advance(580)
    assert (job.state, sim.running(), len(sim.clouds["east"].queue)) == ("CONFIGURING", [], 1)
    assert job.comment.endswith("the request waits in the cloud's queue [launch-queued]")
    sim.clouds["east"].dry.clear()
    sim.advance(60)
    assert (job.state, job.restarts, job.comment) == ("RUNNING", 0, "")
    assert [machine.region for machine in sim.running()] == ["east", "east"]
    assert sim.bill.reported()["cost"] == pytest.approx(sim.bill.true(), abs=1)


def test_the_request_keeps_its_place_through_an_outage_and_a_restart(sim):
    job, cloud = sim.slurm.submit("q", 1, DAY), sim.clouds["east"]
    sim.advance(30)
    (token,) = cloud.queue
    cloud.faults.add("outage")
    sim.advance(120)
    sim.stop_daemon(cleanly=False)
    cloud.faults.clear()
    sim.host.start_daemon()
    sim.advance(30)
    cloud.dry.clear()
    sim.advance(30)
    assert (job.state, [machine.token for machine in sim.running()]) == ("RUNNING", [token])


def test_after_boot_timeout_the_request_is_cancelled_and_the_next_source_serves_the_job(sim):
    job = sim.slurm.submit("q", 1, DAY, requeue=False)
    sim.advance(660)
    assert (job.state, sim.clouds["east"].queue) == ("RUNNING", {})
    assert [machine.region for machine in sim.running()] == ["west"]


@pytest.mark.long
def test_a_cancellation_is_repeated_until_the_cloud_has_taken_it(sim):
    cloud = sim.clouds["east"]
    sim.slurm.submit("q", 1, DAY)
    sim.advance(30)
    cloud.faults.add("outage")
    sim.advance(1500)
    assert cloud.queue and "cancelling launches in local east" in sim.engine.context.problems.current
    cloud.faults.clear()
    sim.advance(90)
    cloud.dry.clear()
    sim.advance(400)
    assert (cloud.machines, sim.engine.context.problems.current) == ({}, {})
    assert sim.engine.context.state.launches.records == {}
