"""Instances that never become nodes."""

import re
from pathlib import Path

import pytest

from tests.e2e.steps import CLOUDS, boot_nothing, bound_to, power_up, queues, resource, wait_until_free
from tests.harness.site import one_queue


def consoles(site):
    return [path.read_text() for path in site.state_dir.glob("consoles/*.log")]


@pytest.mark.long
def test_a_hanging_image_stops_the_resource_which_later_probes_with_one_node(site):
    ec2 = site.ec2
    site.start(queues(sync={"boot_failures": 2, "backoff": 6}, q=resource(ec2.source(), boot_timeout=6)))
    boot = ec2.on_boot
    ec2.on_boot = lambda machine: setattr(machine, "console", "Kernel panic - not syncing\n")
    job = site.sbatch("true", "--array=1-3")
    site.wait_until(lambda: "stopped after boot failures" in site.node("q-r-4", "Reason"))
    assert "did not register" in site.node("q-r-4", "Reason")
    site.wait_until(lambda: "Kernel panic - not syncing" in consoles(site))
    site.wait_until(lambda: not site.live())

    failed = len(ec2.machines)
    assert failed <= 4
    boot_nothing(ec2)
    (probe,) = site.wait_until(site.live)
    site.wait_until(lambda: probe.id in site.scontrol("show", "nodes"))
    assert len(ec2.machines) == failed + 1
    ec2.on_boot = boot
    boot(probe)
    site.wait_for_job(job)
    wait_until_free(site, "q-r-4")


@pytest.mark.long
def test_a_resource_whose_every_node_has_failed_probes_on_time(site):
    """Set aside, they stay POWERING_DOWN for the whole SuspendTimeout."""
    site.start(queues(sync={"boot_failures": 1, "backoff": 4}, q=resource(site.ec2.source(), max_nodes=1)))
    site.machines().failing = True
    job = site.sbatch("true")
    site.wait_until(lambda: "stopped after boot failures" in site.node("q-r-1", "Reason"))
    site.machines().failing = False
    site.wait_for_job(job)


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.long
def test_one_instance_whose_set_up_failed_is_kept_for_a_time(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(sync={"boot_failures": 2}, q=resource(standin.source(), keep_failed=10)))
    site.machines().failing = True
    job = site.sbatch("true")
    site.wait_until(lambda: "is kept for debugging" in site.node("q-r-1", "Reason"))
    assert "mount.nfs: Connection timed out" in site.node("q-r-1", "Reason")
    site.wait_until(lambda: any("mount.nfs" in console for console in consoles(site)))
    site.wait_until(lambda: "stopped after boot failures" in site.job(job, "admin_comment"))
    site.wait_until(lambda: not site.live())
    kept, other = standin.machines.values()
    assert kept.ended_at - kept.created_at >= 10
    assert (kept.ended_by, other.ended_by) == ("api", "api")


@pytest.mark.long
def test_a_refused_registration_is_a_boot_failure_that_shows_both_figures(site):
    site.start(queues(sync={"boot_failures": 1, "backoff": 6}, q=resource(site.ec2.source())))
    site.give_too_little_memory()
    job = site.sbatch("true")
    reason = site.wait_until(lambda: "boot failures" in (text := site.node("q-r-4", "Reason")) and text)
    site.wait_until(lambda: not site.live())
    has = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1]) // 1024
    assert "67108864" in reason
    assert str(has) in reason
    site.wait_until(lambda: "RealMemory" in site.job(job, "admin_comment"))

    site.give_too_little_memory(False)
    site.wait_for_job(job)
    wait_until_free(site, "q-r-1")


def test_the_generated_config_leaves_memory_headroom(site):
    site.start(one_queue(site.ec2.source(instance_types=["c6i.large"])), daemon=False)
    assert 0.8 * 4096 < int(site.node("q-r-1", "RealMemory")) < 0.95 * 4096


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_instance_that_dies_or_fails_its_health_checks_at_boot_is_replaced_at_once(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(q=resource(standin.source())))
    site.machines().hanging = True
    job = site.sbatch("true", "--nodes=2")
    dying, sick = (site.wait_until(lambda n=n: bound_to(site, f"q-r-{n}")) for n in (1, 2))
    site.machines().hanging = False
    standin.end(dying.id, by="guest", state="stopped")
    sick.impaired = True
    site.wait_for_job(job)
    assert site.job(job, "RestartCnt") == "0"
    assert len(standin.machines) == 4
    site.wait_for_zero()


def test_a_node_that_hit_resume_timeout_returns_and_an_admins_stays_down(site):
    site.start(queues(q=resource(site.ec2.source())))
    include = site.slurm.include_file
    include.write_text(re.sub(r"ResumeTimeout=\d+", "ResumeTimeout=8", include.read_text()))
    site.restart_slurmctld()
    boot_nothing(site.ec2)
    site.scontrol("update", "NodeName=q-r-2", "State=DOWN", "Reason=ticket 7")
    site.scontrol("update", "NodeName=q-r-3", "State=DRAIN", "Reason=ticket 8")
    power_up(site, "q-r-1")
    site.wait_until(lambda: "not resumed by ResumeTimeout" in site.slurm.logs(200, "slurmctld.log"))
    site.wait_for_zero()
    wait_until_free(site, "q-r-1")
    assert [site.node(node, "Reason") for node in ("q-r-2", "q-r-3")] == ["ticket 7", "ticket 8"]
    assert "DOWN" in site.node_state("q-r-2") and "DRAIN" in site.node_state("q-r-3")
