"""Jobs burst onto each cloud, run, and leave nothing."""

import pytest

from tests.harness.site import one_queue

CLOUDS = ["aws", "gcp"]


@pytest.mark.parametrize("cloud", CLOUDS)
def test_sbatch_srun_and_an_array_run_and_the_fleet_returns_to_zero(site, cloud):
    standin = site.cloud(cloud)
    site.start(one_queue(standin.source(), nodes="Big_[08-11]"))
    job = site.sbatch("srun sh -c 'echo $SLURMD_NODENAME' | sort", "-N2")
    site.wait_for_job(job)
    assert site.output(job) == "Big_08\nBig_09\n"
    assert len({machine.zone for machine in standin.machines.values()}) == 1
    site.wait_for_zero()

    assert site.srun("echo", "interactive").stdout == "interactive\n"
    array = site.sbatch("echo task $SLURM_ARRAY_TASK_ID", "--array=1-4", "--exclusive")
    site.wait_for_job(array)
    assert sorted(site.output(array).splitlines()) == [f"task {n}" for n in range(1, 5)]
    site.wait_for_zero()
    assert site.status()["health"] == "healthy"
