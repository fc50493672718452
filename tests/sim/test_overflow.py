"""Stories of overflow, and storms of faults with promise 10 as an invariant."""

import json
from random import Random

import pytest

from slurm_burst.config.load import parse_config
from slurm_burst.core import reasons
from slurm_burst.core.overflow import assigning, partitions
from slurm_burst.core.overflow.explaining import explain
from slurm_burst.daemon.requests import Request
from slurm_burst.journal.split import split
from slurm_burst.slurm.waiting_types import Access, Limit
from tests.sim.model_gate import ModelGate
from tests.sim.model_overflow import SITE, SlurmWithSite
from tests.sim.overflow_simulation import OverflowSimulation, OverflowWithGrants, Promise10
from tests.sim.simulation import START, Simulation, violation
from tests.sim.test_stories import DAY, EVERY_POOL, source

AFTER, BOOT = 60, 20


class Site(Simulation):
    """Two nodes of the site's own, and a queue whose instances take 20 s to boot."""

    def __init__(self, nodes=4, rule=(), sources=None, is_full=True, **settings):
        resources = {"a": {"nodes": f"a[1-{nodes}]", "sources": sources or source()}}
        queue = {"resources": resources, "overflow": {"from": [SITE], "after": AFTER, **dict(rule)}}
        text = json.dumps({"cluster": "sim", "queues": {"q": queue}, **settings})
        super().__init__(1, config=parse_config(text.encode(), "sim.yaml"))
        SlurmWithSite.extend(self.slurm, 2)
        self.slurm.suspend_time, self.slurm.resume_timeout = 300, 1800
        ModelGate(self, lets_by=lambda job: job.partition == SITE)
        self.promise_10, self.starts = Promise10(self), {}
        self.start()
        self.blocker = self.submit(2, 7 * DAY, user_comment="overflow=no") if is_full else None
        self.advance(2)

    def submit(self, size=1, seconds=DAY, **options):
        return self.slurm.submit_to_site(size, seconds, **options)

    @property
    def launched(self):
        return [machine for cloud in self.clouds.values() for machine in cloud.machines.values()]

    def why(self, job):
        snapshot = self.engine.decide().snapshot
        (reason,) = explain(snapshot, self.slurm.waiting_jobs([SITE], ["q"], str(job.id)))
        return reason

    def _created(self, machine):
        super()._created(machine)
        machine.boots_at = self.now + BOOT

    def _job_started(self, job):
        self.starts.setdefault(job.id, self.now)

    def _tick(self):
        super()._tick()
        self.promise_10.each_second()


def test_a_job_starts_in_the_cloud_a_boot_after_it_is_due():
    sim = Site()
    job = sim.submit(2)
    sim.advance(AFTER - 1)
    assert sim.launched == []
    assert (sim.why(job).code, sim.why(job)["at"]) == (reasons.OVERFLOWS_AT, job.submitted_at + AFTER)
    sim.advance(10)
    assert (job.added, sim.why(job).code) == ("", reasons.OVERFLOWS_NOW)
    sim.advance(BOOT)
    assert (job.state, job.nodes, len(sim.launched)) == ("RUNNING", ("a1", "a2"), 2)
    assert len({machine.token for machine in sim.launched}) == 1


