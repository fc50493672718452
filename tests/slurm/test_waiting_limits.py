"""What associations and QOS allow a waiting job, on a real slurmctld with slurmdbd and MariaDB."""

import os

import pytest

from slurm_burst.slurm.waiting_types import Submitter
from tests.harness.accounting import Accounting, needs_accounting
from tests.slurm.cluster import wait_until
from tests.slurm.waiting_site import WaitingSite

pytestmark = [
    needs_accounting,
    pytest.mark.long,
    pytest.mark.skipif(os.geteuid() != 0, reason="submits as other users"),
]


@pytest.fixture(scope="module")
def site():
    with WaitingSite(*(f"{name} Nodes=c[1-8]" for name in ("capped", "allowing", "denying"))) as site:
        site.accounting = Accounting(site)
        site.configure({"AccountingStorageEnforce": "limits,qos", "AccountingStorageTRES": "gres/gpu"})
        site.start()
        parents = {"physics": "root", "optics": "physics", "art": "root", "music": "root", "law": "root"}
        site.accounting.add_accounts(parents, users={"bin": ["optics", "art"], "daemon": ["art", "music"]})
        yield site


def submit(site, user, *options):
    """slurmctld learns of a change to the accounts a moment after sacctmgr returns."""
    command = ["sbatch", "--parsable", "--output=/dev/null", f"--uid={user}", "--chdir=/", *options]
    return int(wait_until(lambda: site.run(*command, "--wrap=true", check=False).stdout))


def start(site, user, *options):
    id = submit(site, user, *options)
    wait_until(lambda: site.shown(id, "JobState") == "CONFIGURING")


def access(site, id, queue):
    (found,) = site.read(id, queues=[queue]).access.values()
    return found


def left(access):
    return {limit.name: (limit.left, limit.is_per_job) for limit in access.limits}


def test_limits_of_an_association_and_its_parents_count_what_runs(site):
    sacctmgr = site.accounting.sacctmgr
    sacctmgr("modify", "account", "physics", "set", "GrpTRES=cpu=10,mem=1G,gres/gpu=3")
    sacctmgr("modify", "account", "optics", "set", "MaxJobs=2", "MaxTRES=node=4", "MaxWall=90")
    start(site, "bin", "--account=optics", "--partition=cloud", "-c3", "--mem=24", "--gres=gpu:1")
    id = submit(site, "bin", "--account=optics")
    found = access(site, id, "cloud")
    assert (found.barred_by, found.accounts) == ("", ("optics", "physics", "root"))
    assert found.longest_time == 90 * 60
    assert left(found) == {
        "MaxJobs of user bin in account optics": ({"jobs": 1}, False),
        "MaxTRESPJ of user bin in account optics": ({"node": 4}, True),
        "GrpTRES of account physics": ({"cpu": 7, "mem": 1000, "gres/gpu": 2}, False),
    }


def test_limits_of_both_qos_apply_and_replace_those_of_the_association(site):
    sacctmgr = site.accounting.sacctmgr
    sacctmgr("add", "qos", "wide", "MaxJobsPU=5", "MaxTRESPA=cpu=9", "MaxWall=120")
    sacctmgr("add", "qos", "cap", "GrpJobs=4", "MaxTRESPU=cpu=6")
    sacctmgr("modify", "account", "art", "set", "QOS+=wide", "MaxJobs=1", "MaxWall=10")
    wait_until(
        lambda: not site.run("scontrol", "update", "PartitionName=capped", "QOS=cap", check=False).returncode
    )
    options = ("--account=art", "--qos=wide")
    start(site, "bin", *options, "--partition=capped", "-c2")
    id, newcomer = submit(site, "bin", *options), submit(site, "daemon", *options)
    assert site.waiting(id).job.qos == "wide"
    assert list(site.read(id).access) == [(Submitter("bin", "art", "wide"), "cloud")]
    found = access(site, id, "capped")
    assert found.longest_time == 120 * 60
    assert left(found) == {
        "GrpJobs of QOS cap": ({"jobs": 3}, False),
        "MaxTRESPU of QOS cap for user bin": ({"cpu": 4}, False),
        "MaxJobsPU of QOS wide for user bin": ({"jobs": 4}, False),
        "MaxTRESPA of QOS wide for account art": ({"cpu": 7}, False),
    }
    assert left(access(site, newcomer, "capped"))["MaxTRESPU of QOS cap for user daemon"] == (
        {"cpu": 6},
        False,
    )


def test_a_used_up_allowance_of_time_leaves_no_jobs(site):
    site.accounting.sacctmgr("modify", "account", "music", "set", "GrpTRESMins=cpu=0")
    id = submit(site, "daemon", "--account=music")
    wanted = {"GrpTRESMins of account music": ({"jobs": 0}, False)}
    wait_until(lambda: left(access(site, id, "cloud")) == wanted)


def test_lists_of_accounts_and_qos_bar_just_the_jobs_that_slurm_would_not_start(site):
    site.accounting.sacctmgr("add", "qos", "other")
    site.accounting.add_accounts({"sea": "root", "reef": "sea"}, users={"sys": ["reef"]})
    submit(site, "sys", "--account=reef")
    has_tree = site.version >= (23, 2)
    cases = [
        ("allowing", "AllowAccounts=sea", "" if has_tree else "AllowAccounts"),
        ("denying", "DenyAccounts=sea", "DenyAccounts" if has_tree else ""),
        ("allowing", "AllowAccounts=reef AllowQos=other", "AllowQos"),
        ("denying", "DenyAccounts=art DenyQos=normal", "DenyQos"),
    ]
    for queue, settings, bar in cases:
        site.update(f"PartitionName={queue}", *settings.split())
        id = submit(site, "sys", "--account=reef")
        assert access(site, id, queue).barred_by == bar
        site.client.set_partitions(site.waiting(id).job, ["own", queue], "", "")
        # Slurm has tried the job by the time that it starts a later one.
        start(site, "sys", "--account=reef", "--partition=cloud")
        assert site.shown(id, "JobState") == ("PENDING" if bar else "CONFIGURING"), settings
        site.run("scancel", str(id))


def test_an_association_for_one_partition_bars_the_queue_as_slurm_does(site):
    sacctmgr = site.accounting.sacctmgr
    sacctmgr("add", "user", "games", "account=law", "partition=own")
    id = submit(site, "games", "--account=law")
    assert access(site, id, "cloud").barred_by == "AccountingStorageEnforce"
    sacctmgr("add", "user", "games", "account=law", "partition=cloud")
    wait_until(lambda: access(site, id, "cloud").barred_by == "a partition-specific association")
    refusal = site.run("scontrol", "update", f"JobId={id}", "Partition=own,cloud", check=False)
    assert "Multiple partition job request not supported" in refusal.stderr
