"""A month of three accounts gives the balances and the bill that sacct and the cloud's own record give.

Slurm, slurmdbd, MariaDB, the daemon, the commands and the jobs are real, and the cloud is the EC2 stand-in.
The time is compressed: all share one wall clock, which the test sets forward through each boot, run and idle
time, and from one day to another. So a job of ten hours has ten hours in sacct, but the daemon makes no
passes in the hours that are skipped.
"""

import json
import os
import time

import pytest
from pytest import approx

from slurm_burst.hooks import spool
from slurm_burst.reports.balance import read_balances
from slurm_burst.reports.why_client import history_of
from slurm_burst.status import read_status
from tests.e2e.month_bill import bill, runs_in_sacct, total_by
from tests.harness.accounting import needs_accounting
from tests.harness.site import one_queue
from tests.harness.wall_clock import needs_faketime, utc, wall_clock

MINUTE, HOUR = 60, 3600
PRICE, BOOT, IDLE = 2.0, 3 * MINUTE, 10 * MINUTE
NODE = {"cpu": 4, "mem": 8000, "gres/gpu": 2}
MARCH, APRIL, MAY = (utc(f"2031-{month}-01") for month in ("03", "04", "05"))
GRANTS = {
    "physics": {"total": 200, "from": "2031-03-01", "until": "2031-12-31"},
    "optics": {"per_month": 60},
    "biology": {"per_month": 50},
}
# Slurm's times are whole seconds, and a launch call takes a moment. This is 18 s of one node.
SLACK = 0.01
SETTINGS = {
    "SelectTypeParameters": "CR_CPU_Memory",
    "AccountingStorageTRES": "gres/gpu",
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0",
    # At each step of the clock, every node would seem to have been silent for hours.
    "SlurmdTimeout": 0,
}


@pytest.fixture
def clock(monkeypatch):
    with wall_clock("2031-03-01T08:00", monkeypatch) as clock:
        yield clock


class Month:
    """The steps of the script."""

    def __init__(self, site, clock):
        self.site, self.clock = site, clock
        self.nodes = {}  # by instance id, as its own boot script found
        self.ended = 0

    def submit(self, user, account, options):
        script = f"until [ -e {self.site.directory}/end-$SLURM_JOB_ID ]; do sleep 0.1; done"
        common = ["--parsable", "-pq", "-o/dev/null", f"--account={account}", f"--wrap={script}"]
        done = self.site.run_as(user, "sbatch", *common, *options.split())
        assert done.returncode == 0, done.stderr
        return int(done.stdout)

    def boot(self, nodes, *jobs):
        site, machines = self.site, self.site.machines()
        site.wait_until(lambda: all(site.node(name, "NodeHostName").startswith("i-") for name in nodes))
        for job in jobs:
            site.wait_for_job(job, "CONFIGURING")
        self.skip(BOOT)
        machines.hanging = False
        for machine in site.live():
            machines.reboot(machine)
        machines.hanging = True
        for job in jobs:
            site.wait_for_job(job, "RUNNING")
        site.wait_until(lambda: all("is node" in machine.console for machine in site.live()))
        self.nodes |= {site.machine_of(name).id: name for name in nodes}

    def skip(self, seconds):
        """The daemon gets a pass before and after, where it would have had many."""
        self.one_pass()
        self.clock.advance(seconds)
        self.one_pass()

    def one_pass(self):
        now = time.time()
        spool.wake(str(self.site.state_dir))
        self.site.wait_for_pass(after=now)

    def end(self, job):
        (self.site.directory / f"end-{job}").touch()
        self.site.wait_for_job(job)
        self.ended += 1
        # Slurm forgets the job at the next step of the clock, so the daemon must have seen its end.
        self.site.wait_until(lambda: history_of(self.site.state_dir, str(job)).state == "COMPLETED")

    def idle_until_off(self):
        self.skip(IDLE)
        self.site.wait_until(
            lambda: not self.site.live() and not read_status(self.site.state_dir)["instances"]
        )

    def go_to(self, moment):
        self.skip(utc(moment) - time.time())
        self.site.wait_for_zero()

    def bill(self, since, until):
        site = self.site
        runs = site.wait_until(lambda: len(found := runs_in_sacct(site, NODE)) == self.ended and found)
        instances = [(self.nodes[m.id], m.created_at, m.ended_at) for m in site.ec2.machines.values()]
        return bill(runs, instances, PRICE, since, until)

    def balances(self, user=None):
        """What the command shows to that user. An admin's are read without the cost of a process."""
        site = self.site
        shown = (
            json.loads(site.burst_as(user, "balance", "--json").stdout)
            if user
            else read_balances(site.state_dir)
        )
        return {row["account"]: row for row in shown["grants"]}

    def expect_spent(self, expected):
        """The balances follow the ledger after a few passes."""
        deadline = time.monotonic() + 20
        while True:
            spent = {account: row["spent"] for account, row in self.balances().items()}
            if spent == approx(expected, abs=SLACK) or time.monotonic() > deadline:
                break
            time.sleep(0.3)
        assert spent == approx(expected, abs=SLACK)

    def cost(self, user, group, *options):
        """March's report, as its totals by the group's values and as its total row."""
        period = ["--since=2031-03", "--until=2031-04"]
        shown = self.site.burst_as(user, "cost", "--json", f"--by={group}", *period, *options)
        assert shown.returncode == 0, shown.stderr
        report = json.loads(shown.stdout)
        return {row[group]: row["total"] for row in report["rows"]}, report["total"]


