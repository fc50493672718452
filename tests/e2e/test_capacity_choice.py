"""Jobs choose their cloud and capacity with --constraint, on a resource that has several sources."""

import pytest

from tests.e2e.steps import NEVER_IDLE
from tests.harness.site import one_queue

# The job notes each of its starts, so that one on the wrong node would show.
NOTE_NODE = "echo $SLURM_JOB_NODELIST"


def start(site, *sources, **resource):
    sources = sources or (site.ec2.source(capacity="spot"), site.ec2.source())
    config = one_queue(*sources, **resource)
    config["queues"]["q"]["idle_time"] = NEVER_IDLE
    site.start(config)


def run(site, *options):
    job = site.sbatch(NOTE_NODE, *options)
    return ran_on(site, job)


def ran_on(site, job):
    site.wait_for_job(job)
    (node,) = [line for line in site.output(job).splitlines() if line.startswith("q-r-")]
    return node, site.machine_of(node).capacity


def active(site, node):
    return set(site.node(node, "ActiveFeatures").split(",")) - {"slurm-burst", "r"}


def test_jobs_get_the_capacity_that_they_ask_for_on_cold_and_warm_nodes(site):
    start(site)
    assert run(site, "--constraint=on-demand") == ("q-r-1", "on-demand")
    assert run(site, "--constraint=spot&aws") == ("q-r-2", "spot")
    assert run(site, "--constraint=spot") == ("q-r-2", "spot")
    assert site.srun("--constraint=on-demand", "printenv", "SLURMD_NODENAME").stdout == "q-r-1\n"
    assert active(site, "q-r-2") == {"aws", "spot"}

    site.scontrol("update", "NodeName=q-r-2", "State=POWER_DOWN")
    site.wait_until(lambda: active(site, "q-r-2") == {"aws", "spot", "on-demand"})
    assert len(site.ec2.machines) == 2


@pytest.mark.long
def test_jobs_choose_a_cloud_and_one_that_no_source_suits_is_held(site):
    start(site, site.ec2.source(capacity="spot"), site.gce.source(), mix_regions=True)
    hopeless = site.sbatch(NOTE_NODE, "--constraint=spot&gcp")
    site.wait_until(lambda: site.job(hopeless, "Reason") == "JobHeldUser")
    assert "no one source" in site.job(hopeless, "admin_comment")
    ended = site.srun("--constraint=spot&gcp", "echo", "started", check=False)
    assert ended.returncode and not ended.stdout and not site.ec2.machines and not site.gce.machines

    site.ec2.set_stock(0, capacity="spot")
    node, capacity = run(site, "--constraint=spot|gcp")
    assert (capacity, active(site, node)) == ("on-demand", {"gcp", "on-demand"})
    site.scontrol("update", f"JobId={hopeless}", "Features=gcp")
    site.scontrol("release", str(hopeless))
    assert ran_on(site, hopeless)[0] == node


@pytest.mark.long
def test_a_job_is_accepted_while_every_node_is_up_on_the_other_capacity(site):
    start(site, max_nodes=1)
    busy = site.sbatch("sleep 600", "--exclusive")
    site.wait_for_job(busy, "RUNNING")
    job = site.sbatch(NOTE_NODE, "--constraint=on-demand")
    site.scancel(busy)
    assert ran_on(site, job) == ("q-r-1", "on-demand")


@pytest.mark.long
def test_a_multi_node_job_that_slurm_refuses_for_now_runs_if_it_is_submitted_held(site):
    start(site, max_nodes=2)
    assert run(site)[1] == "spot"
    options = ("--constraint=on-demand", "--nodes=2")
    assert site.srun(*options, "true", check=False).returncode
    job = site.sbatch("true", "--hold", *options)
    site.scontrol("release", str(job))
    site.wait_for_job(job, patience=150)
    assert [machine.capacity for machine in site.live()] == ["on-demand"] * 2


@pytest.mark.long
@pytest.mark.parametrize("how", ["restart", "reconfigure"])
def test_no_job_starts_on_the_wrong_node_when_slurm_forgets_the_features(site, how):
    start(site)
    assert run(site) == ("q-r-1", "spot")
    site.kill_daemon()
    site.restart_slurmctld() if how == "restart" else site.scontrol("reconfigure")
    site.wait_until(lambda: "on-demand" in active(site, "q-r-1"))
    job = site.sbatch(NOTE_NODE, "--constraint=on-demand", "--exclude=q-r-[3-4]")
    assert ran_on(site, job) == ("q-r-2", "on-demand")  # the gate has called a daemon
    assert active(site, "q-r-1") == {"aws", "spot"}


@pytest.mark.long
def test_jobs_that_cannot_be_requeued_avoid_spot(site):
    start(site)
    assert run(site) == ("q-r-1", "spot")
    job = site.sbatch(NOTE_NODE, "--no-requeue")
    assert (ran_on(site, job), site.job(job, "Requeue")) == (("q-r-2", "on-demand"), "0")
    site.srun("--nodelist=q-r-3", "true")
    assert site.machine_of("q-r-3").capacity == "on-demand"


@pytest.mark.long
def test_a_shortage_of_spot_keeps_only_the_jobs_that_need_spot_waiting(site):
    site.ec2.set_stock(0, capacity="spot")
    start(site, max_nodes=2)
    array = site.sbatch("true", "--constraint=spot", "--array=1-20", "--exclusive")
    assert run(site)[1] == "on-demand"
    assert site.job_state(array) == "PENDING"
    assert sum(map(int, site.job(array, "RestartCnt").split())) <= 6


@pytest.mark.long
def test_each_part_of_a_heterogeneous_job_is_judged_by_its_own_constraint(site):
    start(site)
    assert [run(site, f"--constraint={each}")[1] for each in ("spot", "on-demand")] == ["spot", "on-demand"]
    parts = ("--constraint=spot", ":", "--partition=q", "--constraint=on-demand")
    assert site.srun(*parts, "printenv", "SLURMD_NODENAME").stdout.split() in (
        ["q-r-1", "q-r-2"],
        ["q-r-2", "q-r-1"],
    )
