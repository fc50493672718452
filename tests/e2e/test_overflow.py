"""Jobs that wait in the site's partition `local` overflow to the queue `q`, whose nodes have 2 CPUs."""

import json
import shutil
import subprocess
import time

import pytest

from slurm_burst.demo.private_slurm import PATH
from tests.harness import offline
from tests.harness.accounting import needs_accounting
from tests.harness.site import one_queue

CLOCK = "date +%s.%N"


def start(site, after=1, own_nodes=1, queue=(), rule=(), config=(), resource=(), **options):
    """Returns a job that keeps all the site's own nodes."""
    settings = one_queue(site.ec2.source(), **dict(resource)) | dict(config)
    overflow = {"from": ["local"], "after": after, **dict(rule)}
    settings["queues"]["q"] |= {"overflow": overflow, "idle_time": 60, **dict(queue)}
    site.start(settings, on_premises=own_nodes, **options)
    if options.get("accounting"):
        site.accounting.add_accounts({"physics": "root", "lasers": "physics"}, {"root": ["lasers"]})
    blocker = submit(site, "sleep 1000", f"-N{own_nodes}", "--comment=overflow=no")
    site.wait_for_job(blocker, "RUNNING")
    return blocker


def submit(site, script, *options):
    return site.sbatch(script, "--partition=local", *options)


def why(site, job):
    return " ".join(site.burst("why", str(job)).stdout.split())


def in_background(site, *command):
    environment = site.slurm.environment
    return subprocess.Popen(command, env=environment, cwd=site.directory, stdout=subprocess.PIPE, text=True)


def test_waiting_jobs_overflow_and_those_that_may_not_buy_nothing(site):
    blocker = start(site, after=3, own_nodes=2)
    never = {
        "its --comment": submit(site, "true", "--comment=overflow=no"),
        "JobHeldUser": submit(site, "true", "--hold"),
        "Dependency": submit(site, "true", f"--dependency=afterok:{blocker}"),
        "BeginTime": submit(site, "true", "--begin=now+1hour"),
    }
    wide = submit(site, "srun printenv SLURMD_NODENAME", "-N2")
    age = site.job(wide, "SubmitTime"), site.job(wide, "EligibleTime")
    srun = in_background(site, "srun", "--partition=local", "printenv", "SLURMD_NODENAME")

    site.wait_for_job(wide)
    assert sorted(site.output(wide).split()) == ["q-r-1", "q-r-2"]
    assert (site.job(wide, "SubmitTime"), site.job(wide, "EligibleTime")) == age
    assert srun.communicate(timeout=60)[0].startswith("q-r-")
    assert len(site.ec2.machines) <= 3
    for words, job in never.items():
        assert "Overflow: it does not overflow to q" in why(site, job) and words in why(site, job)
        assert (site.job(job, "Partition"), site.job(job, "admin_comment")) == ("local", "(null)")
    assert "it overflows" in why(site, wide)


@pytest.mark.long
def test_a_job_starts_within_the_boot_and_5_s_of_its_time_at_default_timings(site):
    defaults = {"interval": 5, "health_interval": 30, "orphan_grace": 60, "settle_time": 60}
    start(site, after=20, config={"sync": defaults}, queue={"idle_time": 300})
    site.machines().boot_delay = 5
    job = submit(site, CLOCK)
    assert "Overflow: it may overflow to q from" in why(site, job)
    site.wait_for_job(job)
    due = (
        int(
            site.slurm.run(
                "env", "SLURM_TIME_FORMAT=%s", "squeue", "-htall", f"-j{job}", "-OEligibleTime"
            ).stdout
        )
        + 20
    )
    (machine,) = site.ec2.machines.values()
    registered = next(
        e
        for e in map(json.loads, site.burst("events", "--json").stdout.splitlines())
        if e["kind"] == "registered"
    )["at"]
    overhead = float(site.output(job)) - due - (registered - machine.created_at)
    print(f"The job started {overhead:.2f} s later than its time and the boot.")
    assert machine.created_at >= due and overhead < 5


@pytest.mark.long
def test_an_array_is_packed_keeps_its_limit_and_waits_only_once(site):
    start(site, after=15, resource={"cpus": 2, "threads_per_core": 1})
    array = submit(site, f"{CLOCK}; sleep 3; {CLOCK}", "--array=1-7%3")
    site.wait_for_job(array)
    times = list(map(float, site.output(array).split()))
    runs = list(zip(times[::2], times[1::2], strict=True))
    assert max(sum(began <= at < ended for began, ended in runs) for at, _ in runs) in (2, 3)
    assert (len(runs), len(site.ec2.machines)) == (7, 2)
    assert max(times) - min(times) < 2 * (3 + 15)


