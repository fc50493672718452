"""Grants hold for each account and its sub-accounts. Instances cost 30 an hour."""

import re
from datetime import datetime, timezone
from unittest import mock

import pytest

from slurm_burst.core.money.ledger import month_of
from slurm_burst.journal.corrections import Correction
from slurm_burst.slurm.types import SlurmError
from tests.sim.model_gate import ModelGate
from tests.sim.model_slurm import ModelNode
from tests.sim.simulation import START
from tests.sim.test_stories import DAY, cluster, configured, source

HOUR = 3600
PARENTS = {"physics": "root", "lasers": "physics", "optics": "physics", "arts": "root", "law": "root"}
PHYSICS = {"physics": {"total": 100}}


def settings(accounts, **resource):
    resource = {"nodes": "a[1-4]", "sources": source(price_per_hour=30), "boot_timeout": 60, **resource}
    return {"queues": {"q": {"idle_time": 60, "resources": {"a": resource}}}, "accounts": accounts}


def granted(accounts=PHYSICS, gate=True, at=START, **resource):
    sim = cluster(at=at, **settings(accounts, **resource))
    sim.slurm.parents, sim.slurm.suspend_time = dict(PARENTS), 60
    if gate:
        ModelGate(sim)
    return sim


def submit(sim, account, seconds, **options):
    return sim.slurm.submit("q", 1, seconds, account=account, **options)


def warm_up(sim, account="physics"):
    job = submit(sim, account, 10)
    sim.advance(40)
    assert job.state == "COMPLETED" and len(sim.running()) == 1


def balances(sim):
    return {each.account: each for each in sim.engine.last.plan.balances}


def day(offset):
    return str(datetime.fromtimestamp(START + offset * DAY, timezone.utc).date())


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_job_over_its_grant_waits_with_the_time_that_would_fit_and_delays_no_other(is_warm):
    sim = granted({**PHYSICS, "arts": {"total": 10000}})
    if is_warm:
        warm_up(sim)
    long, other = submit(sim, "lasers", 7 * DAY, cpus=1), submit(sim, "arts", 7 * DAY, cpus=1)
    sim.advance(45)
    assert (long.state, long.ran, other.state, other.restarts) == ("PENDING", False, "RUNNING", 0)
    assert "--time=3:10:00 would fit" in long.comment
    assert not re.search("physics|lasers|100", long.comment)
    long.seconds = 3 * HOUR
    sim.advance(70)
    assert long.state == "RUNNING"


def test_sub_accounts_share_their_parents_grant_and_keep_within_their_own():
    sim = granted({**PHYSICS, "Lasers": {"per_month": 20}})
    jobs = [submit(sim, "lasers", HOUR), submit(sim, "optics", 2 * HOUR), submit(sim, "physics", 2 * HOUR)]
    sim.advance(45)
    assert [job.state for job in jobs] == ["PENDING", "RUNNING", "PENDING"]
    assert sum(job.ran for job in jobs) == len(sim.clouds["east"].machines) == 1


def test_with_a_star_each_other_account_has_a_grant_of_its_own():
    sim = granted({**PHYSICS, "*": {"per_month": 50}})
    jobs = [submit(sim, account, HOUR) for account in ("arts", "law", "law")]
    sim.advance(45)
    assert [job.state for job in jobs] == ["RUNNING", "RUNNING", "PENDING"]
    assert set(balances(sim)) == {"physics", "arts", "law"}
    assert balances(sim)["law"].spent + balances(sim)["law"].committed == pytest.approx(31.2, abs=0.3)


@pytest.mark.parametrize(
    ("grant", "code"),
    [
        ({}, "no-grant"),
        ({"arts": {"total": 9999, "from": day(1)}}, "grant-not-begun"),
        ({"arts": {"total": 9999, "until": day(-1)}}, "grant-ended"),
        ({"arts": {"total": 9999, "until": day(0)}}, "job-outlasts-grant"),
    ],
)
def test_a_job_without_a_grant_for_its_time_is_told_why_and_takes_the_sites_own_node(grant, code):
    sim = granted({**PHYSICS, **grant})
    warm_up(sim)
    job = submit(sim, "arts", 2 * DAY)
    sim.advance(20)
    assert (job.state, job.ran) == ("PENDING", False) and f"[{code}]" in job.comment
    sim.slurm.node["own"] = ModelNode("own", "q", flags=set())
    sim.advance(70)
    assert (job.state, job.nodes) == ("RUNNING", ("own",))


def test_a_job_that_fits_a_warm_node_leaves_the_gate_before_the_nodes_are_read(monkeypatch):
    sim = granted()
    warm_up(sim)
    job = submit(sim, "physics", HOUR)
    sim.slurm.schedule()
    monkeypatch.setattr(sim.slurm, "nodes", mock.Mock(side_effect=SlurmError("too slow")))
    sim.engine.context.needs_pass, sim.host.step_at = True, sim.now
    sim.advance(2)
    assert job.state == "RUNNING"


@pytest.mark.slow
def test_spend_counts_only_within_a_grants_dates():
    accounts = {"physics": {"total": 100}, "lasers": {"total": 100, "from": day(-3)}}
    sim = granted(accounts, at=START - 5 * DAY)
    sim.reconfigure(configured(**settings(PHYSICS)))
    costs = []
    for days in (3, 2, 0):
        submit(sim, "lasers", 10)
        sim.advance(150)
        costs.append(sim.bill.true())
        sim.skip(days * DAY)
    sim.reconfigure(configured(**settings(accounts)))
    sim.advance(10)
    assert balances(sim)["physics"].spent == pytest.approx(costs[2], abs=0.1)
    assert balances(sim)["lasers"].spent == pytest.approx(costs[2] - costs[0], abs=0.1)