@pytest.mark.slow
@needs_accounting
@needs_faketime
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as other users")
def test_a_month_of_three_accounts_gives_the_balances_and_the_bill_that_sacct_gives(clock, site):
    config = one_queue(site.ec2.source(price_per_hour=PRICE), max_nodes=2, cpus=4, memory=8000, gpus=2)
    config["queues"]["q"]["idle_time"] = IDLE
    config |= {"accounts": GRANTS, "sync": {"interval": 0.3}}
    site.start(config, daemon=False, accounting=True, clock=clock, settings=SETTINGS)
    site.accounting.add_accounts(
        {"physics": "root", "optics": "physics", "biology": "root"},
        users={"bin": ["physics"], "daemon": ["optics"], "sys": ["biology"]},
    )
    site.machines().hanging = True  # until `boot` has let the boot's minutes pass
    site.start_daemon()
    month = Month(site, clock)

    # Physics has both nodes for ten hours of its twelve.
    month.go_to("2031-03-03T09:00")
    wide = month.submit("bin", "physics", "-N2 --exclusive --mem=8000 --time=12:00:00")
    month.boot(["q-r-1", "q-r-2"], wide)
    month.skip(10 * HOUR)
    site.wait_until(lambda: month.balances()["physics"]["spent"] > 40)
    assert month.balances()["physics"]["committed"] == approx(2 * PRICE * (2 + IDLE / HOUR), abs=0.1)
    month.end(wide)
    month.idle_until_off()

    # Optics has most of a node's memory, and biology half of its GPUs. The daemon is dead for four hours.
    month.go_to("2031-03-10T09:00")
    lean = month.submit("daemon", "optics", "-wq-r-1 -n1 --mem=6000 --time=8:00:00")
    gpu = month.submit("sys", "biology", "-wq-r-1 -n1 --mem=1000 --gres=gpu:1 --time=10:00:00")
    month.boot(["q-r-1"], lean, gpu)
    month.skip(2 * HOUR)
    site.kill_daemon()
    clock.advance(4 * HOUR)
    site.start_daemon()
    month.end(lean)
    month.skip(3 * HOUR)
    month.end(gpu)
    month.idle_until_off()

    # Biology pays for a licence, and then asks for more than it has left.
    month.go_to("2031-03-18T09:00")
    site.burst("correct", "biology", "--charge=30", "--note=a licence")
    own = total_by(month.bill(MARCH, APRIL), "account")
    month.expect_spent(own | {"physics": own["physics"] + own["optics"], "biology": own["biology"] + 30})
    launches = site.ec2.count("launch")
    refused = month.submit("sys", "biology", "-n1 --mem=1000 --time=10:00:00")
    site.wait_until(lambda: "grant" in site.job(refused, "admin_comment"))
    site.wait_for_job(refused, "PENDING")
    assert "--time=" in site.job(refused, "admin_comment")
    site.scancel(refused)
    assert site.ec2.count("launch") == launches

    # A job of optics runs for eight hours, half of them in April.
    month.go_to("2031-03-31T20:00")
    late = month.submit("daemon", "optics", "-wq-r-2 -n2 --mem=1000 --time=9:00:00")
    month.boot(["q-r-2"], late)
    month.skip(8 * HOUR)
    month.end(late)
    month.idle_until_off()

    # Monthly grants have begun anew, and the total of physics goes on.
    march, april = month.bill(MARCH, APRIL), month.bill(APRIL, MAY)
    in_march, in_april = total_by(march, "account"), total_by(april, "account")
    assert in_march == approx({"physics": 40.9, "optics": 15.3, "biology": 11.2}, abs=0.1)  # by the script
    physics = in_march["physics"] + in_march["optics"] + in_april["optics"]
    month.expect_spent({"physics": physics, "optics": in_april["optics"], "biology": 0})
    assert [row["committed"] for row in month.balances().values()] == approx([0, 0, 0], abs=SLACK)
    assert month.balances("daemon").keys() == {"optics", "physics"}
    assert month.balances("sys").keys() == {"biology"}

    by_account, total = month.cost("root", "account", "--apportion")
    assert by_account == approx(in_march, abs=SLACK)
    parts = total_by(march, "part")
    assert {part: total[part] for part in parts} == approx(parts, abs=2 * SLACK)
    by_job, same_total = month.cost("root", "job")
    assert by_job.pop("(no job)") == approx(parts["boot"] + parts["idle"], abs=2 * SLACK)
    assert by_job == approx(total_by(march, "job", part="jobs"), abs=SLACK)
    assert same_total["total"] == approx(total["total"], abs=1e-5)
    assert month.cost("daemon", "job", "--apportion")[0] == approx(
        total_by(march, "job", user="daemon"), abs=SLACK
    )

    events = [json.loads(line) for line in site.burst("events", "--json", "-n100000").stdout.splitlines()]
    assert [(e["code"], e["fields"]["account"]) for e in events if e["kind"] == "grant"] == [
        ("spend-corrected", "biology"),
        ("grant-running-out", "biology"),
    ]
