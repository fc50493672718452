"""Grants hold through restarts, takeovers and failed reads of Slurm. Instances cost 30 an hour."""

from unittest import mock

import pytest

from slurm_burst.journal.corrections import Correction
from slurm_burst.journal.store import Journal
from tests.sim.model_gate import ModelGate
from tests.sim.test_grants import HOUR, PARENTS, PHYSICS, balances, granted, settings, submit, warm_up
from tests.sim.test_stories import DAY, cluster, configured, source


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


def test_a_job_that_cannot_be_requeued_survives_a_long_wait_for_the_accounts():
    sim = granted()
    sim.slurm.parents = None
    job = submit(sim, "lasers", 10, requeue=False)
    sim.advance(2 * sim.slurm.resume_timeout)
    sim.slurm.parents = dict(PARENTS)
    sim.advance(120)
    assert (job.state, job.requeue) == ("COMPLETED", False)