def test_a_job_starts_when_its_grant_begins():
    sim = granted({"arts": {"total": 100, "from": day(1)}}, at=(START // DAY + 1) * DAY - 60)
    job = submit(sim, "arts", HOUR)
    sim.advance(50)
    assert not job.ran
    sim.advance(80)
    assert job.state == "RUNNING"


def test_a_monthly_grant_begins_anew_and_a_total_does_not():
    sim = granted({"arts": {"per_month": 50}, "law": {"total": 50}}, at=month_of(START)[1] - 60)
    sim.corrections = [Correction(name, sim.now, name, 49.9, "", "root") for name in ("arts", "law")]
    jobs = [submit(sim, name, HOUR) for name in ("arts", "law")]
    sim.advance(10)
    assert [job.state for job in jobs] == ["PENDING", "PENDING"]
    sim.advance(120)
    assert [job.state for job in jobs] == ["RUNNING", "PENDING"]


def test_a_static_node_needs_no_grant_and_its_jobs_do():
    sim = granted(nodes="a1", static_nodes=1)
    sim.advance(40)
    assert len(sim.running()) == 1 and balances(sim)["physics"].committed == 0
    long, short = submit(sim, "physics", 7 * DAY), submit(sim, "physics", 60)
    sim.advance(150)
    assert (long.ran, short.state) == (False, "COMPLETED")
    assert (balances(sim)["physics"].spent, balances(sim)["physics"].committed) == (
        pytest.approx(0.5, abs=0.03),
        0,
    )


def test_what_a_job_has_cost_is_always_either_spent_or_committed():
    sim, short_by = granted(), []
    sim.advance(5)

    def compare(done):
        (balance,) = done.plan.balances
        short_by.append(sim.bill.true() - balance.spent - balance.committed)

    sim.engine.on_pass.append(compare)
    submit(sim, "optics", 20)
    sim.advance(200)
    assert not sim.running() and max(short_by) < 0.05
    assert balances(sim)["physics"].spent == pytest.approx(sim.bill.true(), abs=0.05)
    assert balances(sim)["physics"].committed == 0


def test_an_idle_node_goes_at_once_when_its_payer_has_nothing_left():
    sim = granted()
    sim.slurm.suspend_time = HOUR
    warm_up(sim)
    sim.corrections = [Correction("1", sim.now, "optics", 99.5, "", "root")]
    sim.advance(50)
    assert not sim.running()


@pytest.mark.parametrize("account", ["new", "arts"])
def test_an_account_that_was_just_put_under_a_grant_is_not_refused(account):
    sim = granted()
    warm_up(sim)
    sim.slurm.parents[account] = "physics"
    job = submit(sim, account, 10, submitted_at=sim.now)
    sim.advance(20)
    assert (job.state, job.restarts) == ("COMPLETED", 0)


def test_without_the_gate_a_job_that_does_not_fit_is_stopped_within_seconds():
    sim = granted(gate=False)
    warm_up(sim)
    job = submit(sim, "physics", 7 * DAY)
    sim.advance(8)
    assert (job.state, job.restarts) == ("PENDING", 1)


@pytest.mark.slow
def test_a_raised_time_limit_is_checked_before_the_start_and_committed_after_it():
    sim = granted()
    booting = submit(sim, "physics", HOUR)
    while not sim.running():
        sim.advance(0.5)
    booting.seconds = 7 * DAY
    sim.advance(40)
    assert (booting.state, booting.ran) == ("PENDING", False)

    running = submit(sim, "physics", HOUR)
    sim.advance(40)
    running.seconds = 4 * HOUR
    sim.advance(35)
    later = submit(sim, "physics", 10)
    sim.advance(20)
    assert (running.state, later.state, later.ran) == ("RUNNING", "PENDING", False)


@pytest.mark.parametrize(("first", "last"), [(-90, -60), (60, 90)])
def test_a_monthly_grant_outside_its_dates_shows_its_nearest_month(first, last):
    sim = granted({"physics": {"per_month": 10, "from": day(first), "until": day(last)}})
    sim.advance(10)
    balance = balances(sim)["physics"]
    assert balance.start <= START + min(first, last, key=abs) * DAY < balance.end


def test_a_suspended_job_keeps_the_money_for_the_time_that_it_has_left():
    sim = granted({"physics": {"total": 20}})
    job = submit(sim, "physics", 900)
    sim.advance(40)
    sim.slurm.suspend(job)
    sim.advance(900)
    later = submit(sim, "physics", 900, excluded=job.nodes[0])
    sim.advance(60)
    assert not later.ran


def test_refused_jobs_keep_no_node_up_at_the_cost_of_another_account():
    sim = granted(nodes="a1")
    warm_up(sim)
    for _ in range(5):
        job = submit(sim, "arts", 10)
        sim.slurm.schedule()
        sim.advance(10)
        sim.slurm.cancel(job)
        sim.advance(10)
    assert (job.ran, sim.running()) == (False, [])


def test_a_requeued_job_pays_nothing_for_a_node_on_which_its_next_run_is_refused():
    sim = granted({"physics": {"total": 33}, "arts": {"total": 1000}})
    other, job = submit(sim, "arts", 590), submit(sim, "physics", HOUR)
    sim.advance(620)
    assert (other.state, job.nodes) == ("COMPLETED", ("a2",))
    sim.slurm.requeue_hold = 0
    sim.slurm.requeue([job])
    sim.slurm.schedule()
    assert job.nodes == ("a1",)
    sim.advance(150)
    query = "SELECT restarts FROM runs WHERE account = 'physics'"
    assert sim.host.journal.query(lambda db: db.execute(query).fetchall()) == [(0,)]