@pytest.mark.parametrize(
    ("options", "rule", "cause"),
    [
        ({"held": True}, {}, reasons.WAITS_FOR_MORE_THAN_NODES),
        ({"eligible_at": START + DAY}, {}, reasons.WAITS_FOR_MORE_THAN_NODES),
        ({"waits_for": "Dependency"}, {}, reasons.WAITS_FOR_MORE_THAN_NODES),
        ({"waits_for": "Licenses"}, {}, reasons.WAITS_FOR_MORE_THAN_NODES),
        ({"waits_for": "QOSMaxJobsPerUserLimit"}, {}, reasons.WAITS_FOR_MORE_THAN_NODES),
        ({"user_comment": "overflow=no"}, {}, reasons.OPTED_OUT),
        ({"user_comment": "No-Overflow please"}, {}, reasons.OPTED_OUT),
        ({"user_comment": "overflow=yes overflow=no"}, {"jobs": "opt-in"}, reasons.OPTED_OUT),
        ({}, {"jobs": "opt-in"}, reasons.NOT_OPTED_IN),
        ({"account": "arts"}, {"accounts": ["physics"]}, reasons.BARRED_FROM_QUEUE),
        ({}, {"qos": ["high"]}, reasons.BARRED_FROM_QUEUE),
        ({"excluded": "a3"}, {}, reasons.TIED_TO_SITE),
        ({"cpus": 3}, {}, reasons.FITS_NO_RESOURCE),
    ],
)
def test_a_job_that_may_not_overflow_buys_nothing_and_is_told_why(options, rule, cause):
    sim = Site(rule=rule)
    job = sim.submit(**options)
    sim.advance(2 * AFTER)
    assert sim.launched == []
    assert (sim.why(job).code, sim.why(job)["cause"].code) == (reasons.DOES_NOT_OVERFLOW, cause)


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        (Access(barred_by="AllowAccounts"), reasons.BARRED_FROM_QUEUE),
        (Access(longest_time=3600), reasons.TOO_LONG_FOR_QUEUE),
    ],
)
def test_the_queues_own_rules_apply(access, cause):
    sim = Site()
    sim.slurm.access = access
    job = sim.submit()
    sim.advance(2 * AFTER)
    assert (sim.launched, sim.why(job)["cause"].code) == ([], cause)


def test_a_job_of_a_sub_account_that_has_opted_in_overflows():
    sim = Site(rule={"jobs": "opt-in", "accounts": ["Physics"]})
    sim.slurm.access = Access(accounts=("lasers", "physics", "root"))
    job = sim.submit(account="lasers", user_comment="run 7, Overflow=Yes")
    sim.advance(2 * AFTER)
    assert job.nodes == ("a1",)


def test_a_job_that_slurm_expects_to_start_buys_nothing_until_that_is_long_overdue():
    sim = Site()
    job = sim.submit(expected_at=sim.now + AFTER + 100)
    sim.advance(AFTER + 210)
    assert (sim.launched, sim.why(job)["cause"].code) == ([], reasons.STARTS_SOON_ANYWAY)
    sim.advance(50)
    assert job.nodes == ("a1",)


def test_nothing_is_bought_while_the_sites_nodes_are_unknown():
    sim = Site()
    sim.slurm.node["site1"].flags.add("UNKNOWN")
    job = sim.submit()
    sim.advance(300)
    assert (sim.launched, sim.why(job)["cause"].code) == ([], reasons.OWN_NODES_UNKNOWN)
    sim.slurm.node["site1"].flags.clear()
    sim.advance(BOOT + 20)
    assert job.nodes == ("a1",)


def test_no_node_is_bought_for_a_job_that_would_run_into_a_reservation():
    sim = Site()
    sim.slurm.reserved_from = dict.fromkeys(sim.config.resource_of, START + 3600)
    long, short = sim.submit(), sim.submit(seconds=600)
    sim.advance(2 * AFTER)
    assert (long.state, short.state, len(sim.launched)) == ("PENDING", "RUNNING", 1)


def test_jobs_go_by_priority_and_small_ones_share_nodes():
    sim = Site(nodes=2)
    jobs = [sim.submit(cpus=1, priority=priority) for priority in (-9, -1, -8, -2, -3, -4)]
    sim.advance(2 * AFTER)
    assert [job.nodes for job in jobs] == [(), ("a1",), (), ("a1",), ("a2",), ("a2",)]
    assert sim.why(jobs[0])["cause"].code == reasons.TOO_FEW_FREE_NODES
    sim.slurm.cancel(jobs[1])
    sim.advance(10)
    assert (jobs[0].nodes, jobs[2].nodes, len(sim.launched)) == ((), ("a1",), 2)


def test_a_node_that_comes_free_goes_to_the_job_that_waits_for_a_boot():
    sim = Site(rule={"after": 0})
    first = sim.submit()
    sim.advance(BOOT + 10)
    second = sim.submit(priority=-1)
    sim.advance(6)
    sim.slurm.cancel(first)
    third = sim.submit(priority=-2)
    sim.advance(BOOT + 10)
    assert (second.nodes, third.nodes, len(sim.launched)) == (("a1",), ("a2",), 2)


def test_only_as_many_nodes_are_bought_as_a_limit_lets_run():
    sim = Site()
    sim.slurm.access = Access(limits=(Limit("MaxJobs", {"jobs": 2}),))
    jobs = [sim.submit(account="arts") for _ in range(4)]
    sim.advance(3 * AFTER)
    assert ([job.state for job in jobs].count("RUNNING"), len(sim.launched)) == (2, 2)


