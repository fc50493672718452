"""Grants hold for each account and its sub-accounts. Instances cost 30 an hour."""

import re
from datetime import datetime, timezone
from unittest import mock

import pytest

from slurm_burst.core.money.ledger import month_of
from slurm_burst.journal.corrections import Correction
from slurm_burst.journal.store import Journal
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


def test_a_refused_job_keeps_its_reason_through_a_restart_and_costs_its_account_nothing():
    sim, comments = granted({**PHYSICS, "arts": {"total": 1}}), set()
    warm_up(sim)
    job = submit(sim, "arts", HOUR)
    sim.advance(10)
    sim.stop_daemon()
    sim.host.start_daemon()
    sim.engine.on_pass.append(lambda done: comments.add(job.comment))
    sim.advance(150)
    assert len(comments) == 1 and "grant" in job.comment and not sim.running()
    assert balances(sim)["arts"].spent == 0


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


def test_a_job_waits_while_the_accounts_were_never_read_and_not_once_they_are_remembered():
    sim = granted()
    sim.slurm.parents = None
    job = submit(sim, "lasers", 10)
    sim.advance(30)
    assert (job.state, job.restarts, sim.running()) == ("CONFIGURING", 0, [])
    assert "Slurm's accounts" in str(sim.engine.context.problems.current)
    sim.slurm.parents = dict(PARENTS)
    sim.advance(40)
    assert job.state == "COMPLETED"

    sim.slurm.parents = None
    sim.stop_daemon()
    sim.host.start_daemon()
    job = submit(sim, "lasers", 10)
    sim.advance(20)
    assert (job.state, job.restarts) == ("COMPLETED", 0)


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


def start_during_an_outage(sim):
    """Returns a job that has fitted, and two that began unchecked, of which only the first would fit."""
    fitted = submit(sim, "physics", HOUR)
    for _ in range(2):
        submit(sim, "physics", 10)
    sim.advance(40)
    sim.stop_daemon(cleanly=False)
    jobs = fitted, submit(sim, "physics", HOUR), submit(sim, "physics", 7 * DAY)
    sim.advance(600)
    assert [job.state for job in jobs] == ["RUNNING"] * 3
    return jobs


def test_a_job_that_began_while_no_daemon_ran_is_checked_at_its_return():
    sim = granted(gate=False)
    jobs = start_during_an_outage(sim)
    sim.host.start_daemon()
    sim.advance(8)
    assert [job.state for job in jobs] == ["RUNNING", "RUNNING", "PENDING"]


@pytest.mark.slow
def test_a_job_that_has_fitted_runs_on_though_it_would_not_fit_at_the_daemons_return():
    sim = granted(gate=False)
    jobs = start_during_an_outage(sim)
    sim.corrections = [Correction("1", sim.now, "physics", 100, "", "root")]
    sim.host.start_daemon()
    sim.advance(40)
    assert [job.state for job in jobs] == ["RUNNING", "PENDING", "PENDING"]


@pytest.mark.slow
@pytest.mark.parametrize("doubt", ["lost journal", "takeover", "new limit"])
def test_no_job_is_stopped_that_may_have_fitted(doubt):
    sim = granted(gate=False)
    jobs = start_during_an_outage(sim)
    if doubt == "lost journal":
        sim.host.journal = Journal(None)
    elif doubt == "takeover":
        sim.take_over(sim.hosts[1])
    else:
        sim.config = configured(**settings({"physics": {"total": 1}}))
    sim.host.start_daemon()
    sim.advance(100)
    assert [(job.state, job.restarts) for job in jobs] == [("RUNNING", 0)] * 3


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


@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_deleting_a_sub_account_refunds_nothing_to_its_parents_grant(journal):
    sim = granted()
    warm_up(sim, "optics")
    sim.advance(200)
    spent = balances(sim)["physics"].spent
    del sim.slurm.parents["optics"]
    sim.advance(100)
    sim.stop_daemon()
    if journal == "lost":
        sim.host.journal = Journal(None)
    sim.host.start_daemon()
    sim.advance(40)
    assert balances(sim)["physics"].spent == pytest.approx(spent) and spent > 0.5


