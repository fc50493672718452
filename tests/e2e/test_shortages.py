"""When no source can serve, jobs wait, learn why, and run later or elsewhere."""

import json
import time

import pytest

from tests.e2e.steps import (
    CLOUDS,
    SHORTAGE,
    boot_nothing,
    finish,
    queues,
    resource,
    status,
    submit_long_job,
    wait_for_run,
    wait_until_free,
)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_refusal_shows_on_the_node_and_the_job_in_the_clouds_own_words(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(dry=resource(standin.source()), denied=resource(standin.source())))
    standin.set_stock(0)
    job = site.sbatch("true", "--partition=dry")
    site.wait_until(lambda: SHORTAGE[cloud] in site.job(job, "admin_comment"))
    assert SHORTAGE[cloud] in site.node("dry-r-1", "Reason")
    site.wait_for_job(job, "PENDING")

    standin.denied.add("launch")
    words = {"aws": "You are not authorized", "gcp": "compute.instances.create"}[cloud]
    assert site.srun("--partition=denied", "true", check=False).returncode
    site.wait_until(lambda: words in site.job(job + 1, "admin_comment"))
    assert words in site.node("denied-r-1", "Reason")
    shown = site.burst("status", check=False)
    assert (shown.returncode, SHORTAGE[cloud] in shown.stdout) == (1, True)

    assert site.node("denied-r-1", "Reason").count("[no-permission]") == 1
    codes = {"dry/r": ["no-capacity"], "denied/r": ["no-permission"]}
    site.wait_until(lambda: {id: each["codes"] for id, each in site.status()["resources"].items()} == codes)
    events = map(json.loads, site.burst("events", "--json", f"--job={job}").stdout.splitlines())
    refusal = next(event for event in events if event["code"] == "no-capacity")
    assert SHORTAGE[cloud] in refusal["fields"]["message"]


def test_a_dry_pool_is_set_aside_the_job_moves_and_the_pool_returns(site):
    ec2 = site.ec2
    dry, spare = (resource(ec2.source(instance_types=[type])) for type in ec2.types)
    ec2.set_stock(0, type=ec2.types[0])
    site.start({"queues": {"q": {"resources": {"dry": dry, "spare": spare}}}, "sync": {"backoff": 15}})
    job = site.sbatch("echo $SLURMD_NODENAME")
    site.wait_for_node("q-dry-4", "DOWN")
    site.wait_for_job(job)
    assert site.output(job) == "q-spare-1\n"
    assert (site.job(job, "RestartCnt"), ec2.count("launch")) == ("1", 2)

    ec2.set_stock(None, type=ec2.types[0])
    for number in range(1, 5):
        wait_until_free(site, f"q-dry-{number}")
    assert site.srun("--constraint=dry", "printenv", "SLURMD_NODENAME").stdout.startswith("q-dry-")


@pytest.mark.slow
def test_a_job_waits_out_more_than_five_shortages_and_its_dependents_follow(site):
    """Slurm holds a job that it has itself requeued five times."""
    site.ec2.set_stock(0)
    gpus = resource(site.ec2.source(instance_types=["g5.xlarge"]), gpus=1)
    site.start(queues(sync={"backoff": 1, "max_backoff": 1}, q=gpus))
    job = site.sbatch("echo first", "--gres=gpu:1")
    dependent = site.sbatch("echo second", f"--dependency=afterok:{job}")
    site.wait_until(lambda: int(site.job(job, "RestartCnt")) > 6)
    assert site.job(dependent, "Reason") == "Dependency"
    site.ec2.set_stock(None)
    site.wait_for_job(dependent)
    assert site.output(job) + site.output(dependent) == "first\nsecond\n"


def test_a_no_requeue_job_survives_a_shortage_and_stays_no_requeue(site):
    site.ec2.set_stock(0)
    site.start(queues(sync={"backoff": 3}, q=resource(site.ec2.source())))
    jobs = [submit_long_job(site, "--no-requeue", f"--nodes={count}") for count in (1, 2)]
    for job in jobs:
        site.wait_until(lambda job=job: SHORTAGE["aws"] in site.job(job, "admin_comment"))
    site.ec2.set_stock(None)
    for job in jobs:
        wait_for_run(site, job)
        assert site.job(job, "Requeue") == "0"
        site.wait_until(lambda job=job: "slurm-burst" not in site.job(job, "admin_comment"))
    finish(site, *jobs)


@pytest.mark.parametrize(("cloud", "words"), [("aws", "VcpuLimitExceeded"), ("gcp", "Quota 'CPUS' exceeded")])
def test_a_job_over_the_quota_keeps_nothing_names_it_and_backs_off_ever_longer(site, cloud, words):
    standin = site.cloud(cloud)
    standin.quota = 100
    site.start(queues(sync={"backoff": 4}, q=resource(standin.source(), max_nodes=256)))
    boot_nothing(standin)
    job = site.sbatch("true", "--nodes=256")
    waits = []
    for tries in (1, 2):
        site.wait_until(lambda tries=tries: int(site.job(job, "RestartCnt")) == tries)
        launches = [call.at for call in standin.calls if call.kind == "launch"]
        assert len(launches) == tries
        backoffs = site.wait_until(lambda: status(site)["backoffs"])
        assert {backoff["cause"] for backoff in backoffs} == {"over quota"}
        waits.append(backoffs[0]["until"] - launches[-1])
        site.wait_until(lambda: words in site.job(job, "admin_comment"))
        assert standin.live() == []
    assert waits[0] >= 4 and waits[1] >= 8
    assert site.job_state(job) in ("PENDING", "COMPLETING")


@pytest.mark.long
def test_a_node_that_still_names_a_long_gone_instance_is_soon_back_after_a_shortage(site):
    site.start(queues(sync={"backoff": 2}, q=resource(site.ec2.source(), max_nodes=2)))
    # As Slurm before 23.11 leaves it, if the instance went while no daemon ran.
    site.scontrol("update", "NodeName=q-r-2", "NodeAddr=127.9.9.9", "NodeHostName=i-0123456789abcdef0")
    for _ in range(2):
        site.wait_for_pass(after=time.time())
    site.ec2.set_stock(0)
    job = site.sbatch("true", "--nodes=2")
    site.wait_until(lambda: site.job(job, "RestartCnt") != "0")
    site.ec2.set_stock(None)
    site.wait_for_job(job, patience=40)
