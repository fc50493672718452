"""A queue with resources in two regions, at default settings."""

from random import Random

import pytest

from slurm_burst.daemon.reviews import Reviews
from tests.sim.model_gate import ModelGate
from tests.sim.test_stories import DAY, EVERY_POOL, cluster, source


def two_regions(east, west, static=0, **settings):
    resources = {
        "a": {"nodes": f"a[1-{east}]", "static_nodes": static, "sources": source(), **settings},
        "b": {"nodes": f"b[1-{west}]", "static_nodes": static, "sources": source(region="west"), **settings},
    }
    return with_gate(cluster(queues={"q": {"resources": resources}}))


def with_gate(sim):
    ModelGate(sim)
    return sim


def regions(job):
    return {machine.region for machine in job.machines}


def test_a_job_that_is_kept_to_a_region_moves_when_that_one_runs_dry():
    sim = two_regions(east=3, west=3)
    sim.slurm.submit("q", 2, 20)
    sim.clouds["west"].dry = set(EVERY_POOL)
    job = sim.slurm.submit("q", 2, DAY)
    sim.advance(180)
    assert (job.state, regions(job)) == ("RUNNING", {"east"})


def test_a_job_that_waits_for_one_region_takes_the_other_if_it_is_free_first():
    sim = two_regions(east=2, west=2)
    first, second, third = (sim.slurm.submit("q", 1, DAY) for _ in range(3))
    sim.advance(30)
    sim.slurm.cancel(second)
    job = sim.slurm.submit("q", 2, DAY)
    sim.advance(60)
    assert job.state == "PENDING" and "kept to the nodes in local east" in job.comment
    sim.slurm.cancel(third)
    sim.advance(90)
    assert (first.state, job.state, regions(job), job.restarts) == ("RUNNING", "RUNNING", {"west"}, 1)


def test_the_choice_and_the_users_own_exclusions_survive_a_restart():
    sim = two_regions(east=2, west=3)
    busy = sim.slurm.submit("q", 1, DAY)
    job = sim.slurm.submit("q", 3, DAY, excluded="b1")
    sim.advance(2)
    sim.stop_daemon()
    sim.host.start_daemon()
    sim.advance(120)
    assert (busy.state, job.held, job.excluded) == ("RUNNING", True, "b1")
    assert not sim.engine.context.state.jobs.restrictions


def test_mix_regions_lets_a_job_take_the_static_nodes_of_both():
    sim = two_regions(east=1, west=1, static=1, mix_regions=True)
    sim.advance(60)
    job = sim.slurm.submit("q", 2, DAY)
    sim.advance(10)
    assert (job.state, regions(job), job.restarts) == ("RUNNING", {"east", "west"}, 0)


@pytest.mark.parametrize("seed", range(30))
def test_every_job_that_one_region_can_hold_runs_in_one_and_any_other_is_held(seed):
    random = Random(seed)
    east, west = random.randint(1, 4), random.randint(1, 4)
    sim = two_regions(east, west, static=random.choice([0, 1]))
    jobs = []
    for _ in range(6):
        size = random.randint(1, min(4, east + west))
        jobs.append(sim.slurm.submit("q", size, random.uniform(1, 40), requeue=random.random() < 0.7))
        sim.advance(random.uniform(0, 30))
    sim.advance(600)
    for job in jobs:
        if job.size <= max(east, west):
            assert (job.state, len(regions(job))) == ("COMPLETED", 1), job
        else:
            assert job.held and not job.ran, job
    assert not sim.tracebacks


@pytest.mark.parametrize("reason", ["Resources", "ReqNodeNotAvail, UnavailableNodes:a1", "Nodes required"])
def test_a_job_moves_on_if_slurm_does_not_start_it_on_nodes_that_seem_free(reason):
    sim = two_regions(east=3, west=2)
    sim.slurm.waiting_reason, sim.slurm.reserved = reason, {"b2"}
    sim.slurm.submit("q", 2, 15)
    job = sim.slurm.submit("q", 2, DAY)
    sim.advance(200)
    assert (job.state, regions(job), job.restarts) == ("RUNNING", {"east"}, 1)


def test_a_job_that_needs_fewer_nodes_than_slurm_first_gave_it_moves_to_a_smaller_region():
    sim = two_regions(east=3, west=2)
    sim.slurm.submit("q", 2, DAY)
    job = sim.slurm.submit("q", 3, DAY)
    sim.advance(5)
    job.size = 2  # as for --ntasks, where the other region has larger nodes
    sim.advance(120)
    assert (job.state, regions(job)) == ("RUNNING", {"west"})


def test_a_job_that_is_held_during_a_review_keeps_its_reason(monkeypatch):
    monkeypatch.setattr(Reviews, "is_due", lambda *arguments: True)
    sim = two_regions(east=1, west=2)
    job = sim.slurm.submit("q", 3, DAY)
    sim.advance(120)
    assert job.held and "no one region has enough nodes" in job.comment
