"""Changing the config under running jobs, and looking before acting."""

import shutil
from pathlib import Path

import pytest

from slurm_burst.gate.script import gate_dir
from tests.e2e.steps import (
    NEVER_IDLE,
    boot_nothing,
    break_hook,
    finish_undisturbed,
    outlast_grace,
    power_down,
    power_up,
    problems,
    queues,
    resource,
    submit_long_job,
    wait_for_run,
    wait_until_free,
)
from tests.harness.offline import INSTALLED


def test_a_bad_config_keeps_the_last_good_one_over_a_reload_and_a_restart(site):
    config = queues(q=resource(site.ec2.source()))
    site.start(config)
    site.config_path.write_text(site.config_path.read_text().replace("max_nodes", "max_nodez"))
    site.reload_daemon()
    site.wait_until(lambda: "max_nodez" in problems(site))
    job = submit_long_job(site)
    wait_for_run(site, job)
    site.stop_daemon()
    site.start_daemon()
    finish_undisturbed(site, job)
    site.wait_for_zero()
    assert "last good config" in problems(site)
    site.write_config(config)
    site.reload_daemon()
    site.wait_until(lambda: not problems(site))


@pytest.mark.long
def test_nodes_of_a_changed_or_shrunk_resource_finish_their_jobs_and_then_go(site):
    old, new = (site.ec2.source(instance_types=[type]) for type in site.ec2.types)
    site.start(queues(NEVER_IDLE, changed=resource(old), shrunk=resource(old)))
    nodes = ["changed-r-1", "shrunk-r-4", "shrunk-r-1"]
    jobs = [submit_long_job(site, f"--partition={node[:-4]}", f"--nodelist={node}") for node in nodes]
    *_, untouched = [wait_for_run(site, job) for job in jobs]
    site.write_config(queues(NEVER_IDLE, changed=resource(new), shrunk=resource(old, max_nodes=2)))
    site.reload_daemon()
    for node in nodes[:2]:
        site.wait_for_node(node, "DRAIN")
    outlast_grace(site)
    finish_undisturbed(site, *jobs)
    site.wait_until(lambda: site.live() == [untouched])
    wait_until_free(site, "changed-r-1")
    site.srun("--nodelist=changed-r-1", "true")
    assert site.machine_of("changed-r-1").type == site.ec2.types[1]
    for node in ("shrunk-r-3", "shrunk-r-4"):
        site.wait_until(lambda node=node: "no longer in the config" in site.node(node, "Reason"))


@pytest.mark.long
def test_a_dry_run_says_what_it_would_do_and_why_and_once_does_it(site):
    def sync(*options):
        return site.slurm.run(
            str(INSTALLED / "slurm-burst-sync"), *options, environment=site.environment
        ).stdout

    site.start(queues(q=resource(site.ec2.source())))
    boot_nothing(site.ec2)
    (unneeded,) = power_up(site, "q-r-4")
    for hook in ("resume", "suspend"):
        break_hook(site, hook)
    site.stop_daemon()
    power_down(site, "q-r-4")
    job = site.sbatch("true", "--nodes=2")
    site.wait_for_node("q-r-4", "POWERING_DOWN")
    site.wait_for_node("q-r-1", "POWERING_UP")

    def everything():
        return (
            site.overview(),
            site.ec2.count("launch"),
            site.live(),
            (site.state_dir / "journal.db").read_bytes(),
        )

    before = everything()
    assert sorted(sync("--once", "--dry-run").splitlines()) == [
        f"would ask aws us-east-1 on-demand for 2 instances for q-r-[1-2]: for job {job}, in one zone",
        f"would terminate {unneeded.id}: q-r-4 is powered down",
    ]
    assert everything() == before
    sync("--once")
    assert (unneeded.state, len(site.live())) == ("gone", 2)


def test_a_new_bin_dir_and_a_deleted_state_dir_need_no_restart(site, tmp_path):
    config = queues(q=resource(site.ec2.source()))
    site.start(config, daemon=False)
    site.write_config(config | {"slurm": {"bin_dir": str(tmp_path)}})
    site.start_daemon()
    assert "set slurm.bin_dir" in problems(site)
    site.write_config(config | {"slurm": {"bin_dir": str(Path(shutil.which("scontrol")).parent)}})
    site.reload_daemon()
    site.wait_for_pass()
    site.state_dir.rename(site.state_dir.with_name("deleted"))
    site.wait_until((gate_dir(site.state_dir) / "cold").exists)
    assert (gate_dir(site.state_dir) / "bell").is_fifo()
    site.wait_for_job(site.sbatch("true"))
