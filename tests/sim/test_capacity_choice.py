"""Jobs that choose their capacity, on a resource that tries spot and then on-demand."""

import pytest

from slurm_burst.setup.include import resume_timeouts
from tests.sim.constraint_simulation import ConstraintSimulation, WithFeatures
from tests.sim.model_gate import ModelGate
from tests.sim.simulation import Simulation, violation
from tests.sim.test_stories import DAY, EVERY_POOL, configured, source

SOURCES = [source(capacity="spot"), source(price_per_hour=3)]
SPOT_POOLS = {("a", "spot"), ("b", "spot")}


def cluster(nodes=4, kind=WithFeatures, sources=SOURCES, **settings):
    config = configured(nodes, sources, **settings)
    sim = kind(1, config=config)
    sim.slurm.resume_timeout, sim.slurm.suspend_time = resume_timeouts(config)["q"], 300
    if config.gate:
        ModelGate(sim)
    return sim.start()


def resources(**by_name):
    return {"q": {"resources": by_name}}


def submit(sim, constraint="", size=1, seconds=DAY, **options):
    return sim.slurm.submit("q", size, seconds, constraint=constraint, **options)


def ran_on(job):
    return [machine.capacity for machine in job.machines]


def warm_up(sim, count, constraint=""):
    jobs = [submit(sim, constraint, seconds=1) for _ in range(count)]
    sim.advance(30)
    assert {job.state for job in jobs} == {"COMPLETED"}


def inactive(sim):
    return [sorted(node.inactive) for node in sim.slurm.node.values() if node.partition == "q"]


@pytest.mark.parametrize(
    ("constraint", "options", "capacity"),
    [
        ("", {}, "spot"),
        ("on-demand", {}, "on-demand"),
        ("a&local&on-demand", {}, "on-demand"),
        ("", {"requeue": False}, "on-demand"),
        ("", {"batch": False}, "on-demand"),
        ("spot", {"requeue": False}, "spot"),
        ("spot|on-demand", {"batch": False}, "spot"),
    ],
)
@pytest.mark.parametrize("size", [1, 2])
def test_cold_nodes_get_the_first_source_that_the_job_allows(constraint, options, capacity, size):
    sim = cluster()
    job = submit(sim, constraint, size, **options)
    sim.advance(30)
    assert (ran_on(job), job.restarts) == ([capacity] * size, 0)


def test_fallback_goes_on_within_what_the_job_allows():
    sim = cluster(sources=[*SOURCES, source(region="west", capacity="spot")])
    sim.clouds["east"].dry = set(SPOT_POOLS)
    job = submit(sim, "spot")
    sim.advance(40)
    assert (ran_on(job), job.machines[0].region, job.restarts) == (["spot"], "west", 0)


def test_a_node_has_the_features_of_its_instance_until_it_is_off():
    sim = cluster(nodes=3)
    warm_up(sim, 1)
    assert inactive(sim) == [["on-demand"], [], []]
    other, same = submit(sim, "on-demand", seconds=1), submit(sim, "spot", seconds=1)
    sim.advance(30)
    assert (other.ended_on, same.ended_on, other.restarts) == (("a2",), ("a1",), 0)
    assert inactive(sim) == [["on-demand"], ["spot"], []]
    sim.advance(400)
    assert inactive(sim) == [[], [], []]


@pytest.mark.parametrize("is_daemon_down", [False, True])
def test_a_restart_of_slurmctld_starts_no_job_on_the_wrong_node(is_daemon_down):
    sim = cluster()
    warm_up(sim, 1)
    if is_daemon_down:
        sim.stop_daemon(cleanly=False)
        sim.at(20, sim.host.start_daemon)
    sim.slurm.restart()
    job = submit(sim, "on-demand")
    sim.slurm.schedule()
    assert job.nodes == ("a1",)
    sim.advance(90)
    assert (ran_on(job), job.restarts, inactive(sim)[0]) == (["on-demand"], 1, ["on-demand"])


def test_jobs_with_different_wishes_that_are_given_one_cold_node_are_parted():
    sim = cluster()
    jobs = [submit(sim, "spot", cpus=1), submit(sim, "on-demand", cpus=1)]
    sim.advance(90)
    assert [(ran_on(job), job.restarts) for job in jobs] == [(["spot"], 0), (["on-demand"], 1)]


def test_jobs_that_can_agree_share_a_cold_node():
    sim = cluster()
    jobs = [submit(sim, cpus=1), submit(sim, "on-demand", cpus=1)]
    sim.advance(30)
    assert [(ran_on(job), job.nodes) for job in jobs] == [(["on-demand"], ("a1",))] * 2


