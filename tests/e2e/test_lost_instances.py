"""Instances that the cloud takes away, or warns that it will."""

import re
import time

import pytest

from tests.e2e.steps import (
    CLOUDS,
    NEVER_IDLE,
    finish,
    finish_undisturbed,
    queues,
    resource,
    runs,
    submit_long_job,
    wait_for_run,
    wait_until_free,
)

LOSSES = {
    "reclaimed": lambda standin, machine: standin.end(machine.id, by="reclaim"),
    "stopped": lambda standin, machine: standin.end(machine.id, state="stopped"),
    "terminated by hand": lambda standin, machine: standin.end(machine.id),
    "failing its health checks": lambda standin, machine: setattr(machine, "impaired", True),
}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_job_runs_again_after_each_kind_of_loss(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(q=resource(standin.source(capacity="spot"), max_nodes=5)))
    *jobs, bystander = [submit_long_job(site, "--exclusive") for _ in range(5)]
    machines = [wait_for_run(site, job) for job in jobs]
    wait_for_run(site, bystander)
    for lose, machine in zip(LOSSES.values(), machines, strict=True):
        lose(standin, machine)
    for job, machine in zip(jobs, machines, strict=True):
        wait_for_run(site, job, 2)
        assert machine.state != "running"
    finish(site, *jobs)
    assert [len(runs(site, job)) for job in jobs] == [2] * 4
    finish_undisturbed(site, bystander)
    site.wait_for_zero()


@pytest.mark.long
def test_a_multi_node_job_runs_again_whichever_node_it_loses(site):
    site.start(queues(30, {"backoff": 2}, q=resource(site.ec2.source(), max_nodes=2)))
    job = site.sbatch(
        "srun sh -c 'echo $SLURMD_NODENAME; until [ -e over ]; do sleep 0.5; done'", "--nodes=2"
    )

    def runs_on(node):
        return site.output(job).splitlines().count(node)

    for run, node in enumerate(("q-r-2", "q-r-1"), 1):
        site.wait_until(lambda run=run: runs_on("q-r-1") == runs_on("q-r-2") == run)
        site.ec2.end(site.machine_of(node).id)
    site.wait_until(lambda: runs_on("q-r-1") == runs_on("q-r-2") == 3)
    (site.directory / "over").touch()
    site.wait_for_job(job)


def test_a_job_whose_node_is_found_down_runs_again_only_once_its_instance_has_halted(site):
    site.start(queues(q=resource(site.ec2.source(), max_nodes=2)), daemon=False)
    short_hold = f"{site.slurm.settings['AuthInfo']},cred_expire=5"
    site.slurm.configure({"AuthInfo": short_hold, "SchedulerParameters": "sched_interval=1"})
    site.restart_slurmctld()
    site.start_daemon()
    job = submit_long_job(site)
    old = wait_for_run(site, job)
    site.ec2.ending_time = 12
    site.scontrol("update", f"NodeName={runs(site, job)[0]}", "State=DOWN", "Reason=slurm-burst: shutdown")
    # Well before the renewed hold would run out.
    site.wait_until(lambda: len(site.ec2.machines) == 2, patience=60)
    assert old.state == "gone"
    wait_for_run(site, job, 2)
    assert "taken off its nodes: lost q-r-1: shutdown" in site.burst("why", str(job)).stdout


def test_the_hold_is_lifted_for_a_job_that_the_daemon_never_saw_on_its_node(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(), max_nodes=2)))
    site.srun("--nodes=2", "true")
    site.stop_daemon()
    job = submit_long_job(site)
    old = wait_for_run(site, job)
    site.ec2.ending_time = 3
    site.scontrol("update", f"NodeName={runs(site, job)[0]}", "State=DOWN", "Reason=slurm-burst: shutdown")
    site.start_daemon()
    site.wait_until(lambda: len(runs(site, job)) == 2)  # sooner than Slurm's own hold ends
    assert old.state == "gone"


