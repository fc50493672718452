"""The daemon dies, or loses its files."""

import os
import random
import re
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import datetime

import pytest

from tests.e2e.steps import (
    CLOUDS,
    NEVER_IDLE,
    boot_nothing,
    bound_to,
    delete_journal,
    finish,
    finish_undisturbed,
    outlast_grace,
    power_down,
    power_up,
    problems,
    queues,
    resource,
    runs,
    status,
    submit_long_job,
    wait_for_run,
    warm_up,
)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_after_kill_9_a_launch_in_flight_is_adopted_and_not_repeated(site, cloud):
    standin = site.cloud(cloud)
    standin.launch_latency = 2
    site.start(queues(q=resource(standin.source())))
    job = site.sbatch("true", "--nodes=3")
    site.wait_until(lambda: standin.count("launch"), pause=0.05)
    site.kill_daemon()
    site.start_daemon()
    site.wait_for_job(job)
    site.wait_for_zero()
    assert (len(standin.machines), site.job(job, "RestartCnt")) == (3, "0")


@pytest.mark.slow
def test_after_kill_9_at_each_step_of_a_nodes_life_it_has_had_one_instance_and_none_is_left(site):
    ec2 = site.ec2
    ec2.lost_replies, ec2.address_lag, ec2.ending_time = 1, 1, 1
    site.start(queues(q=resource(ec2.source())))
    job = submit_long_job(site, "--nodes=2")

    def kill_when(condition):
        site.wait_until(condition, pause=0.05)
        site.kill_daemon()
        site.start_daemon()

    kill_when(lambda: ec2.machines)
    kill_when(lambda: "address set" in site.daemon_log() or bound_to(site, "q-r-1"))
    kill_when(lambda: runs(site, job))
    finish_undisturbed(site, job)
    kill_when(lambda: ec2.count("terminate"))
    site.wait_for_zero()
    names = [re.findall(r"is node (\S+)", machine.console) for machine in ec2.machines.values()]
    assert sorted(names) == [["q-r-1"], ["q-r-2"]]


@pytest.mark.parametrize("damage", ["deleted", "corrupt"])
@pytest.mark.slow
def test_a_damaged_journal_is_rebuilt_from_slurm_and_the_cloud(site, damage):
    site.start(queues(q=resource(site.ec2.source())))
    running = submit_long_job(site)
    wait_for_run(site, running)
    boot = site.ec2.on_boot
    boot_nothing(site.ec2)
    starting = submit_long_job(site)
    booting = site.wait_until(lambda: bound_to(site, "q-r-2"))
    site.kill_daemon()
    delete_journal(site)
    if damage == "corrupt":
        (site.state_dir / "journal.db").write_bytes(random.Random(0).randbytes(8192))
    listings = site.ec2.count("list")
    site.start_daemon()
    site.wait_until(lambda: site.ec2.count("list") > listings)
    outlast_grace(site)
    assert status(site)["instances"] == 2
    boot(booting)
    finish_undisturbed(site, running, starting)
    site.wait_for_zero()
    assert len(site.ec2.machines) == 2
    assert problems(site) == ""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
@pytest.mark.long
def test_a_full_disk_is_reported_and_loses_no_instance(site, request):
    site.start(queues(q=resource(site.ec2.source())), daemon=False)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs", site.state_dir], check=True)
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", site.state_dir], check=True))
    site.start_daemon()
    site.wait_for_pass()
    before = submit_long_job(site)
    wait_for_run(site, before)
    filler = site.state_dir / "filler"

    def fill():
        with suppress(OSError), filler.open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
        shown = site.burst("status", check=False)
        return shown.returncode and "is full" in shown.stdout

    site.wait_until(fill)
    during = submit_long_job(site)
    wait_for_run(site, during)
    assert "cannot write the journal" in site.daemon_log()
    finish_undisturbed(site, before, during)
    site.wait_for_zero()
    assert len(site.ec2.machines) == 2
    filler.unlink()
    site.wait_until(lambda: status(site)["health"] == "healthy" and not status(site)["instances"])


def test_history_is_bounded(site):
    def rows():
        with closing(sqlite3.connect(site.state_dir / "journal.db")) as db:
            launches = "SELECT count(*) FROM events WHERE kind = 'launch'"
            return db.execute(f"SELECT ({launches}), (SELECT count(*) FROM instances)").fetchone()

    site.start(queues(sync={"history": 1}, q=resource(site.ec2.source())))
    boot_nothing(site.ec2)
    power_up(site, "q-r-1")
    assert all(rows())
    power_down(site, "q-r-1")
    site.wait_for_zero()
    outlast_grace(site)
    # The first pass prunes, and spares the wait for the next time.
    site.stop_daemon()
    site.start_daemon()
    site.wait_until(lambda: rows()[0] == 0)  # instances go by whole days


@pytest.mark.slow
def test_the_backups_daemon_stands_by_and_takes_over_running_and_booting_nodes(site):
    ec2 = site.ec2
    # After a takeover, 22.05 may start jobs only by backfill.
    settings = {"MessageTimeout": 4, "SchedulerParameters": "bf_interval=1"}
    site.start(queues(NEVER_IDLE, q=resource(ec2.source())), backup=True, settings=settings)
    warm_up(site, 1)
    running = submit_long_job(site)
    wait_for_run(site, running)
    boot = ec2.on_boot
    boot_nothing(ec2)
    starting = submit_long_job(site)
    booting = site.wait_until(lambda: bound_to(site, "q-r-2"))
    assert "the other controller is in charge" in site.daemon_log(1)
    assert "asked aws" not in site.daemon_log(1)
    assert "was in charge last" in site.burst("cost", on=1).stderr

    # The primary's daemon lives on, and must now keep still.
    site.stop_slurmctld(0)
    site.wait_until(lambda: "rebuilding from Slurm" in site.daemon_log(1))
    ec2.on_boot = boot
    boot(booting)
    wait_for_run(site, starting)
    later = submit_long_job(site)
    wait_for_run(site, later)
    finish_undisturbed(site, running, later)
    finish(site, starting)
    # Before 23.11 the backup does not get a booting job's node addresses, so that job is placed again.
    requeues = "1" if site.slurm.version < (23, 11) else "0"
    assert (len(runs(site, starting)), site.job(starting, "RestartCnt")) == (1, requeues)
    if requeues == "1":
        # Slurm's kill of the first allocation can be 11 s late. A requeue resets SubmitTime.
        requeued, started = (
            datetime.fromisoformat(site.job(starting, f)) for f in ("SubmitTime", "StartTime")
        )
        assert (started - requeued).total_seconds() >= 11
    power_down(site, "q-r-[1-3]")
    site.wait_for_zero()
    assert len(ec2.machines) == 3
    assert status(site)["daemon"]["role"] == "standby"
    assert "to terminate" not in site.daemon_log(0)
