"""While something cannot be read, nothing is terminated, and no running job pays for it."""

import os

import pytest

from tests.e2e.steps import (
    CLOUDS,
    NEVER_IDLE,
    boot_nothing,
    bound_to,
    delete_journal,
    finish_undisturbed,
    outlast_grace,
    power_up,
    problems,
    queues,
    resource,
    status,
    submit_long_job,
    wait_for_run,
    warm_up,
)
from tests.harness.site import one_queue


def test_an_outage_of_the_controller_and_then_of_the_daemon_costs_no_job(site):
    site.start(queues(6, q=resource(site.ec2.source())), settings={"MessageTimeout": 2})
    warm_up(site, 2)
    job = submit_long_job(site, "--nodes=2")
    wait_for_run(site, job)
    site.stop_slurmctld()
    site.wait_until(lambda: status(site)["daemon"]["role"] == "no controller")
    assert site.burst("status", check=False).returncode == 3
    site.kill_daemon()
    site.start_daemon()
    site.wait_until(lambda: "Slurm" in problems(site) and status(site)["daemon"]["running"])
    site.start_slurmctld()
    outlast_grace(site)
    assert site.ec2.count("terminate") == 0
    site.kill_daemon()
    finish_undisturbed(site, job)
    site.wait_for_zero()
    assert len(site.ec2.machines) == 2


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.slow
def test_a_failed_partial_or_empty_listing_terminates_nothing(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(sync={"orphan_grace": 1, "settle_time": 1}, q=resource(standin.source())))
    job = submit_long_job(site)
    machine = wait_for_run(site, job)

    standin.go_offline()
    site.wait_until(lambda: "cannot list instances" in problems(site))
    outlast_grace(site)
    standin.go_online()
    site.wait_until(lambda: not problems(site))
    if cloud == "gcp":
        standin.unreachable_zones = {machine.zone}
        site.wait_until(lambda: machine.zone in problems(site))
        outlast_grace(site)
        standin.unreachable_zones = set()
    standin.empty_listings = True
    outlast_grace(site)
    # A new journal has only the empty listing and Slurm to go by.
    site.stop_daemon()
    delete_journal(site)
    listings = standin.count("list")
    site.start_daemon()
    site.wait_until(lambda: standin.count("list") > listings)
    outlast_grace(site)
    standin.empty_listings = False

    assert (standin.count("terminate"), site.live()) == (0, [machine])
    finish_undisturbed(site, job)
    site.wait_for_zero()


def test_a_slurm_that_shows_none_of_our_nodes_terminates_nothing(site):
    site.start(queues(q=resource(site.ec2.source())), on_premises=1)
    boot_nothing(site.ec2)
    machines = power_up(site, "q-r-1", "q-r-2")
    site.slurm.include("# Lost in an edit.\n")
    site.restart_slurmctld()
    site.wait_until(lambda: "Slurm does not show q-r-[1-4]" in problems(site))
    outlast_grace(site)
    assert {machine.state for machine in machines} == {"running"}


def test_a_node_that_was_failed_takes_jobs_after_slurmctld_restarts(site):
    """22.05 and 24.11 leave it NOT_RESPONDING, and on a restart take that to mean unavailable."""
    site.start(one_queue(site.ec2.source(), max_nodes=1))
    site.scontrol("update", "NodeName=q-r-1", "State=DOWN", "Reason=by hand")
    site.scontrol("update", "NodeName=q-r-1", "State=RESUME")
    site.wait_for_node("q-r-1", "IDLE", "POWERED_DOWN")
    site.restart_slurmctld()
    site.wait_for_job(site.sbatch("true"))


@pytest.mark.long
def test_jobs_that_boot_across_a_restart_of_slurmctld_can_run_their_steps(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(), max_nodes=3)))
    boot = site.ec2.on_boot
    boot_nothing(site.ec2)
    wide, fragile = site.sbatch("srun echo step", "--nodes=2"), site.sbatch("srun echo step", "--no-requeue")
    site.wait_until(lambda: all(bound_to(site, f"q-r-{number}") for number in (1, 2, 3)))
    site.stop_slurmctld()
    # They register as soon as it is back.
    for machine in site.live():
        boot(machine)
    site.start_slurmctld()
    for job, output in (wide, "step\nstep\n"), (fragile, "step\n"):
        site.wait_for_job(job)
        assert site.output(job) == output
    assert site.job(fragile, "Requeue") == "0"
    assert len(site.ec2.machines) == 3


@pytest.mark.skipif(os.geteuid() != 0, reason="a machine's own /etc/hosts needs a mount")
def test_a_running_job_can_start_more_steps_after_a_restart_of_slurmctld(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source())))
    site.machines().own_hosts = True
    warm_up(site, 3)
    step = "srun --mpi=pmi2 echo step"
    script = f"srun sleep 3; touch began-$SLURM_JOB_ID; until [ -e go ]; do sleep 0.2; done; {step}"
    wide, single = site.sbatch(script, "--nodes=2"), site.sbatch(script)
    site.wait_until(lambda: len(list(site.directory.glob("began-*"))) == 2)
    site.restart_slurmctld()
    (site.directory / "go").touch()
    for job, output in (wide, "step\nstep\n"), (single, "step\n"):
        site.wait_for_job(job)
        assert (site.output(job), site.job(job, "RestartCnt")) == (output, "0")
