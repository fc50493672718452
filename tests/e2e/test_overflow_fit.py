"""No node is bought for a job that Slurm would not start on it."""

import time

import pytest

from tests.e2e.test_overflow import start, submit, why

pytestmark = pytest.mark.long

NODE = {"cpus": 4, "threads_per_core": 2, "memory": "7000MiB"}
WITH_MEMORY = {"SelectTypeParameters": "CR_Core_Memory"}


def start_beside(site, settings):
    """Jobs wait in `big`, whose one node is large and down."""
    own = {
        "NodeName": "own CPUs=16 RealMemory=128000 State=DOWN NodeAddr=255.255.255.255",
        "PartitionName": "big Nodes=own",
    }
    config = {"from": ["big"], "after": 1}
    queue = {"overflow": config, "idle_time": 60, "resources": {"r": {"max_nodes": 4, **NODE}}}
    queue["resources"]["r"]["sources"] = [site.ec2.source()]
    site.start({"queues": {"q": queue}}, settings=own | WITH_MEMORY | settings)


def test_a_job_without_mem_stays_where_the_queue_would_give_it_less(site):
    start_beside(site, {"DefMemPerCPU": 3000, "PartitionName": "big Nodes=own DefMemPerCPU=3400"})
    plain, sized = (site.sbatch("true", "--partition=big", *options) for options in ([], ["--mem=3G"]))
    site.wait_for_job(sized)
    assert "a default memory above the queue's" in why(site, plain)


@pytest.mark.parametrize(
    ("options", "cause"), [(["--mem-per-cpu=4000"], "no resource there"), (["-n16", "-O"], "--overcommit")]
)
def test_a_job_that_cannot_be_placed_buys_nothing(site, options, cause):
    start_beside(site, {"DefMemPerCPU": 500})
    job = site.sbatch("true", "--partition=big", *options)
    time.sleep(8)
    assert cause in why(site, job) and not site.ec2.machines


def test_with_one_task_per_core_each_task_counts_as_a_core(site):
    start_beside(site, {"DefMemPerCPU": 500, "SelectTypeParameters": "CR_Core_Memory,CR_ONE_TASK_PER_CORE"})
    site.wait_for_job(site.sbatch("true", "--partition=big", "-n4"))
    assert len(site.ec2.machines) == 2


def test_nothing_is_bought_for_a_job_behind_one_that_waits_in_the_queue_itself(site):
    start(site)
    site.wait_for_job(site.sbatch("sleep 1000", "--exclusive", "--time=30"), "RUNNING")
    site.sbatch("true", "-N4", "--exclusive", "--time=30")
    job = submit(site, "sleep 1000", "--time=600")
    site.wait_until(lambda: "a job that was submitted to the queue waits" in why(site, job), pause=1)
    assert len(site.ec2.machines) == 1


def test_with_a_higher_tier_a_job_behind_300_others_starts_as_soon_as_its_node_is_up(site):
    start(site, queue={"partition": {"PriorityTier": "2"}})
    for _ in range(300):
        submit(site, "true", "--comment=overflow=no")
    job = submit(site, "true")
    site.wait_until(lambda: "slurm-burst-overflow:q" in site.job(job, "admin_comment"))
    site.wait_until(lambda: site.job_state(job) != "PENDING", patience=7)
