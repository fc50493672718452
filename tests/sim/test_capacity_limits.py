"""The choice of capacity when a job cannot have just any node or source."""

import json
from dataclasses import replace

import pytest

from slurm_burst import hostlist
from slurm_burst.backends.types import Offering
from slurm_burst.config.load import parse_config
from slurm_burst.core.jobs.index import JobIndex
from slurm_burst.core.jobs.record import Restriction
from slurm_burst.core.planner import plan
from slurm_burst.setup.include import resume_timeouts
from tests.sim.constraint_simulation import WithFeatures
from tests.sim.model_gate import ModelGate
from tests.sim.test_capacity_choice import (
    SOURCES,
    SPOT_POOLS,
    cluster,
    inactive,
    ran_on,
    resources,
    submit,
    warm_up,
)
from tests.sim.test_overflow import AFTER, Site
from tests.sim.test_pauses import WEST, order
from tests.sim.test_stories import source

ON_DEMAND_IN_WEST = Offering("c6i.large", "a", "on-demand")


def two_clouds(offering=lambda sim: ON_DEMAND_IN_WEST, **resource):
    """The cloud `local` has only spot, in east. `aws` has only on-demand, in west."""
    queues = resources(a={"nodes": "a[1-4]", "sources": [source(capacity="spot"), WEST], **resource})
    config = parse_config(json.dumps({"cluster": "sim", "queues": queues}).encode(), "sim.yaml")
    sim = WithFeatures(1, config=config)
    sim.slurm.resume_timeout, sim.slurm.suspend_time = resume_timeouts(config)["q"], 300
    offered = [offering(sim)]
    sim.clouds["west"].offerings = lambda source: offered
    sim.backend = lambda location: sim.clouds["east" if location.cloud == "local" else "west"]
    ModelGate(sim)
    return sim.start()


def test_a_no_requeue_job_runs_on_a_static_spot_node_that_it_names():
    sim = cluster(queues=resources(a={"nodes": "a[1-3]", "static_nodes": 1, "sources": SOURCES}))
    sim.advance(60)
    job = submit(sim, requeue=False, required="a1")
    sim.advance(30)
    assert (ran_on(job), job.restarts) == (["spot"], 0)


def test_a_warm_spot_node_that_a_no_requeue_job_names_gets_a_new_instance():
    sim = cluster()
    warm_up(sim, 2)
    job = submit(sim, requeue=False, required="a2")
    sim.advance(120)
    assert (ran_on(job), job.nodes, job.restarts) == (["on-demand"], ("a2",), 1)
    assert sim.slurm.node["a1"].machine.capacity == "spot"


def test_an_srun_beside_a_warm_node_gets_spot_if_that_region_has_nothing_else():
    sim = two_clouds()
    warm_up(sim, 1)
    srun = submit(sim, size=2, batch=False)
    sim.advance(40)
    assert ran_on(srun) == ["spot"] * 2


def test_a_no_requeue_job_gets_spot_beside_the_static_spot_node_that_it_names():
    sim = two_clouds(static_nodes=1)
    sim.advance(60)
    job = submit(sim, size=2, requeue=False, required="a1")
    sim.advance(40)
    assert (ran_on(job), job.restarts) == (["spot"] * 2, 0)


def test_a_spot_node_that_a_no_requeue_job_can_leave_ties_it_to_no_region():
    sim = two_clouds()
    warm_up(sim, 1)
    job = submit(sim, size=2, requeue=False)
    sim.advance(120)
    assert ran_on(job) == ["on-demand"] * 2


@pytest.mark.parametrize("kind", [{"batch": False}, {"requeue": False}])
def test_spot_is_the_last_resort_while_the_other_cloud_is_paused(kind):
    sim = two_clouds()
    order(sim, "pause", "cloud", "aws")
    jobs = [submit(sim, cpus=1, **kind), submit(sim, cpus=1)]
    sim.advance(40)
    assert [(ran_on(job), job.restarts) for job in jobs] == [(["spot"], 0)] * 2


def test_a_batch_job_waits_quietly_beside_an_srun_that_asks_for_the_paused_cloud():
    sim = two_clouds()
    order(sim, "pause", "cloud", "aws")
    srun, batch = submit(sim, "aws", cpus=1, batch=False), submit(sim, cpus=1)
    sim.advance(40)
    assert batch.restarts == 0 and "paused" in batch.comment
    order(sim, "unpause", "cloud", "aws")
    sim.advance(30)
    assert ran_on(srun) == ran_on(batch) == ["on-demand"]


def test_a_job_that_overflows_has_the_same_last_resort():
    sim = Site(sources=[source(capacity="spot"), source(region="west")])
    sim.clouds["west"].offerings = lambda source: [replace(ON_DEMAND_IN_WEST, closes_at=sim.now)]
    sim.engine.context.state.capacity.offerings.clear()
    sim.engine.poller.refresh()
    job = sim.submit(requeue=False)
    sim.advance(AFTER + 90)
    assert ran_on(job) == ["spot"]


def test_spot_is_the_last_resort_once_the_reserved_time_of_the_other_source_is_over():
    sim = two_clouds(lambda sim: replace(ON_DEMAND_IN_WEST, closes_at=sim.now + 20))
    sim.advance(30)
    job = submit(sim, requeue=False)
    sim.advance(40)
    assert ran_on(job) == ["spot"]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("wish", [{"requeue": False}, {"constraint": "on-demand"}])
def test_no_job_waits_for_a_node_that_an_admin_has_drained(wish, size):
    sim = cluster(nodes=size + 1)
    sim.slurm.change_nodes([f"a{size + 1}"], "DRAIN", "ticket 7")
    warm_up(sim, size)
    job = submit(sim, size=size, **wish)
    sim.advance(150)  # less than the idle time
    assert ran_on(job) == ["on-demand"] * size


@pytest.mark.parametrize(
    ("shown", "lacking"),
    [
        ({"PrologSlurmctld": "/site/prolog"}, ["on-demand"]),
        ({"PrologSlurmctld[0]": "/site/prolog", "PrologSlurmctld[1]": "/etc/slurm/slurm-burst-gate"}, []),
    ],
)
def test_a_node_keeps_a_feature_that_it_lacks_only_if_slurm_runs_the_gate(shown, lacking):
    sim = cluster(nodes=1)
    sim.slurm.prologs = shown
    warm_up(sim, 1)
    assert inactive(sim) == [lacking]


def test_jobs_with_the_same_wishes_share_one_list_of_excluded_nodes(monkeypatch):
    sim = cluster()
    warm_up(sim, 1)
    sim.clouds["east"].dry = set(SPOT_POOLS)
    submit(sim, "spot", size=2)
    submit(sim, "spot")
    submit(sim, "spot")
    sim.advance(8)
    snapshot = sim.engine.last.snapshot
    waiting = replace(sim.slurm.jobs()[3], state="PENDING", nodes=(), reason="Priority")
    jobs = {id: replace(waiting, id=id) for id in range(10, 60)}
    state = sim.engine.context.state
    state.jobs.restrictions.update(dict.fromkeys(jobs, Restriction(excluded="a[2-4]")))
    snapshot = replace(snapshot, state=state.frozen(), job_index=JobIndex(jobs))
    folds, fold = [], hostlist.fold
    monkeypatch.setattr(hostlist, "fold", lambda names: folds.append(names) or fold(names))
    assert not plan(snapshot).errors
    assert len(folds) == 1