@pytest.mark.parametrize("has_next_job", [False, True])
def test_the_node_of_a_job_that_starts_at_the_site_goes_to_the_next_job_or_is_released(has_next_job):
    sim = Site()
    job = sim.submit(2)
    sim.advance(12)
    next_job = sim.submit() if has_next_job else None
    sim.advance(AFTER - 4)
    sim.slurm.cancel(sim.blocker)
    sim.advance(BOOT + 20)
    assert job.nodes == ("site1", "site2")
    assert (len(sim.launched), len(sim.running())) == (2, has_next_job)
    assert not next_job or next_job.state == "RUNNING"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("trouble", ["shortage", "outage", "budget"])
def test_while_the_cloud_refuses_jobs_start_just_as_with_no_cloud(trouble, seed):
    def starts(has_daemon):
        budget = {"per_hour": 0.5} if trouble == "budget" else {}
        sim, random = Site(rule={"after": 5}, is_full=False, budget=budget), Random(seed)
        sim.clouds["east"].dry |= EVERY_POOL if trouble == "shortage" else set()
        sim.clouds["east"].faults |= {trouble}
        if not has_daemon:
            sim.stop_daemon()
        for _ in range(10):
            options = {"cpus": random.choice([1, 2]), "priority": random.randint(1, 3)}
            sim.submit(random.choice([1, 1, 2]), random.uniform(5, 30), **options)
        sim.advance(250)
        assert not has_daemon or trouble != "shortage" or any(event.kind == "refused" for event in sim.events)
        return sim.starts

    assert len(with_cloud := starts(True)) == 10
    assert list(with_cloud.items()) == list(starts(False).items())


def test_a_job_overflows_when_a_shortage_ends_and_falls_back_within_it():
    sim = Site(sources=[source(), source(region="west")])
    for cloud in sim.clouds.values():
        cloud.dry |= EVERY_POOL
    job = sim.submit(2)
    sim.advance(AFTER + 20)
    assert sim.why(job).involves([reasons.NO_CAPACITY])
    sim.clouds["west"].dry.clear()
    sim.advance(60 + BOOT)
    assert {machine.region for machine in job.machines} == {"west"}


def test_a_job_overflows_to_another_region_than_the_resources_other_nodes():
    sim = Site(sources=[source(), source(region="west")], rule={"after": 0})
    sim.submit(2)
    sim.advance(BOOT + 10)
    sim.clouds["east"].dry |= EVERY_POOL
    job = sim.submit()
    sim.advance(BOOT + 15)
    assert ([machine.region for machine in job.machines], len(sim.launched)) == (["west"], 3)


@pytest.mark.parametrize(
    "limit",
    [{"budget": {"per_hour": 2}}, {"budget": {"per_month": 60}}, {"accounts": {"arts": {"total": 60}}}],
)
def test_only_the_jobs_that_a_budget_or_grant_can_pay_for_get_nodes(limit):
    sim = Site(**limit)
    jobs = [sim.submit(account="arts") for _ in range(4)]
    sim.advance(3 * AFTER)
    assert ([job.state for job in jobs], len(sim.launched)) == (["RUNNING"] * 2 + ["PENDING"] * 2, 2)
    assert [job.restarts for job in jobs] == [0] * 4


def test_the_jobs_account_pays_for_the_boot():
    sim = Site()
    sim.submit(account="arts")
    sim.advance(3 * AFTER)
    amounts = sim.host.journal.query(lambda db: split(db, START, sim.now))
    assert {item.account for item in amounts if item.part == "boot"} == {"arts"}


def test_a_job_whose_node_another_takes_loses_the_queue_and_gets_another_node():
    sim = Site()
    job = sim.submit()
    sim.slurm.reserved = {"a1"}
    sim.advance(AFTER + BOOT + 10)
    assert (job.added, job.excluded, job.comment) == ("q", "a[2-4]", "slurm-burst-overflow:q")
    sim.slurm.reserved = set()
    other = sim.slurm.submit("q", 1, DAY)
    sim.advance(12)
    assert (other.nodes, job.added, job.excluded, job.comment) == (("a1",), "", "", "")
    sim.advance(BOOT + 10)
    assert job.nodes == ("a2",)