def test_an_srun_keeps_a_cold_node_that_a_batch_job_wants_otherwise():
    sim = cluster()
    batch, srun = submit(sim, "spot", cpus=1), submit(sim, "on-demand", cpus=1, batch=False)
    sim.advance(90)
    assert (ran_on(batch), ran_on(srun), srun.restarts) == (["spot"], ["on-demand"], 0)


def test_a_job_that_is_placed_on_a_node_during_its_launch_goes_elsewhere():
    sim = cluster()
    submit(sim, cpus=1)
    while not sim.slurm.node["a1"].inactive and not sim.running():
        sim.advance(0.01)
    sim.slurm.node["a1"].inactive = frozenset()  # Slurm was a moment quicker than the daemon
    late = submit(sim, "on-demand", cpus=1)
    sim.slurm.schedule()
    sim.advance(90)
    assert (ran_on(late), late.restarts) == (["on-demand"], 1)


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_job_is_accepted_and_served_while_every_node_is_kept_busy_on_the_other_capacity(nodes):
    sim = cluster(nodes)
    for _ in range(nodes):
        submit(sim, seconds=60)
    sim.advance(30)
    job = submit(sim, "on-demand")
    for _ in range(20):
        submit(sim, seconds=60)
    sim.advance(240)
    assert ran_on(job) == ["on-demand"] and job.restarts == 1


def test_an_srun_that_waits_for_the_other_capacity_has_a_node_drained_for_it():
    sim = cluster(nodes=1)
    submit(sim, seconds=120)
    sim.advance(30)
    srun = submit(sim, "on-demand", batch=False)
    sim.advance(180)
    assert ran_on(srun) == ["on-demand"]


def test_a_waiting_job_gets_its_nodes_when_others_have_taken_their_features_away():
    sim = cluster(nodes=3)
    for _ in range(30):
        submit(sim, seconds=60)
    job = submit(sim, "on-demand", size=2)
    sim.advance(30)
    assert job.bad_constraints
    for other in list(sim.slurm.job.values())[3:30]:
        sim.slurm.cancel(other)
    sim.advance(150)  # less than the idle time
    assert ran_on(job) == ["on-demand"] * 2


def test_without_the_gate_no_node_keeps_a_feature_that_it_lacks():
    sim = cluster(nodes=2, gate=False)
    warm_up(sim, 2)
    assert inactive(sim) == [["on-demand"]] * 2


def test_a_job_that_no_one_source_suits_is_held_with_the_reason_and_buys_nothing():
    sim = cluster()
    job, srun = submit(sim, "spot&on-demand"), submit(sim, "spot&on-demand", batch=False)
    sim.advance(300)
    assert (job.held, job.restarts, srun.state) == (True, 1, "CANCELLED")
    assert "no-source-meets-constraint" in job.comment and not sim.clouds["east"].machines
    job.constraint, job.held = "on-demand", False
    sim.advance(60)
    assert ran_on(job) == ["on-demand"]


@pytest.mark.long
def test_a_shortage_of_spot_keeps_no_other_job_waiting_and_makes_no_job_spin():
    sim = cluster(nodes=2)
    sim.clouds["east"].dry = set(SPOT_POOLS)
    spot_only = [submit(sim, "spot", seconds=5) for _ in range(60)]
    other = submit(sim, seconds=5)
    sim.advance(40)
    assert ran_on(other) == ["on-demand"]
    sim.advance(1800)
    assert sum(job.restarts for job in spot_only) <= 20  # two nodes for each try
    assert all("no-capacity" in job.comment for job in spot_only)
    sim.clouds["east"].dry = set()
    sim.advance(1300)
    assert {(job.state, *ran_on(job)) for job in spot_only} == {("COMPLETED", "spot")}


def test_jobs_go_on_using_the_warm_spot_nodes_during_a_shortage():
    sim = cluster()
    warm_up(sim, 1)
    sim.clouds["east"].dry = set(SPOT_POOLS)
    jobs = [submit(sim, "spot", seconds=5) for _ in range(10)]
    sim.advance(150)
    assert {job.state for job in jobs} == {"COMPLETED"}


def test_a_spot_job_moves_to_another_resource_that_has_spot():
    west = {"nodes": "b[1-2]", "sources": source(region="west", capacity="spot")}
    sim = cluster(queues=resources(a={"nodes": "a[1-4]", "sources": SOURCES}, b=west))
    sim.clouds["east"].dry = set(SPOT_POOLS)
    job = submit(sim, "spot")
    sim.advance(45)
    assert (job.state, job.nodes, job.restarts) == ("RUNNING", ("b1",), 1)