@pytest.mark.long
def test_while_the_cloud_refuses_a_mixed_workload_starts_as_it_would_with_no_cloud(site):
    def run_workload():
        blocker = submit(site, "sleep 1000", "-N2", "--comment=overflow=no")
        site.wait_for_job(blocker, "RUNNING")
        jobs = [
            submit(site, f"{CLOCK}; sleep 2", *options)
            for options in (["-N2"], ["--no-requeue"], ["--array=1-2"], ["-N2"])
        ]
        srun = in_background(site, "srun", "--partition=local", "-N2", "sh", "-c", f"{CLOCK}")
        # Slurm's scheduler runs once a second, so both runs begin at the same point of a second.
        time.sleep(9 - time.time() % 1)
        freed_at = time.time()
        site.scancel(blocker)
        last = float(srun.communicate(timeout=90)[0].split()[0])
        for job in jobs:
            site.wait_for_job(job)
            assert set(site.job(job, "RestartCnt").split()) == {"0"}
        return [at - freed_at for at in (*(min(map(float, site.output(job).split())) for job in jobs), last)]

    site.ec2.set_stock(0)
    # Slurm would otherwise schedule batch jobs only every 3 s, which would blur the comparison.
    prompt = {"SchedulerParameters": "batch_sched_delay=0,sched_interval=1"}
    site.scancel(start(site, own_nodes=2, config={"sync": {"backoff": 1, "max_backoff": 1}}, settings=prompt))
    with_cloud = run_workload()
    assert site.ec2.count("launch") > 2
    site.stop_daemon()
    without = run_workload()
    print(f"With the cloud refusing: {with_cloud}\nWith no daemon: {without}")
    assert (
        with_cloud[0] < with_cloud[1] <= with_cloud[2] + 0.5 and with_cloud[2] < with_cloud[3] < with_cloud[4]
    )
    # From 24.11, a cancelled job sometimes takes 1.7 s longer to free its nodes, with no daemon too.
    assert all(at < other + 2.5 for at, other in zip(with_cloud, without, strict=True))


@pytest.mark.long
def test_a_job_that_starts_at_the_site_during_the_boot_leaves_no_instance(site):
    blocker = start(site, queue={"idle_time": 3600})
    site.machines().boot_delay = 6
    job = submit(site, "true")
    site.wait_until(site.live)
    site.scancel(blocker)
    site.wait_for_job(job)
    assert (site.job(job, "NodeList"), site.job(job, "admin_comment")) == ("local1", "(null)")
    site.wait_for_zero()


@pytest.mark.long
def test_a_job_that_loses_its_instance_goes_back_to_its_own_partition(site):
    blocker = start(site, own_nodes=2)
    job = submit(site, "test -e ran || { touch ran; sleep 1000; }", "--exclude=local2")
    site.wait_for_job(job, "RUNNING")
    site.wait_until((site.directory / "ran").exists)
    site.ec2.set_stock(0)
    site.ec2.end(site.live()[0].id)
    site.wait_until(lambda: "no capacity" in why(site, job))
    assert site.job(job, "Partition") == "local"
    assert "ExcNodeList=local2\n" in site.scontrol("show", "job", str(job))
    site.scancel(blocker)
    site.wait_for_job(job)
    assert (site.job(job, "NodeList"), site.job(job, "RestartCnt")) == ("local1", "1")


@pytest.mark.long
def test_jobs_that_would_run_into_a_reservation_or_outlast_the_queues_time_limit_buy_nothing(site):
    start(site, queue={"partition": {"MaxTime": "600"}})
    site.scontrol(
        "create",
        "reservation",
        "StartTime=now+2hours",
        "Duration=60",
        "Nodes=q-r-[1-4]",
        "Users=root",
        "Flags=IGNORE_JOBS",
    )
    too_long, reserved, short = (submit(site, "true", f"--time={minutes}") for minutes in (601, 180, 10))
    site.wait_for_job(short)
    assert "its time limit is longer" in why(site, too_long)
    assert "q/r has too few free nodes" in why(site, reserved)
    assert len(site.ec2.machines) == 1


