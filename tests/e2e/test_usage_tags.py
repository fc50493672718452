"""Instances carry their node's name, and their job's while it has them alone."""

import pytest

from tests.harness.site import one_queue


@pytest.mark.parametrize("cloud", ["aws", pytest.param("gcp", marks=pytest.mark.long)])
def test_an_instance_is_tagged_with_its_job_only_while_that_has_it_alone(site, cloud):
    config = one_queue(site.cloud(cloud).source(), max_nodes=1, cpus=2, memory=1000)
    config["queues"]["q"]["idle_time"] = 600
    config["sync"] = {"interval": 0.5}
    site.start(config)

    def shows(*values):
        tags = site.machine_of("q-r-1").tags
        return [tags.get(f"slurm-burst-{key}") for key in ("node", "job", "account", "user")] == list(values)

    first = site.sbatch("sleep 600", "-n1", "-Aphysics")
    site.wait_for_job(first, "RUNNING")
    user = site.job(first, "UserName")
    site.wait_until(lambda: shows("q-r-1", str(first), "physics", user))
    site.sbatch("sleep 600", "-n1", "-Abiology")
    site.wait_until(lambda: shows("q-r-1", "", "", ""))
