"""Promise 11: `status` is healthy only when nothing needs an admin."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from slurm_burst.backends.types import Cause, CloudError
from slurm_burst.config.model import OUR_FEATURE
from slurm_burst.core.events import PauseOrdered
from slurm_burst.daemon.requests import Request
from slurm_burst.daemon.status_writer import StatusWriter
from slurm_burst.reports.status_view import render
from slurm_burst.status import read_status
from tests.sim.test_stories import DAY, EVERY_POOL, cluster, configured, running_job, source


@pytest.fixture
def watch(tmp_path):
    """Gives a simulation its status.json, and returns a function that advances it and reads that."""

    def start(sim):
        writer = StatusWriter(sim.engine, SimpleNamespace(state_dir=tmp_path, detached=False))

        def status_after(seconds):
            sim.advance(seconds)
            writer.publish()
            return read_status(tmp_path)

        return status_after

    return start


def counts(status):
    return tuple(status["jobs"]["queues"]["q"].values()), tuple(status["nodes_out_of_use"].values())


def test_jobs_that_wait_for_a_busy_cluster_are_counted_and_need_no_admin(watch):
    status_after = watch(sim := cluster(1))
    for _ in range(4):
        job = sim.slurm.submit("q", 1, DAY)
    job.held = True
    sim.slurm.submit("site", 2, DAY)
    status = status_after(60)
    assert (status["health"], counts(status)) == ("healthy", ((2, 0), (0, 0)))
    assert "Waiting jobs: 2 in q" in render(status)


def test_a_shortage_needs_no_admin_and_a_pause_does(watch):
    status_after = watch(sim := cluster())
    sim.clouds["east"].dry.update(EVERY_POOL)
    sim.slurm.submit("q", 1, 10)
    assert counts(status_after(30)) == ((1, 0), (4, 0))
    sim.engine.context.apply(PauseOrdered(True, "by ann"))
    assert counts(status_after(90)) == ((1, 1), (4, 4))


def test_a_node_that_an_admin_drained_is_not_healthy_until_it_is_resumed(watch):
    status_after = watch(sim := cluster(1))
    sim.slurm.change_nodes(["a1"], "DRAIN", "bad fan")
    status = status_after(60)
    assert (status["health"], status["problem_codes"]) == ("degraded", {"drained nodes": "nodes-drained"})
    assert "Nodes out of use: 1; 1 cannot return without an admin" in render(status)
    sim.slurm.change_nodes(["a1"], "RESUME")
    assert status_after(60)["health"] == "healthy"


def test_a_node_that_has_left_the_config_needs_an_admin(watch):
    status_after = watch(sim := cluster(2))
    shown = sim.slurm._shown
    sim.slurm._shown = lambda node: replace(
        shown(node), features=frozenset([OUR_FEATURE] * ("CLOUD" in node.flags))
    )
    sim.reconfigure(configured(1))
    assert status_after(60)["problem_codes"] == {"nodes out of use": "nodes-out-of-use"}


def test_a_job_that_its_user_can_shorten_to_fit_the_month_needs_no_admin(watch):
    status_after = watch(sim := cluster(budget={"per_month": 10}))
    sim.slurm.submit("q", 1, 7 * DAY)
    status = status_after(45)
    assert (status["health"], counts(status)[0]) == ("healthy", (1, 0))


def test_a_job_that_no_time_limit_would_fit_is_not_healthy_though_no_resource_is_blocked(watch):
    status_after = watch(sim := cluster(sources=source(price_per_hour=30), budget={"per_month": 15}))
    sim.slurm.submit("q", 3, 7 * DAY)
    status = status_after(45)
    assert not status["resources"]["q/a"]["set_aside"] and not status["backoffs"]
    assert (status["health"], counts(status)[0]) == ("degraded", (1, 1))
    assert "budget.per_month" in status["problems"]["jobs"]


def test_a_job_that_slurm_holds_after_a_failed_start_is_a_problem_until_it_is_seen_to_be_gone(watch):
    status_after = watch(sim := cluster())
    job, _ = running_job(sim)
    sim.slurm._release(job, "PENDING")
    job.held, sim.slurm._reason = True, lambda job: "launch failed requeued held"
    assert "scontrol release" in status_after(600)["problems"]["jobs"]
    sim.slurm.cancel(job)
    sim.host.request(Request("retry", sim.now))
    assert status_after(30)["health"] == "healthy"


def test_one_faulty_instance_is_an_error_that_needs_no_admin(watch):
    status_after = watch(sim := cluster())
    _, node = running_job(sim)
    sim.slurm.change_nodes([node.name], "DRAIN", "NHC: no GPU")
    assert {status_after(0.5)["health"] for _ in range(60)} == {"healthy"}
    status = status_after(1)
    assert ([each["code"] for each in status["recent_errors"]], counts(status)[1]) == (
        ["node-faulty"],
        (1, 0),
    )


def test_a_hung_epilog_is_shown_long_before_it_costs_the_instance(watch):
    status_after = watch(sim := cluster(boot_timeout=100))
    job, node = running_job(sim)
    sim.slurm.cancel(job)
    job.leaving.append(node)
    assert status_after(90)["health"] == "healthy"
    status = status_after(30)
    assert (status["health"], status["instances"]) == ("degraded", 1)
    assert "COMPLETING" in status["problems"]["hung nodes"]


@pytest.mark.parametrize(
    ("how", "errors"), [("reclaimed", []), ("notice", []), ("stopped", ["instance-lost"])]
)
def test_a_reclaim_is_no_error(watch, how, errors):
    status_after = watch(sim := cluster(sources=source(capacity="spot")))
    job, node = running_job(sim)
    if how == "notice":
        sim.slurm.change_nodes([node.name], "DRAIN", "slurm-burst: spot notice")
        sim.advance(20)
    sim.lose(node.machine, "stopped" if how == "notice" else how)
    status = status_after(120)
    assert (job.restarts, status["health"]) == (1, "healthy")
    assert [each["code"] for each in status["recent_errors"]] == errors


@pytest.mark.parametrize(
    ("cause", "limits", "is_a_problem"),
    [
        (Cause.UNREACHABLE, {}, False),
        (Cause.UNREACHABLE, {"budget": {"per_hour": 5}}, True),
        (Cause.UNREACHABLE, {"accounts": {"*": {"total": 5}}}, True),
        (Cause.MISCONFIGURED, {}, True),
    ],
)
def test_a_price_list_that_is_out_of_reach_matters_only_to_a_budget_or_a_grant(cause, limits, is_a_problem):
    def refuse(*arguments):
        raise CloudError(cause, "no prices")

    sim = cluster(sources={**source(), "price_per_hour": None}, **limits)
    sim.clouds["east"].prices = refuse
    sim.advance(10)
    assert bool(sim.engine.context.problems.current) == is_a_problem
