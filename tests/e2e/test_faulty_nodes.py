"""A node that Slurm or a health check finds faulty gets a new instance, and `status` is honest meanwhile."""

import pytest

from tests.e2e.steps import (
    NEVER_IDLE,
    bound_to,
    finish_undisturbed,
    problems,
    queues,
    resource,
    status,
    submit_long_job,
    wait_for_run,
    wait_until_free,
    wait_until_up,
)


@pytest.fixture
def script(tmp_path):
    """Writes a program for slurm.conf to name. Writing it again changes what it does."""

    def write(text):
        (path := tmp_path / "script").write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    return write


def short_reasons(site):
    """The REASON column of a plain `sinfo -R`."""
    return [line[:20] for line in site.slurm.run("sinfo", "-R", "--noheader").stdout.splitlines()]


def saved_console(site, machine):
    return list(site.state_dir.glob(f"consoles/*{machine.id}*"))


@pytest.mark.long
def test_a_failing_prolog_costs_the_instance_and_stops_the_resource_and_its_held_job_is_shown(site, script):
    config = queues(
        NEVER_IDLE, {"boot_failures": 2, "backoff": 600}, q=resource(site.ec2.source(), max_nodes=1)
    )
    site.start(config, settings={"Prolog": script("exit 1")})
    jobs = [site.sbatch("true"), site.sbatch("true")]
    site.wait_until(lambda: "stopped after faulty instances" in site.node("q-r-1", "Reason"))
    assert short_reasons(site)[0].startswith("Prolog error")
    site.wait_until(lambda: not site.live())
    assert [bool(saved_console(site, machine)) for machine in site.ec2.machines.values()] == [True, True]

    script("exit 0")
    site.burst("retry")
    wait_until_free(site, "q-r-1")
    site.wait_until(
        lambda: (
            list(status(site)["problems"]) == ["jobs"] and not status(site)["resources"]["q/r"]["set_aside"]
        )
    )
    assert status(site)["jobs"]["queues"]["q"] == {"waiting": 2, "needing_admin": 2}
    assert site.burst("status", check=False).returncode == 1
    story = site.burst("why", str(jobs[0])).stdout
    assert "scontrol release" in story and "scheduler" not in story
    site.scancel(jobs[1])
    site.scontrol("release", str(jobs[0]))
    site.scontrol("update", f"JobId={jobs[0]}", "StartTime=now")
    site.wait_for_job(jobs[0])
    site.wait_until(lambda: status(site)["health"] == "healthy")


def test_a_health_check_replaces_a_static_node_after_its_job_and_a_persons_drain_stays(site):
    settings = {"max_nodes": 2, "static_nodes": 1, "health_check_reasons": ["GPU check: *"]}
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(), **settings)))
    job = submit_long_job(site, "--nodelist=q-r-1")
    first = wait_for_run(site, job)
    site.scontrol("update", "NodeName=q-r-2", "State=DRAIN", "Reason=Ann checks the GPU")
    site.scontrol("update", "NodeName=q-r-1", "State=DRAIN", "Reason=GPU check: Xid 79")
    site.wait_until(lambda: "slurm-burst" in site.node("q-r-1", "Reason"))
    assert any(text.startswith("GPU check Xid 79") for text in short_reasons(site))
    waiting = site.sbatch("true")
    site.wait_until(lambda: site.job(waiting, "Reason") != "None")
    story = site.burst("why", str(waiting)).stdout
    assert "Xid 79" in story and "Ann checks the GPU" in story and "scheduler" not in story

    finish_undisturbed(site, job)
    assert "Xid 79" in site.burst("why", str(job)).stdout
    site.wait_for_job(waiting)
    assert bound_to(site, "q-r-1") is not first and saved_console(site, first)
    assert site.node("q-r-2", "Reason") == "Ann checks the GPU"
    site.wait_until(lambda: status(site)["nodes_out_of_use"] == {"all": 1, "needing_admin": 1})
    assert (status(site)["health"], "q-r-2" in problems(site)) == ("degraded", True)
    site.scontrol("update", "NodeName=q-r-2", "State=RESUME")
    site.wait_until(lambda: status(site)["health"] == "healthy")


@pytest.mark.long
def test_a_hung_epilog_is_shown_and_then_costs_the_instance(site, script):
    config = queues(q=resource(site.ec2.source(), max_nodes=1, keep_drained=1, boot_timeout=8))
    site.start(config, settings={"Epilog": script("sleep 600")})
    job = site.sbatch("exit 3")
    site.wait_until(lambda: "COMPLETING" in problems(site))
    (machine,) = site.live()
    site.wait_for_job(job, "FAILED")
    wait_until_free(site, "q-r-1")
    assert (site.live(), site.job(job, "RestartCnt")) == ([], "0")
    assert saved_console(site, machine)
    assert "epilog-hung" in [error["code"] for error in status(site)["recent_errors"]]


@pytest.mark.long
def test_a_reboot_that_never_returns_costs_the_instance_and_not_the_name(site, script):
    config = queues(
        q=resource(site.ec2.source(), max_nodes=1, static_nodes=1, keep_drained=1, boot_timeout=8)
    )
    site.start(config, settings={"RebootProgram": script("exit 0")})
    wait_until_up(site, "q-r-1")
    (first,) = site.live()
    site.scontrol("reboot", "q-r-1")
    site.wait_until(lambda: "not come back from a reboot" in problems(site), patience=40)
    site.wait_until(
        lambda: "reboot-hung" in [error["code"] for error in status(site)["recent_errors"]], patience=50
    )
    site.wait_until(lambda: bound_to(site, "q-r-1") not in (None, first))
    wait_until_up(site, "q-r-1")
    assert first not in site.live() and saved_console(site, first)


def test_sinfo_shows_the_cause_of_a_refusal_in_its_twenty_characters(site):
    site.ec2.set_stock(0, capacity="on-demand")
    site.start(queues(sync={"backoff": 600}, q=resource(site.ec2.source())))
    site.sbatch("true")
    site.wait_for_node("q-r-4", "DOWN")
    assert {text[:11] for text in short_reasons(site)} == {"no capacity"}
    site.wait_until(lambda: status(site)["jobs"]["queues"]["q"] == {"waiting": 1, "needing_admin": 0})
    site.wait_until(lambda: status(site)["nodes_out_of_use"] == {"all": 4, "needing_admin": 0})
