"""A monthly budget holds for jobs on warm and shared nodes too. Instances cost 30 an hour, of 100 a month."""

import re
from random import Random

import pytest

from tests.sim.test_one_region import with_gate
from tests.sim.test_stories import DAY, cluster, source

HOUR = 3600


def budgeted(gate=True, per_month=100, **settings):
    sim = cluster(sources=source(price_per_hour=30), budget={"per_month": per_month}, **settings)
    sim.slurm.suspend_time = sim.config.queues["q"].idle_time
    return with_gate(sim) if gate else sim


def warm_up(sim):
    job = sim.slurm.submit("q", 1, 10)
    sim.advance(40)
    assert job.state == "COMPLETED" and len(sim.running()) == 1


@pytest.mark.parametrize("requeue", [True, False])
def test_a_long_job_waits_on_a_warm_node_with_the_time_that_would_fit_and_delays_no_other(requeue):
    sim = budgeted()
    warm_up(sim)
    long = sim.slurm.submit("q", 1, 7 * DAY, requeue=requeue)
    sim.advance(5)
    short = sim.slurm.submit("q", 1, 10)
    sim.advance(20)
    assert (long.state, long.ran, long.requeue, short.state) == ("PENDING", False, requeue, "COMPLETED")
    assert "--time=2:50:00 would fit" in long.comment

    long.seconds = 2.8 * HOUR
    sim.advance(90)
    assert long.state == "RUNNING"


def test_a_short_job_runs_on_the_cold_node_that_it_shared_with_one_that_does_not_fit():
    sim = budgeted()
    long, short = (sim.slurm.submit("q", 1, seconds, cpus=1) for seconds in (7 * DAY, 10))
    sim.advance(45)
    assert (long.state, long.ran, short.state, short.restarts) == ("PENDING", False, "COMPLETED", 0)


def test_a_job_that_does_not_fit_buys_nothing_and_leaves_no_node_down_once_it_is_cancelled():
    sim = budgeted()
    job = sim.slurm.submit("q", 2, 7 * DAY)
    sim.advance(20)
    assert "per month" in job.comment
    sim.slurm.cancel(job)
    sim.advance(5)
    assert not sim.clouds["east"].machines and all(node.available for node in sim.slurm.node.values())


def test_a_job_within_the_time_that_its_node_is_committed_for_starts_whatever_is_left():
    sim = budgeted()
    sim.slurm.submit("q", 1, 3 * HOUR, cpus=1)
    sim.advance(40)
    beside = sim.slurm.submit("q", 1, 2 * HOUR, cpus=1)
    sim.advance(10)
    assert (beside.state, beside.restarts) == ("RUNNING", 0)


@pytest.mark.parametrize(("requeue", "state"), [(True, "PENDING"), (False, "CANCELLED")])
def test_without_the_gate_a_job_that_does_not_fit_is_stopped_within_half_a_minute(requeue, state):
    sim = budgeted(gate=False)
    warm_up(sim)
    job = sim.slurm.submit("q", 1, 7 * DAY, requeue=requeue)
    sim.advance(36)
    assert (job.ran, job.state) == (True, state)


def test_a_job_that_has_fitted_runs_on_when_the_budget_is_lowered_and_the_daemon_restarts():
    sim = budgeted()
    job = sim.slurm.submit("q", 1, 2 * HOUR)
    sim.advance(30)
    sim.reconfigure(budgeted(per_month=1).config)
    sim.advance(10)
    sim.stop_daemon()
    sim.host.start_daemon()
    sim.advance(90)
    assert (job.state, job.restarts) == ("RUNNING", 0)


@pytest.mark.parametrize("seed", range(5))
def test_no_mix_of_jobs_spends_more_than_the_budget(seed):
    random = Random(seed)
    sim = budgeted(per_month=15, boot_timeout=60)
    jobs = []
    for _ in range(8):
        seconds = random.choice([10, 10, 300, 900, DAY])
        jobs.append(sim.slurm.submit("q", random.choice([1, 1, 2]), seconds, cpus=random.choice([1, 2])))
        sim.advance(random.uniform(0, 40))
    sim.advance(1500)
    assert sim.bill.true() <= 15 and not sim.tracebacks
    assert not any(job.ran for job in jobs if job.seconds == DAY)
    assert all(job.state == "COMPLETED" for job in jobs if job.ran)


def cheap_and_costly(**settings):
    resources = {
        "costly": {"nodes": "a[1-2]", "sources": source(price_per_hour=30)},
        "cheap": {"nodes": "b[1-2]", "sources": source(price_per_hour=0.1)},
    }
    return with_gate(cluster(queues={"q": {"resources": resources}}, budget={"per_month": 100}, **settings))