@pytest.mark.parametrize(("first", "last"), [(-90, -60), (60, 90)])
def test_a_monthly_grant_outside_its_dates_shows_its_nearest_month(first, last):
    sim = granted({"physics": {"per_month": 10, "from": day(first), "until": day(last)}})
    sim.advance(10)
    balance = balances(sim)["physics"]
    assert balance.start <= START + min(first, last, key=abs) * DAY < balance.end


def test_a_warm_job_is_not_let_go_before_a_new_daemon_has_read_what_is_committed():
    sim = cluster(**settings(None), budget={"per_month": 100})
    sim.slurm.suspend_time = 60
    ModelGate(sim)
    submit(sim, "", 3 * HOUR), submit(sim, "", 10)
    sim.advance(45)
    sim.stop_daemon()
    sim.queue_seconds, late = 3, submit(sim, "", 3 * HOUR)
    sim.advance(5)
    assert late.state == "CONFIGURING"
    sim.host.start_daemon()
    sim.advance(60)
    assert not late.ran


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


@pytest.mark.parametrize("state", ["CONFIGURING", "CANCELLED", "COMPLETING"])
def test_a_new_daemon_charges_an_idle_node_to_its_last_job_and_not_to_a_refused_one(state):
    sim = granted({**PHYSICS, "arts": {"total": 0.1}}, nodes="a1")
    warm_up(sim)
    sim.stop_daemon()
    refused = submit(sim, "arts", HOUR)
    sim.advance(3)
    if state != "CONFIGURING":  # as the last daemon would have ended an srun
        refused.comment = "slurm-burst: it does not fit [no-job-fits-grant]"
        sim.slurm.cancel(refused)
    refused.leaving = [sim.slurm.node["a1"]] * (state == "COMPLETING")
    sim.host.start_daemon()
    sim.advance(3)
    refused.leaving = []
    sim.advance(5)
    assert (balances(sim)["arts"].committed, balances(sim)["physics"].committed > 0.4) == (0, True)
    sim.advance(150)
    assert not refused.ran and not sim.running()
    assert balances(sim)["arts"].spent == 0


def test_a_job_keeps_its_money_while_slurm_leaves_its_node_out():
    resources = {name: {"nodes": f"{name}1", "sources": source(price_per_hour=30)} for name in "ab"}
    sim = cluster(queues={"q": {"idle_time": 60, "resources": resources}}, accounts=PHYSICS)
    sim.slurm.parents = dict(PARENTS)
    ModelGate(sim)
    first = submit(sim, "physics", 2 * HOUR, suits="a")
    sim.advance(40)
    sim.troubles.append("partial reads")  # which lack the nodes of resource a
    second = submit(sim, "physics", 2 * HOUR)
    sim.advance(40)
    assert (first.state, second.ran) == ("RUNNING", False)


def test_a_deferred_job_is_released_whenever_its_daemon_lost_the_journal():
    for effects in range(14):
        sim = granted()
        first = submit(sim, "physics", 2 * HOUR, cpus=1)
        sim.advance(40)
        second = submit(sim, "physics", 4 * HOUR, cpus=1)
        sim.effects_until_crash = effects
        with mock.patch.object(sim.random, "choice", return_value="lost"):
            sim.advance(20)
        sim.effects_until_crash, second.seconds = None, HOUR
        sim.advance(200)
        assert (first.state, second.state) == ("RUNNING", "RUNNING"), effects


def test_a_new_daemon_falls_back_on_no_source_that_the_grant_cannot_pay_for():
    sim = granted(sources=[source(capacity="spot", price_per_hour=30), source(price_per_hour=300)])
    sim.clouds["east"].dry |= {("a", "spot"), ("b", "spot")}
    job = submit(sim, "physics", HOUR)
    while not sim.engine.context.state.capacity.backoffs:
        sim.advance(0.01)
    sim.stop_daemon()
    sim.host.start_daemon()
    sim.advance(20)
    assert (job.ran, sim.clouds["east"].machines) == (False, {})
    sim.clouds["east"].dry.clear()
    sim.advance(1000)
    assert [machine.price for machine in job.machines] == [30]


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


def test_a_job_that_cannot_be_requeued_survives_a_long_wait_for_the_accounts():
    sim = granted()
    sim.slurm.parents = None
    job = submit(sim, "lasers", 10, requeue=False)
    sim.advance(2 * sim.slurm.resume_timeout)
    sim.slurm.parents = dict(PARENTS)
    sim.advance(120)
    assert (job.state, job.requeue) == ("COMPLETED", False)
