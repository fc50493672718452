"""The ways in which a site may have installed it, each from sbatch to an empty fleet."""

import os

import pytest

from tests.harness.site import one_queue


def bursts_and_returns_to_zero(site):
    job = site.sbatch("srun printenv SLURMD_NODENAME", "--nodes=2")
    site.wait_for_job(job)
    assert sorted(site.output(job).split()) == ["q-r-1", "q-r-2"]
    site.wait_for_zero()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_beside_on_premises_nodes_with_a_slurm_user_that_is_not_root(site, cloud):
    site.start(one_queue(site.cloud(cloud).source(), max_nodes=2), user="slurm", on_premises=1)
    bursts_and_returns_to_zero(site)
    assert {path.owner() for path in site.state_dir.rglob("*")} == {"slurm"}
    assert site.node_state("local1") == {"IDLE"}


@pytest.mark.long
def test_bare_hooks_with_no_service_running(site):
    site.start(one_queue(site.local.source(), max_nodes=2), daemon=False, bare_hooks=True)
    bursts_and_returns_to_zero(site)
    assert len(site.local.machines) == 2


@pytest.mark.slow
def test_a_controller_pair_after_the_backup_has_taken_over(site):
    site.start(one_queue(site.ec2.source(), max_nodes=2), backup=True)
    site.stop_daemon(0)
    site.scontrol("takeover")
    site.wait_until(lambda: site.scontrol("show", "partitions", check=False))
    bursts_and_returns_to_zero(site)
    assert len(site.ec2.machines) == 2
