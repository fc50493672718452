"""Costs and budgets on real Slurm, against what Slurm's own job log and the cloud's own records give."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime

import pytest
from pytest import approx

from slurm_burst import hostlist
from tests.e2e.steps import resource
from tests.harness.site import one_queue

A_UNIT_A_SECOND = 3600


def epoch(text):
    return int(datetime.fromisoformat(text).timestamp())


@pytest.mark.long
def test_shared_exclusive_requeued_and_sub_second_jobs_cost_what_slurms_own_log_gives(site, tmp_path):
    log = tmp_path / "jobcomp"
    config = one_queue(site.ec2.source(price_per_hour=A_UNIT_A_SECOND), max_nodes=2, cpus=4, memory=1000)
    config["queues"]["q"]["idle_time"] = 600
    config["sync"] = {"interval": 0.2}
    site.start(config, settings={"JobCompType": "jobcomp/filetxt", "JobCompLoc": log})

    shared = [site.sbatch(f"sleep {s}", f"-n{n}", "-N1", "-wq-r-1", "-Ashare") for s, n in ((5, 1), (3, 3))]
    requeued = site.sbatch('[ "$SLURM_RESTART_COUNT" ] && sleep 2 || sleep 600', "-wq-r-2", "-Aagain")
    site.wait_until(lambda: "Cost:" in site.burst("why", str(requeued)).stdout, pause=1)
    site.scontrol("requeue", str(requeued))
    site.wait_for_job(requeued, "PENDING")
    # slurmd refuses a launch from the second in which it revoked the last.
    site.scontrol("update", f"JobId={requeued}", "StartTime=now+2")
    wide = site.sbatch("sleep 2", "-N2", "--exclusive", "-Awide")
    brief = site.sbatch("true", "-Abrief")
    jobs = [*shared, requeued, wide, brief]
    for job in jobs:
        site.wait_for_job(job)
    site.scontrol("update", "NodeName=q-r-[1-2]", "State=POWER_DOWN")
    site.wait_for_zero()
    site.wait_until(lambda: site.status()["instances"] == 0)
    site.wait_until(lambda: all("ended: COMPLETED" in site.burst("why", str(j)).stdout for j in jobs))

    seconds = {}  # by node and second, the CPUs of each job
    lines = log.read_text().splitlines()
    assert len(lines) == len(jobs) + 1
    for line in lines:
        run = dict(word.partition("=")[::2] for word in line.split())
        start, end = epoch(run["StartTime"]), epoch(run["EndTime"])
        nodes = hostlist.expand(run["NodeList"])
        for place in ((node, second) for node in nodes for second in range(start, end)):
            seconds.setdefault(place, {})[run["JobId"]] = int(run["ProcCnt"]) / len(nodes)
    expected = Counter(dict.fromkeys(map(str, jobs), 0))
    for sharing in seconds.values():
        expected.update({job: cpus / sum(sharing.values()) for job, cpus in sharing.items()})

    report = json.loads(site.burst("cost", "--by=job", "--json", "--since=1d").stdout)
    *rows, waste = report["rows"]
    found = {row["job"]: row["total"] for row in rows}
    # In the ledger a requeued run ends when Slurm submits the job again, after its epilog.
    first_end = min(re.findall(rf"JobId={requeued} .* EndTime=(\S+)", log.read_text()))
    slack = epoch(site.job(requeued, "SubmitTime")) - epoch(first_end)
    assert 0 <= round(found.pop(str(requeued)) - expected.pop(str(requeued)), 4) <= slack
    assert found == approx(dict(expected), abs=1e-4)
    assert min(waste["boot"], waste["idle"]) > 0
    with closing(sqlite3.connect(site.state_dir / "journal.db")) as db:
        lives = db.execute("SELECT id, launched_at, ended_at FROM instances").fetchall()
    assert report["total"]["total"] == approx(sum(end - start for _, start, end in lives), abs=1e-4)
    # The daemon counts from its call until the cloud's own end, which EC2 gives in whole seconds.
    assert {id for id, _, _ in lives} == set(site.ec2.machines)
    for id, start, end in lives:
        assert start <= site.ec2.machines[id].created_at < site.ec2.machines[id].ended_at <= end + 1
    accounts = json.loads(site.burst("cost", "--by=account", "--json", "--since=1d").stdout)["rows"]
    by_account = {row["account"]: row["total"] for row in accounts}
    assert by_account["share"] == approx(sum(expected[str(job)] for job in shared), abs=1e-4)
    apportioned = json.loads(site.burst("cost", "--by=job", "--apportion", "--json", "--since=1d").stdout)
    assert {row["job"] for row in apportioned["rows"]} == set(map(str, jobs))
    assert apportioned["total"] == approx(report["total"], abs=1e-4)


@pytest.mark.slow
def test_jobs_pay_by_their_gpus_and_for_the_boot_also_once_the_journal_is_lost(site):
    config = one_queue(
        site.ec2.source(price_per_hour=A_UNIT_A_SECOND), max_nodes=1, cpus=8, memory=800, gpus=8
    )
    site.start(config)
    # Released together, they wait for the same boot.
    large, small = (
        site.sbatch("sleep 2", "-n1", "--mem=10", f"--gres=gpu:{gpus}", "--hold", f"-Agpus{gpus}")
        for gpus in (7, 1)
    )
    site.scontrol("release", f"{large},{small}")
    for job in (large, small):
        site.wait_for_job(job)
    site.scontrol("update", "NodeName=q-r-1", "State=POWER_DOWN")
    site.wait_until(lambda: site.status()["instances"] == 0)
    site.wait_until(
        lambda: all("ended: COMPLETED" in site.burst("why", str(j)).stdout for j in (large, small))
    )

    def rows():
        options = ("--by=account", "--by=cloud", "--apportion", "--json", "--since=1d")
        return json.loads(site.burst("cost", *options, check=False).stdout or '{"rows": []}')["rows"]

    before = rows()
    boot = {row["account"]: row["boot"] for row in before if row["cloud"] == "aws"}
    assert (
        boot == {"gpus7": approx(7 * boot["gpus1"], rel=1e-3), "gpus1": boot["gpus1"]} and boot["gpus1"] > 0
    )
    site.stop_daemon()
    for path in site.state_dir.glob("journal.db*"):
        path.unlink()
    site.start_daemon()
    site.wait_until(lambda: rows() == before, pause=0.5)


@pytest.mark.slow
def test_overlapping_resumes_never_pass_the_budget_even_across_a_kill(site):
    cloud = site.ec2
    cloud.launch_latency = 1
    queue = one_queue(cloud.source(price_per_hour=1), max_nodes=3)["queues"]["q"]
    site.start({"queues": {"a": queue, "b": queue}, "budget": {"per_hour": 2.5}})
    peaks, boot = [], cloud.on_boot
    cloud.on_boot = lambda machine: (peaks.append(len(cloud.live())), boot(machine))

    release = site.directory / "release"
    script = f"until [ -e {release} ]; do sleep 0.2; done"
    jobs = [site.sbatch(script, "--exclusive", f"-p{name}") for name in "abab"]
    site.wait_until(lambda: cloud.count("launch"), pause=0.05)
    site.kill_daemon()
    jobs.append(site.sbatch(script, "--exclusive", "-pb"))
    site.start_daemon()

    def settled():
        waiting = [job for job in jobs if "budget of 2.5 per hour" in site.job(job, "admin_comment")]
        return len(waiting) == 3 and [site.job_state(job) for job in jobs].count("RUNNING") == 2

    site.wait_until(settled, pause=0.5)
    release.touch()
    for job in jobs:
        site.wait_for_job(job)
    assert max(peaks) == 2


def test_a_job_that_the_month_cannot_pay_for_never_starts_on_a_warm_node(site):
    config = one_queue(site.ec2.source(price_per_hour=30), max_nodes=1)
    config["queues"]["q"]["idle_time"] = 300
    site.start(config | {"budget": {"per_month": 100}})
    site.wait_for_job(site.sbatch("true", "--time=1"))

    long = site.sbatch("echo ran >>long", "--time=7-0", "--no-requeue")
    site.wait_until(lambda: re.search(r"--time=2:50:00 would fit", site.job(long, "admin_comment")))
    refused = site.srun("--time=7-0", "echo", "ran", check=False)
    assert refused.returncode and not refused.stdout and "would fit" in refused.stderr
    assert site.srun("--time=1", "echo", "ran").stdout == "ran\n"
    assert site.job_state(long) == "PENDING" and not (site.directory / "long").exists()

    # The idle node is committed for its 5 minutes.
    site.wait_until(
        lambda: re.search(r"ALSO COMMITTED\n.* of 100.00 +2\.50\n", site.burst("status", check=False).stdout)
    )

    site.scontrol("update", f"JobId={long}", "TimeLimit=2:00:00")
    site.wait_for_job(long)
    assert (site.directory / "long").read_text() == "ran\n" and len(site.ec2.machines) == 1


@pytest.mark.slow
def test_jobs_that_the_month_cannot_pay_for_make_way_and_take_a_cheaper_resource(site):
    resources = {
        "costly": resource(site.ec2.source(price_per_hour=30), nodes="a[1-2]"),
        "cheap": resource(site.gce.source(price_per_hour=0.1), nodes="g1"),
    }
    site.start({"budget": {"per_month": 100}, "queues": {"q": {"resources": resources}}})
    array = site.sbatch("true", "--time=7-0", "--nodes=2", "--constraint=costly", "--array=1-50")
    singles = [site.sbatch("true", "--time=7-0", "--nodes=2", "--constraint=costly") for _ in range(20)]
    site.wait_for_job(site.sbatch("true", "--time=7-0"))
    assert not site.ec2.machines and len(site.gce.machines) == 1

    def rows():
        jobs = ",".join(map(str, [array, *singles]))
        shown = site.slurm.run("squeue", "-h", "-r", "-j", jobs, "-O", "Reason:12,admin_comment:300")
        return shown.stdout.splitlines()

    site.wait_until(lambda: all(re.match(r"BeginTime .*--time=1:20:00 would fit", row) for row in rows()))
    assert len(rows()) == 70
    site.scontrol("update", f"JobId={singles[-1]}", "TimeLimit=1:20:00")
    site.wait_for_job(singles[-1])
