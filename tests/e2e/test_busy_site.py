"""The daemon beside a long queue of the site's own jobs. bench/busy.py times it."""

import shutil

import pytest

from slurm_burst.demo.private_slurm import PATH
from tests.harness import busy_site
from tests.harness.site import one_queue

# A read without -j is one of the whole queue. It hangs while the file `stall` exists.
SQUEUE = """#!/bin/sh
echo " $* " >>{here}/calls
case " $* " in *" -j "*) ;; *) while [ -e {here}/stall ]; do sleep 0.1; done ;; esac
exec {squeue} "$@"
"""


@pytest.mark.slow
def test_a_job_bursts_and_its_instance_ends_while_a_read_of_50000_held_tasks_hangs(site, tmp_path):
    for name in ("scontrol", "strigger", "scancel"):
        (tmp_path / name).symlink_to(shutil.which(name, path=PATH))
    (tmp_path / "squeue").write_text(SQUEUE.format(here=tmp_path, squeue=shutil.which("squeue", path=PATH)))
    (tmp_path / "squeue").chmod(0o755)
    config = one_queue(site.ec2.source()) | {"slurm": {"bin_dir": str(tmp_path)}}
    site.start(config, settings=busy_site.settings(2))
    site.wait_for_job(site.sbatch("true"))
    site.wait_for_zero()
    busy_site.fill_queue(site.slurm, 50_000)

    (tmp_path / "stall").touch()
    job = site.sbatch("true", "-N2")
    site.wait_for_job(job)
    site.wait_for_zero()
    assert f"prolog_running_decr: Configuration for JobId={job} " in site.slurm.logs(1000, "slurmctld.log")

    (tmp_path / "stall").unlink()
    site.wait_until(lambda: str(job) in site.burst("cost", "--by", "job").stdout, pause=0.5)
    # The site's jobs were neither printed nor unfolded.
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [call for call in calls if " -j " not in call and " -p q " not in call] == []
    assert not any("--array" in call for call in calls)


@pytest.mark.long
def test_none_of_5000_jobs_keeps_a_shortage_as_its_reason_once_it_has_ended(site):
    def showing_it():
        return site.slurm.run("squeue", "-h", "-O", "admin_comment:0").stdout.count("no-capacity")

    site.ec2.set_stock(0)
    config = one_queue(site.ec2.source(), max_nodes=1) | {"sync": {"backoff": "10m"}}
    site.start(config, settings=busy_site.settings(2))
    array = site.sbatch("sleep 1000", "--array=1-5002", "--hold")
    # That gives each task a record of its own.
    site.scontrol("hold", f"{array}_[1-5000]")
    site.scontrol("release", str(array))
    site.wait_until(lambda: showing_it() >= 5000, pause=1)

    site.ec2.set_stock(1)
    site.burst("retry")
    site.wait_until(lambda: not showing_it(), pause=1)