@pytest.mark.long
def test_many_jobs_that_do_not_fit_delay_one_that_does_by_seconds():
    sim = budgeted()
    many = [sim.slurm.submit("q", 1, 7 * DAY) for _ in range(200)]
    short = sim.slurm.submit("q", 1, 10)
    sim.advance(60)
    assert short.state == "COMPLETED"
    assert all(job.state == "PENDING" and "would fit" in job.comment for job in many)

    restarts = sum(job.restarts for job in many)
    sim.advance(2000)
    assert sum(job.restarts for job in many) == restarts and not sim.running()

    many[-1].seconds = HOUR
    sim.advance(70)
    assert (many[-1].state, many[-1].comment) == ("RUNNING", "")


def test_a_job_that_was_refused_a_warm_costly_node_takes_a_cheap_one():
    sim = cheap_and_costly()
    sim.slurm.suspend_time = 300
    warm_up(sim)
    job = sim.slurm.submit("q", 1, 7 * DAY, excluded="b1")
    sim.advance(60)
    assert (job.state, job.nodes, job.restarts) == ("RUNNING", ("b2",), 1)


def test_a_job_that_waits_for_cheap_nodes_gets_costly_ones_once_it_fits():
    sim = cheap_and_costly()
    sim.slurm.submit("q", 2, DAY, excluded="a[1-2]")
    job = sim.slurm.submit("q", 1, 7 * DAY)
    sim.advance(120)
    assert (job.state, job.restarts) == ("PENDING", 1) and "would fit" in job.comment
    job.seconds = HOUR
    sim.advance(70)
    assert (job.state, job.excluded) == ("RUNNING", "")


def test_the_time_that_would_fit_still_does_once_the_warm_node_has_gone():
    sim = budgeted()
    warm_up(sim)
    job = sim.slurm.submit("q", 1, 7 * DAY)
    sim.advance(20)
    hours, minutes = map(int, re.search(r"--time=(\d+):(\d+)", job.comment).groups())
    sim.advance(1000)
    assert not sim.running()
    job.seconds = hours * HOUR + minutes * 60 - 60  # the model's time limit is a minute more
    sim.advance(70)
    assert (job.state, job.restarts) == ("RUNNING", 1)


def test_a_later_start_time_that_the_user_sets_stays():
    sim = budgeted()
    job = sim.slurm.submit("q", 1, 7 * DAY)
    sim.advance(40)
    job.eligible_at = chosen = sim.now + DAY
    sim.advance(1000)
    job.seconds = 10
    sim.advance(70)
    assert (job.eligible_at, job.comment) == (chosen, "")


def test_a_new_budget_stops_no_job_that_has_just_started():
    sim = budgeted(per_month=None)
    job = sim.slurm.submit("q", 1, 7 * DAY, requeue=False)
    sim.advance(30)
    assert job.state == "RUNNING"
    sim.reconfigure(budgeted().config)
    sim.advance(90)
    assert job.state == "RUNNING"


def test_a_deferred_job_is_released_by_the_daemon_that_takes_over():
    sim = budgeted(gate=False)
    jobs = [sim.slurm.submit("q", 4, 7 * DAY) for _ in range(2)]
    sim.advance(40)
    sim.hosts[1].start_daemon()
    sim.take_over(sim.hosts[1])
    sim.advance(60)
    assert all("would fit" in job.comment for job in jobs)
    jobs[1].seconds = 10
    sim.advance(70)
    assert [job.state for job in jobs] == ["PENDING", "COMPLETED"]


def test_a_start_time_that_slurm_shows_no_reason_for_stays():
    sim = budgeted()
    jobs = [sim.slurm.submit("q", 4, 7 * DAY) for _ in range(2)]
    sim.advance(40)
    sim.slurm.schedule = lambda: None
    for job in jobs:
        job.seconds, job.eligible_at, job.was_updated = 10, sim.now + DAY, True
    sim.advance(70)
    assert all(job.eligible_at > sim.now + HOUR for job in jobs)


@pytest.mark.parametrize(("edited", "left"), [("", ""), ("a1", "a1"), ("a[1-2],b2", "b2")])
def test_a_users_change_to_the_excluded_nodes_stays_and_causes_one_more_try_at_most(edited, left):
    sim = cheap_and_costly()
    job = sim.slurm.submit("q", 1, 7 * DAY, suits="a")
    sim.advance(40)
    job.excluded = edited
    sim.advance(200)
    assert job.state == "PENDING" and job.restarts <= 2
    job.seconds = HOUR
    sim.advance(70)
    assert (job.state, job.excluded) == ("RUNNING", left)


def test_many_jobs_that_only_costly_nodes_suit_delay_one_that_fits_by_seconds():
    sim = cheap_and_costly()
    many = [sim.slurm.submit("q", 1, 7 * DAY, suits="a") for _ in range(120)]
    short = sim.slurm.submit("q", 1, 10, suits="a")
    sim.advance(40)
    assert short.state == "COMPLETED" and sum(job.restarts for job in many) < 10


def test_a_job_that_its_user_gives_fewer_nodes_is_tried_again():
    sim = budgeted()
    job = sim.slurm.submit("q", 4, 2 * HOUR)
    sim.advance(40)
    job.size = 1
    sim.advance(950)
    assert job.state == "RUNNING"