@pytest.mark.parametrize("idle_time", [10, 300])
@pytest.mark.long
def test_jobs_that_slurm_never_starts_in_the_queue_buy_ever_fewer_nodes_until_an_admin_retries(idle_time):
    sim = Site()
    sim.slurm.reserved, sim.slurm.suspend_time = set(sim.config.resource_of), idle_time
    jobs = [sim.submit() for _ in range(4)]
    sim.advance(1700)
    assert 4 + 3 <= len(sim.launched) <= 4 + 5
    assert sim.why(jobs[0])["cause"].code == reasons.NOT_STARTED_IN_QUEUE
    sim.slurm.reserved = set()
    sim.host.request(Request("retry", sim.now, ""))
    sim.advance(BOOT + 15)
    assert [job.state for job in jobs] == ["RUNNING"] * 4


def test_a_new_daemon_takes_the_queue_off_and_keeps_what_the_user_and_admin_wrote():
    sim = Site()
    job = sim.submit(excluded="elsewhere[1-2]", comment="ticket 7")
    sim.slurm.reserved = {"a1"}
    sim.advance(AFTER + BOOT + 10)
    assert (job.added, job.excluded, job.comment) == (
        "q",
        "elsewhere[1-2],a[2-4]",
        "ticket 7 slurm-burst-overflow:q",
    )
    job.user_comment = "overflow=no"
    sim.stop_daemon(cleanly=False)
    sim.host.start_daemon()
    sim.advance(3)
    assert (job.added, job.excluded, job.comment) == ("", "elsewhere[1-2]", "ticket 7")


def test_a_job_whose_user_takes_the_queue_off_loses_the_excluded_nodes_too():
    sim = Site()
    job = sim.submit()
    sim.slurm.reserved = {"a1"}
    sim.advance(AFTER + BOOT + 10)
    job.added, job.user_comment = "", "overflow=no"
    sim.advance(10)
    assert (job.excluded, job.comment) == ("", "")


def test_a_job_that_loses_its_instance_overflows_again_at_once_and_only_to_nodes_that_are_up():
    sim = Site(rule={"after": 600})
    job = sim.submit()
    sim.advance(600 + BOOT + 10)
    placed = []
    sim.slurm.on_placed = lambda job: placed.extend(sim.slurm.node[name].booted for name in job.nodes)
    sim.lose(job.machines[0], "reclaimed")
    sim.advance(BOOT + 40)
    assert (job.state, job.restarts, placed) == ("RUNNING", 1, [True])


def test_a_job_that_loses_its_node_in_its_first_second_waits_for_that_instance_to_halt():
    sim = Site()
    sim.queue_seconds = 2
    job = sim.submit(2)
    while job.state != "RUNNING":
        sim.advance(0.1)
    sim.slurm.requeue_hold, old = 11, job.machines[1]
    sim.lose(old, "shut down")
    sim.clouds["east"].faults.add("outage")
    sim.advance(20)
    assert old.runs and job.eligible_at > sim.now + 30
    sim.clouds["east"].faults.clear()
    sim.advance(BOOT + 60)
    assert (job.state, job.restarts) == ("RUNNING", 1)


def test_waiting_jobs_make_a_stopped_resource_probe():
    sim = Site(boot_timeout=30)
    sim.clouds["east"].faults.add("image hangs")
    job = sim.submit(2)
    sim.advance(AFTER + 90)
    assert sim.why(job).involves([reasons.BOOTS_KEEP_FAILING])
    sim.clouds["east"].faults.clear()
    sim.advance(200)
    assert job.state == "RUNNING"


@pytest.mark.parametrize("kind", [OverflowSimulation, OverflowWithGrants])
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 30), marks=pytest.mark.long)])
def test_promise_10_and_all_others_hold_through_a_storm_of_faults(kind, seeds):
    assert [violation(seed, kind) for seed in seeds] == [None] * len(seeds)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["early", "unexcluded"])
def test_the_storms_catch_a_job_that_can_get_nodes_which_are_not_up(monkeypatch, fault):
    with_queue = partitions.with_queue
    if fault == "early":
        monkeypatch.setattr(assigning, "are_ready", lambda snapshot, assignment: True)
    else:
        monkeypatch.setattr(
            partitions, "with_queue", lambda waiting, queue, _: with_queue(waiting, queue, "")
        )
    assert ": 10: " in next(filter(None, (violation(seed, OverflowSimulation) for seed in range(300))))