def test_a_job_that_cannot_be_requeued_waits_for_on_demand_and_stays_as_it_was_submitted():
    sim = cluster()
    sim.clouds["east"].dry = set(EVERY_POOL)
    job = submit(sim, requeue=False)
    sim.advance(300)
    assert (job.state, job.requeue, sim.running()) == ("PENDING", False, [])
    sim.clouds["east"].dry = set()
    sim.advance(300)
    assert ran_on(job) == ["on-demand"]


def test_a_job_whose_no_requeue_is_lifted_for_a_moment_gets_no_spot():
    sim = cluster()
    job = submit(sim)
    sim.slurm.schedule()
    sim.slurm.save_power()
    sim.engine.context.state.jobs.made_requeueable[job.id] = sim.now
    sim.advance(30)
    assert [machine.capacity for machine in sim.clouds["east"].machines.values()] == ["on-demand"]


@pytest.mark.parametrize("kind", [WithFeatures, Simulation])
@pytest.mark.parametrize("nodes", [3, 4])
def test_a_job_that_cannot_be_requeued_is_kept_off_warm_spot_nodes(kind, nodes):
    sim = cluster(nodes, kind)
    warm_up(sim, 3)
    job = submit(sim, requeue=False)
    sim.advance(90)
    assert (ran_on(job), job.restarts, job.requeue) == (["on-demand"], 1, False)
    assert sum(machine.capacity == "spot" for machine in sim.running()) == nodes - 1


def test_an_srun_that_is_given_a_warm_spot_node_is_not_ended():
    sim = cluster()
    warm_up(sim, 1)
    srun = submit(sim, batch=False)
    sim.advance(10)
    assert (srun.state, ran_on(srun)) == ("RUNNING", ["spot"])


def test_a_job_that_cannot_be_requeued_runs_on_static_spot_nodes_if_there_are_no_others():
    sim = cluster(queues=resources(a={"nodes": "a[1-2]", "static_nodes": 2, "sources": SOURCES}))
    sim.advance(60)
    job = submit(sim, requeue=False)
    sim.advance(10)
    assert (ran_on(job), job.restarts) == (["spot"], 0)


def test_a_resource_that_is_named_spot_keeps_that_feature_and_its_fallback():
    sim = cluster(queues=resources(spot={"nodes": "a[1-2]", "sources": SOURCES}))
    sim.slurm.on_start = lambda job: None  # that check takes the word for a capacity
    sim.clouds["east"].dry = set(SPOT_POOLS)
    job = submit(sim, "spot")
    sim.advance(40)
    assert (ran_on(job), inactive(sim)) == (["on-demand"], [[], []])


def test_a_feature_that_an_admin_adds_is_kept_and_can_be_asked_for():
    sim = cluster()
    sim.slurm.node["a2"].features |= {"licensed"}
    job = submit(sim, "licensed&on-demand")
    sim.advance(30)
    assert (ran_on(job), inactive(sim)[1]) == (["on-demand"], ["spot"])


@pytest.mark.parametrize("has_warm_spot", [False, True])
@pytest.mark.parametrize("limit", [{"budget": {"per_month": 20}}, {"accounts": {"*": {"total": 20}}}])
def test_a_job_is_priced_by_the_sources_that_it_allows(limit, has_warm_spot):
    sim = cluster(**limit)
    sim.slurm.parents = {"lab": "root"}
    if has_warm_spot:
        submit(sim, seconds=1, account="lab")
    sim.advance(90)
    costly = submit(sim, "on-demand", seconds=10 * 3600, account="lab")
    sim.advance(120)
    assert (costly.state, costly.restarts) == ("PENDING", 1) and "--time=6:" in costly.comment
    fitting = submit(sim, "on-demand", seconds=6 * 3600, account="lab")
    sim.advance(60)
    assert ran_on(fitting) == ["on-demand"]


def test_the_quick_check_of_a_budget_lets_no_job_start_on_the_wrong_node():
    sim = cluster(budget={"per_month": 1000})
    warm_up(sim, 1)
    sim.advance(60)
    job = submit(sim, requeue=False, seconds=60)
    sim.advance(90)
    assert ran_on(job) == ["on-demand"]


@pytest.mark.parametrize("seed", range(20))
def test_no_job_starts_on_capacity_that_it_ruled_out_in_a_storm(seed):
    assert violation(seed, ConstraintSimulation) is None
