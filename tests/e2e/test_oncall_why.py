"""`why` alone names the cause, and tells a user no more than Slurm would."""

import json
import os
import socket
from contextlib import ExitStack

import pytest

from tests.harness.site import one_queue


def verdict(site, subject, *words):
    """The lines below the timeline, once they hold all the words."""

    def told():
        story = site.burst("why", str(subject)).stdout
        end = story[story.find("\nWaits for:") :]
        return all(word in end for word in words) and story

    return site.wait_until(told, f"why {subject} says {words}", pause=1)


@pytest.mark.slow
def test_why_names_a_shortage_a_quota_a_missing_permission_a_broken_image_and_a_budget_stop(site):
    cloud = site.ec2
    sources = {name: cloud.source() for name in ("quota", "denied", "broken", "dear")}
    sources = {"dry": cloud.source(capacity="spot"), **sources}
    queues = {name: one_queue(source, max_nodes=1)["queues"]["q"] for name, source in sources.items()}
    queues["dear"]["budget"] = {"per_hour": 0.05}
    site.start({"queues": queues, "sync": {"backoff": 600, "boot_failures": 1}})

    dear = site.sbatch("true", "-pdear")
    cloud.set_stock(0, capacity="spot")
    dry = site.sbatch("true", "-pdry")
    story = verdict(site, dry, "no capacity", "InsufficientInstanceCapacity", "Next try:", "shortage")
    assert "asked aws us-east-1 spot for 1 instance" in story
    verdict(site, dear, "budget of 0.05 per hour for queue dear", "raises budget.per_hour")

    cloud.quota = 0
    verdict(site, site.sbatch("true", "-pquota"), "over quota", "VcpuLimitExceeded", "raise the quota")
    cloud.quota, cloud.denied = None, {"launch"}
    verdict(site, site.sbatch("true", "-pdenied"), "UnauthorizedOperation", "slurm-burst iam")
    cloud.denied, site.machines().failing = set(), True
    verdict(site, site.sbatch("true", "-pbroken"), "mount.nfs: Connection timed out", "the image or the node")

    site.wait_for_node("dry-r-1", "DOWN")
    assert "InsufficientInstanceCapacity" in site.burst("why", "dry-r-1").stdout.partition("Reason:")[2]
    status = site.burst("status", check=False)
    assert status.returncode == 1
    for words in (
        "degraded",
        "dry/r:",
        "VcpuLimitExceeded",
        "slurm-burst iam",
        "0% of 0.05",
        "Recent errors",
    ):
        assert words in status.stdout

    site.machines().failing = False
    cloud.set_stock(None, capacity="spot")
    site.burst("retry", "dry")
    site.wait_for_job(dry)
    assert {backoff["resource"] for backoff in site.status()["backoffs"]} == {"quota/r", "denied/r"}
    site.wait_until(lambda: "ended: COMPLETED" in site.burst("why", str(dry)).stdout, pause=1)
    story = site.burst("why", "--all", str(dry)).stdout
    stages = ["submitted", "no capacity", "taken off its nodes", " gave 1 ", "slurmd registered", "started"]
    assert sorted(stages, key=story.index) == stages, story


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as other users")
@pytest.mark.slow
def test_a_user_sees_their_own_story_and_nothing_of_others_jobs(site):
    run, burst = site.run_as, site.burst_as

    def submit(user, *options):
        return run(user, "sbatch", "--parsable", "-pq", "-o/dev/null", *options, "--wrap=true").stdout.strip()

    site.ec2.set_stock(0, capacity="on-demand")
    config = one_queue(site.ec2.source(), max_nodes=3, placement="cluster") | {"sync": {"backoff": 600}}
    site.start(config, settings={"PrivateData": "jobs,cloud", "FirstJobId": 7654321})
    theirs = submit("daemon", "-N2", "--exclusive", "--account=hush")
    site.wait_until(lambda: "no capacity" in site.job(theirs, "admin_comment"))
    site.wait_for_node("q-r-3", "POWERED_DOWN", without=["DOWN"])
    mine = submit("bin")
    site.wait_until(lambda: "no capacity" in site.job(mine, "admin_comment"))

    # Callers that say nothing hold up neither the daemon nor another user.
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(site.state_dir / "why.sock"))
        story = burst("bin", "why", mine).stdout
    assert "asked aws us-east-1 on-demand for instances" in story
    assert "Note:" not in story
    hidden, absent = burst("bin", "why", theirs), burst("bin", "why", "99")
    assert hidden.returncode == 1
    assert hidden.stderr.replace(theirs, "99") == absent.stderr
    assert f"for job {theirs}" in site.burst("why", "--all", "q-r-1").stdout
    node = burst("bin", "why", "--all", "q-r-1").stdout
    assert "for a job, in one zone" in node
    public = node + story + burst("bin", "status", "--json", "--nodes").stdout
    assert [word for word in (theirs, "hush") if word in public] == []
    assert json.loads(burst("bin", "status", "--json").stdout)["recent_errors"]

    for command in (
        "pause",
        "unpause",
        "retry",
        "recycle --all",
        "teardown",
        "test-node r",
        "events",
    ):
        assert "only root and SlurmUser" in burst("bin", *command.split()).stderr

    site.stop_daemon()
    story = burst("bin", "why", mine).stdout
    assert "InsufficientInstanceCapacity" in story
    assert "only what Slurm shows" in story
    (login_node := site.directory / "login.yaml").write_text("state_dir: absent\n")
    assert "InsufficientInstanceCapacity" in burst("bin", "why", mine, "--config", str(login_node)).stdout


def test_why_takes_a_part_of_a_heterogeneous_job(site):
    site.start(
        one_queue(site.ec2.source(), cpus=1, memory="1GiB"), settings={"SchedulerParameters": "bf_interval=1"}
    )
    job = int(
        site.slurm.run("sbatch", "--parsable", "-o/dev/null", "-pq", ":", "-pq", "--wrap=sleep 60").stdout
    )
    site.wait_until(lambda: "slurmd registered" in site.burst("why", f"{job}+1").stdout, pause=1)
    story = site.burst("why", f"{job}+1").stdout
    assert f"Job {job}+1 " in story and "asked aws" in story
    assert f"Slurm gave it nodes [{site.job(job + 1, 'NodeList')}]" in story
    assert f"ask about {job}+N" in site.burst("why", str(job)).stdout