@pytest.mark.long
def test_a_job_without_a_time_limit_of_its_own_keeps_that_of_its_partition(site):
    start(site, queue={"partition": {"DefaultTime": "5"}}, config={"budget": {"per_month": 50}})
    site.scontrol("update", "PartitionName=local", "MaxTime=600")
    job = submit(site, "sleep 1000")
    site.wait_for_job(job, "RUNNING")
    assert (site.job(job, "TimeLimit"), site.job(job, "RestartCnt")) == ("10:00:00", "0")


@pytest.mark.long
def test_jobs_share_a_nodes_gpus_and_a_job_without_any_gets_no_such_node(site):
    own = {
        "NodeName": "own CPUs=8 Gres=gpu:4 State=DOWN NodeAddr=255.255.255.255",
        "PartitionName": "gpu Nodes=own",
        "GresTypes": "gpu",
    }
    start(site, rule={"from": ["local", "gpu"]}, resource={"gpus": 2, "cpus": 8}, settings=own)
    plain = submit(site, "true")
    first = site.sbatch("sleep 1000", "--partition=gpu", "--gres=gpu:1")
    site.wait_for_job(first, "RUNNING")
    later = [site.sbatch("sleep 1000", "--partition=gpu", "--gpus=1") for _ in range(2)]
    for job in later:
        site.wait_for_job(job, "RUNNING")
    assert [site.job(job, "NodeList") for job in (first, *later)] == ["q-r-1", "q-r-1", "q-r-2"]
    assert "no resource there" in why(site, plain)


@pytest.mark.long
@needs_accounting
def test_a_sub_accounts_jobs_overflow_within_its_limit_and_its_grant_pays(site):
    start(
        site,
        rule={"accounts": ["physics"]},
        config={"accounts": {"physics": {"total": 100}}},
        resource={"cpus": 1},
        accounting=True,
    )
    site.slurm.configure({"AccountingStorageEnforce": "limits"})
    site.restart_slurmctld()
    site.reload_daemon()
    site.accounting.sacctmgr("modify", "account", "lasers", "set", "GrpJobs=2")
    barred = submit(site, "true", "--time=5")
    jobs = [submit(site, "sleep 1000", "--account=lasers", "--time=5") for _ in range(2)]
    for job in jobs:
        site.wait_for_job(job, "RUNNING")
    site.wait_until(lambda: "lasers" in site.burst("cost", "--by", "account").stdout, pause=1)
    assert "overflow.accounts keeps it out" in why(site, barred)
    assert [site.job(job, "RestartCnt") for job in jobs] == ["0", "0"]
    assert len(site.ec2.machines) == 2


SNAKEFILE = """
rule gather:
    input: expand("part{number}", number=range(3))
    output: "result"
    shell: "cat {input} > {output}; echo $SLURMD_NODENAME >> {output}"

rule part:
    output: "part{number}"
    shell: "echo $SLURMD_NODENAME > {output}"
"""


@pytest.mark.long
@pytest.mark.timeout(400)
def test_snakemake_finishes_a_workflow_through_overflow(site):
    snakemake = shutil.which("snakemake", path=str(offline.INSTALLED))
    if not snakemake:
        pytest.skip("install the extra `workflows`")
    start(site)
    (site.directory / "Snakefile").write_text(SNAKEFILE)
    # Snakemake takes Slurm's variables from its jobs, and this slurm.conf is not in the usual place.
    srun = site.slurm.make_directory("bin") / "srun"
    srun.write_text(f'#!/bin/sh\nSLURM_CONF={site.slurm.conf} exec {shutil.which("srun", path=PATH)} "$@"\n')
    srun.chmod(0o755)
    resources = ["slurm_partition=local", "runtime=5", "mem_mb=1"]
    options = [
        "--executor=slurm",
        "--jobs=3",
        "--slurm-no-account",
        "--slurm-status-command=squeue",
        "--slurm-init-seconds-before-status-checks=2",
    ]
    done = subprocess.run(
        [snakemake, *options, "--default-resources", *resources],
        cwd=site.directory,
        env=site.slurm.environment
        | {"PATH": f"{srun.parent}:{offline.INSTALLED}:{PATH}", "HOME": str(site.directory), "USER": "root"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    logs = (path.read_text() for path in site.directory.glob(".snakemake/slurm_logs/**/*.log"))
    assert done.returncode == 0, "\n".join([done.stderr, *logs])
    assert (site.directory / "result").read_text().count("q-r-") == 4
