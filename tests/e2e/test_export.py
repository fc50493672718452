"""The export on real Slurm without slurmdbd, against Slurm's own job log and the cloud's own records."""

import csv
import io
import json
import re
from datetime import datetime

import pytest
from pytest import approx

from tests.harness.site import one_queue


def epoch(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


@pytest.mark.slow
def test_finished_jobs_are_exported_as_slurm_logged_them(site, tmp_path):
    log = tmp_path / "jobcomp"
    config = one_queue(site.ec2.source(price_per_hour=3600), max_nodes=1, cpus=4, memory=1000)
    config["queues"]["q"]["idle_time"] = 600
    config["sync"] = {"interval": 0.2}
    site.start(config, settings={"JobCompType": "jobcomp/filetxt", "JobCompLoc": log})

    def records():
        return [json.loads(line) for line in site.burst("export").stdout.splitlines()]

    failed = site.sbatch("sleep 1; exit 3", "-n2", "-Abio", "--job-name==1+1\nr\udcffs")
    requeued = site.sbatch('[ "$SLURM_RESTART_COUNT" ] && sleep 1 || sleep 600', "-Abio", "-Jagain")
    site.wait_until(lambda: "Cost:" in site.burst("why", str(requeued)).stdout, pause=1)
    site.scontrol("requeue", str(requeued))
    site.wait_for_job(requeued, "PENDING")
    # slurmd refuses a launch from the second in which it revoked the last.
    site.scontrol("update", f"JobId={requeued}", "StartTime=now+2")
    site.wait_for_job(requeued)
    site.scontrol("update", "NodeName=q-r-1", "State=POWER_DOWN")
    site.wait_for_zero()
    site.wait_until(lambda: site.status()["instances"] == 0 and len(records()) == 3, pause=1)

    odd, first, second = sorted(records(), key=lambda record: (record["job_id"], record["restarts"]))
    assert (odd["job_id"], odd["state"], odd["exit_code"]) == (failed, "FAILED", "3:0")
    assert re.fullmatch(r"=1\+1\sr\ufffds", odd["name"]) and "cpu=2" in odd["tres"]
    assert (first["job_id"], first["state"], second["restarts"]) == (requeued, "REQUEUED", 1)
    text = log.read_text(errors="replace").rpartition(f"JobId={requeued} ")[2]
    logged = dict(word.partition("=")[::2] for word in text.split())
    names = {"name": "Name", "state": "JobState", "exit_code": "ExitCode", "partition": "Partition"}
    names |= {"account": "Account", "nodes": "NodeList"}
    assert {ours: second[ours] for ours in names} == {ours: logged[its] for ours, its in names.items()}
    for ours, its in (("submitted_at", "SubmitTime"), ("started_at", "StartTime"), ("ended_at", "EndTime")):
        assert epoch(second[ours]) == epoch(logged[its])
    assert {each["id"] for run in (odd, first, second) for each in run["instances"]} == set(site.ec2.machines)

    total = json.loads(site.burst("cost", "--json", "--since=1d").stdout)["total"]["total"]
    assert odd["cost"] + first["cost"] + second["cost"] == approx(total, abs=1e-4)
    charges = csv.DictReader(io.StringIO(site.burst("export", "--format=focus", "--since=1d").stdout))
    assert sum(float(charge["BilledCost"]) for charge in charges) == approx(total, abs=1e-5)
