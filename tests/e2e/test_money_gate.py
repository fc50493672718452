"""The gate under a grant on real Slurm, while the daemon is away."""

import pytest

from tests.harness.site import one_queue


@pytest.mark.slow
def test_with_the_daemon_killed_a_job_over_its_grant_never_starts_on_a_warm_node_and_another_does(site):
    config = one_queue(site.ec2.source(price_per_hour=30), max_nodes=1)
    config["queues"]["q"]["idle_time"] = 300
    site.start(config | {"accounts": {"physics": {"total": 100}}})
    site.wait_for_job(site.sbatch("true", "--time=1", "--account=Physics"))
    site.kill_daemon()

    long = site.sbatch("echo ran >>long", "--time=7-0", "--account=physics", "--no-requeue")
    site.wait_until(lambda: "would fit [job-over-grant]" in site.job(long, "admin_comment"))
    assert site.status()["daemon"]["detached"]
    refused = site.srun("--time=1", "--account=arts", "echo", "ran", check=False)
    assert refused.returncode and not refused.stdout and "no grant for account arts" in refused.stderr
    assert site.srun("--time=1", "--account=physics", "echo", "ran").stdout == "ran\n"
    assert site.job_state(long) == "PENDING" and not (site.directory / "long").exists()
    site.start_daemon()
    assert "physics" in site.burst("balance").stdout