@pytest.mark.long
def test_a_job_that_fails_over_a_dead_node_before_the_daemon_sees_it_runs_again(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(), max_nodes=8)))
    waiting = "echo $SLURMD_NODENAME >>runs-$SLURM_JOB_ID; until [ -e go ]; do sleep 0.5; done"
    failing = site.sbatch(f"{waiting}; srun true", "--nodes=2")
    unwilling = site.sbatch(f"{waiting}; exit 1", "--nodes=2", "--no-requeue")
    succeeding = site.sbatch(waiting, "--nodes=2")
    cancelled = site.sbatch(f"trap 'exit 1' TERM; {waiting}; sleep 999", "--nodes=2")
    dependent = site.sbatch("true", f"--dependency=afterok:{failing}", "--kill-on-invalid-dep=yes")
    jobs = {failing: "COMPLETED", unwilling: "FAILED", succeeding: "COMPLETED", cancelled: "CANCELLED"}
    for job in jobs:
        wait_for_run(site, job)
    site.stop_daemon()
    for job in jobs:
        (peer,) = set(site.scontrol("show", "hostnames", site.job(job, "NodeList")).split()) - {
            *runs(site, job)
        }
        site.ec2.end(site.machine_of(peer).id)
    site.scancel(cancelled)
    (site.directory / "go").touch()
    site.wait_until(lambda: {site.job_state(job) for job in jobs} == {"COMPLETING"})
    site.start_daemon()
    for job, state in jobs.items():
        site.wait_for_job(job, state)
    site.wait_for_job(dependent)
    assert [len(runs(site, job)) for job in jobs] == [2, 1, 1, 1]


@pytest.mark.long
def test_an_exclusive_job_runs_again_after_a_spot_notice_and_the_reclaim(site, tmp_path):
    config = queues(NEVER_IDLE, q=resource(site.ec2.source(capacity="spot"), max_nodes=1))
    site.start(config | {"node": {"spot_script": f"squeue -h -w q-r-1 >{tmp_path}/left"}})
    job = submit_long_job(site, "--exclusive")
    machine = wait_for_run(site, job)
    site.wait_until(lambda: "started" in site.burst("why", str(job)).stdout.partition("gave it")[2], pause=1)
    machine.spot_notice = True
    site.wait_until((tmp_path / "left").exists)
    site.wait_for_pass(after=time.time())
    assert site.node("q-r-1", "Reason") == "slurm-burst: spot notice"
    assert (site.job_state(job), machine.state) == ("PENDING", "running")
    site.ec2.end(machine.id, by="reclaim")
    assert wait_for_run(site, job, 2) is not machine
    finish(site, job)
    assert "spot notice" in site.burst("why", str(job)).stdout
    site.scontrol("update", "NodeName=q-r-1", "State=POWER_DOWN")
    site.wait_for_zero()


@pytest.mark.parametrize("cloud", CLOUDS)
def test_scheduled_maintenance_drains_in_time_and_not_weeks_early(site, cloud):
    site.start(queues(NEVER_IDLE, q=resource(site.cloud(cloud).source())))
    jobs = [submit_long_job(site) for _ in range(2)]
    later, soon = (wait_for_run(site, job) for job in jobs)
    later_node, soon_node = (runs(site, job)[0] for job in jobs)
    later.maintenance_at = time.time() + 14 * 86400
    soon.maintenance_at = time.time() + 3600
    site.wait_for_node(soon_node, "DRAIN")
    assert "the cloud will interrupt" in site.node(soon_node, "Reason")
    finish_undisturbed(site, *jobs)
    wait_until_free(site, soon_node)
    assert site.live() == [later]
    assert site.node_state(later_node) == {"IDLE", "CLOUD"}


@pytest.mark.slow
def test_a_suspended_job_on_a_drained_node_is_requeued_and_is_held_when_it_loses_the_next(site):
    site.start(queues(NEVER_IDLE, {"job_losses": 2}, q=resource(site.ec2.source())))
    job = submit_long_job(site)
    machine = wait_for_run(site, job)
    site.scontrol("suspend", str(job))
    site.burst("recycle", "--all", "--yes")
    site.wait_for_node("q-r-1", "DRAIN")
    site.wait_for_pass(after=time.time())
    site.ec2.end(machine.id)
    # Slurm keeps the priority of 0 that a suspension gives, which for a pending job is a hold.
    site.wait_until(lambda: site.job(job, "Reason") == "JobHeldAdmin")
    site.scontrol("release", str(job))
    second = wait_for_run(site, job, 2)
    site.wait_until(lambda: "started" in site.burst("why", str(job)).stdout.partition("requeued")[2], pause=1)
    site.ec2.end(second.id, state="stopped")
    site.wait_until(lambda: site.job(job, "Reason") == "JobHeldUser")
    story = site.burst("why", str(job)).stdout
    steps = rf"started\n.*{machine.id} is (gone|ending).*started\n.*{second.id} is .*"
    steps += "Waits for: +held after it lost"
    assert re.search(steps, story, re.DOTALL) and "scontrol release" in story, story
    story = site.burst("why", machine.id).stdout
    assert "has ended" in story and "slurmd registered" in story and second.id not in story, story
    site.scontrol("release", str(job))
    wait_for_run(site, job, 3)
