"""Ports that a firewall drops. tests/machines has the same on a network with real firewalls."""

import re

import pytest

from tests.e2e.steps import (
    NEVER_IDLE,
    finish_undisturbed,
    problems,
    queues,
    resource,
    status,
    submit_long_job,
    wait_for_run,
)


def close_slurmd_port(site):
    """Returns the port that slurmctld now has for the one node, which is not where its slurmd listens."""
    text, closed = site.slurm.include_file.read_text(), site.slurm.ports.of("(closed)")
    on_nodes = site.directory / "nodes.conf"
    on_nodes.write_text(site.slurm.conf.read_text().replace(f"Include {site.slurm.include_file}", text))
    site.machines().environment["SLURM_CONF"] = str(on_nodes)
    site.slurm.include_file.write_text(re.sub(r" Port=\S+", f" Port={closed}", text))
    site.slurm.configure({"MessageTimeout": 3})
    site.restart_slurmctld()
    return closed


@pytest.mark.long
def test_a_node_whose_port_is_closed_is_a_boot_failure_that_names_the_port(site):
    site.start(queues(sync={"boot_failures": 1}, q=resource(site.ec2.source(), max_nodes=1)))
    words = f"cannot reach slurmd on port {close_slurmd_port(site)}"
    job = site.sbatch("true", "--no-requeue")
    site.wait_until(lambda: words in problems(site))
    site.wait_until(lambda: "stopped after boot failures" in site.node("q-r-1", "Reason"))
    site.wait_until(lambda: not site.live() and site.job_state(job) == "PENDING")
    for subject in (str(job), "q-r-1"):
        told = site.burst("why", subject).stdout
        assert words in told and "What to do: open SlurmdPort" in told
    assert (len(site.ec2.machines), words in problems(site)) == (1, True)
    assert "is node q-r-1" in site.burst("console", "q-r-1").stdout


def test_a_node_that_cannot_reach_srun_is_a_problem_that_outlasts_its_instance(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(), max_nodes=1)))
    job = submit_long_job(site)
    machine = wait_for_run(site, job)
    words = "cannot reach srun at 10.0.0.9 port 60001"
    site.scontrol("update", "NodeName=q-r-1", "State=DRAIN", f"Reason=slurm-burst: {words}")
    site.wait_until(lambda: words in problems(site))
    assert "What to do: open SrunPortRange" in site.burst("why", str(job)).stdout
    finish_undisturbed(site, job)
    site.wait_for_zero()
    assert (status(site)["health"], "SrunPortRange" in problems(site)) == ("degraded", True)
    assert "What to do: open SrunPortRange" in site.burst("why", "q-r-1").stdout
    assert site.burst("events", "--level=warning").stdout.count(words) == 1
    assert f"saved console of {machine.id}" in site.burst("console", "q-r-1").stderr
    site.burst("retry")
    site.wait_until(lambda: status(site)["health"] == "healthy")
