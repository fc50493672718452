"""Reading and changing the waiting jobs, on a real slurmctld that has no slurmdbd."""

import os
import time
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest

from slurm_burst.slurm.types import Job, SlurmError, SlurmUnreachable
from slurm_burst.slurm.waiting import WaitingJobsClient
from slurm_burst.slurm.waiting_types import Access, Limit, Submitter, WaitingJobs
from tests.slurm.cluster import HOSTILE, as_read, wait_until
from tests.slurm.waiting_site import WaitingSite

QUEUES = {
    "accounts": "AllowAccounts=physics",
    "denying": "DenyAccounts=art",
    "groups": "AllowGroups=daemon",
    "root": "RootOnly=YES",
    "reserved": "ReqResv=YES",
    "stopped": "State=DOWN",
    "narrow": "MaxTime=1-02:00:00 MinNodes=2 MaxNodes=3 OverSubscribe=EXCLUSIVE Hidden=YES",
}


@pytest.fixture(scope="module")
def running_site():
    queues = (f"{name} Nodes=c[1-8] {settings}" for name, settings in QUEUES.items())
    with WaitingSite("urgent Nodes=o[1-8] State=DOWN PriorityTier=5", *queues) as site:
        site.start()
        yield site


@pytest.fixture
def site(running_site):
    yield running_site
    running_site.cancel_all()


def task_of(waiting, task):
    return replace(waiting.job, array_task=str(task))


def by_task(jobs):
    pairs = [(task, each) for each in jobs for span in each.tasks for task in span]
    assert len(pairs) == len(dict(pairs))
    return dict(pairs)


def test_an_empty_queue_costs_one_command(site, monkeypatch):
    site.sbatch("--partition=stopped")
    site.scontrol.settings()
    commands = []
    monkeypatch.setattr(site.scontrol.commands, "before_command", lambda: commands.append(1))
    assert site.read() == WaitingJobs()
    assert len(commands) == 1


def test_jobs_come_in_slurms_order_whatever_their_reason(site):
    held, first, second, high = site.sbatch("--hold"), site.sbatch(), site.sbatch(), site.sbatch()
    urgent, later = site.sbatch("--partition=stopped,urgent"), site.sbatch("--begin=now+1hour")
    dependent = site.sbatch(f"--dependency=afterok:{first}")
    site.sbatch("--partition=stopped")
    for id, priority in {first: 50, second: 50, high: 60, urgent: 2, later: 40, dependent: 30}.items():
        site.update(f"JobId={id}", f"Priority={priority}")
    jobs = site.read(partitions=["own", "urgent", "unknown"]).jobs
    assert [each.job.id for each in jobs] == [urgent, high, first, second, later, dependent, held]
    assert [each.priority for each in jobs] == [2, 60, 50, 50, 40, 30, 0]
    assert set(jobs[0].job.partitions) == {"stopped", "urgent"}
    assert [each.waiting_since for each in jobs[4:]] == [0, 0, 0]
    assert all(each.job.submitted_at <= each.waiting_since <= time.time() for each in jobs[:4])


def test_users_text_forges_no_field(site):
    ids = {
        site.sbatch(f"--comment={text}", f"--job-name={text}", "--exclude=o[1-2]"): text for text in HOSTILE
    }
    found = {
        each.job.id: (each.user_comment, each.excluded_nodes, each.job.comment) for each in site.read().jobs
    }
    assert found == {id: (as_read(text), "o[1-2]", "") for id, text in ids.items()}


def test_only_gives_one_job_or_task(site):
    plain, array, elsewhere = site.sbatch(), site.sbatch("--array=1-9"), site.sbatch("--partition=stopped")
    assert site.waiting(plain).job.id == plain
    assert site.waiting(array).tasks == (range(1, 10),)
    assert site.waiting(f"{array}_3").tasks == (range(3, 4),)
    for only in (elsewhere, 999_999, f"{array}_77", f"{plain},{array}", "--help", "0"):
        assert not site.read(only).jobs, only


def test_each_task_is_read_once_and_changed_alone(site):
    tasks = [*range(0, 300, 3), 301, 302]
    array = site.sbatch(f"--array={','.join(map(str, tasks))}")
    whole = site.waiting(array)
    assert whole.job.holds_many_tasks
    site.client.set_partitions(task_of(whole, 3), ["own", "stopped"], "c[2-8]", "moved")
    site.client.set_partitions(task_of(whole, 6), ["own"], "o1", "")
    site.run("scontrol", "hold", f"{array}_9")
    found = by_task(site.read().jobs)
    shown = {
        task: (set(each.job.partitions), each.excluded_nodes, each.job.comment, each.job.held)
        for task, each in found.items()
    }
    assert shown == dict.fromkeys(tasks, ({"own"}, "", "", False)) | {
        3: ({"own", "stopped"}, "c[2-8]", "moved", False),
        6: ({"own"}, "o1", "", False),
        9: ({"own"}, "", "", True),
    }
    assert (found[3].tasks, found[3].job.array_task) == ((range(3, 4),), "3")


@pytest.mark.parametrize("last", [9, 11, 13, 99])
def test_every_task_of_a_range_with_a_step_is_read_once(site, last):
    array = site.sbatch(f"--array=1-{last}:2")
    tasks = list(range(1, last + 1, 2))
    assert list(by_task(site.read().jobs)) == tasks
    site.run("scontrol", "hold", f"{array}_{last}")
    assert sorted(by_task(site.read().jobs)) == tasks


def test_the_last_task_of_an_array_is_changed_alone(site):
    array = site.sbatch("--array=1-2")
    site.client.set_partitions(task_of(site.waiting(array), 1), ["own"], "", "first")
    last = by_task(site.read().jobs)[2].job
    assert last.id == array
    site.client.set_partitions(last, ["own", "stopped"], "c1", "last")
    found = by_task(site.read().jobs)
    assert [(found[task].job.comment, found[task].excluded_nodes) for task in (1, 2)] == [
        ("first", ""),
        ("last", "c1"),
    ]


def test_an_update_is_undone_by_empty_values_and_keeps_the_jobs_place(site):
    id = site.sbatch()
    before = site.waiting(id)
    # Several rounds, since 26.05 refuses an update at random.
    for _ in range(5):
        site.client.set_partitions(before.job, ["own", "stopped"], "c[1-3,5]", 'a+=b "c" d')
        assert (site.shown(id, "ExcNodeList"), site.waiting(id).job.comment) == ("c[1-3,5]", 'a+=b "c" d')
        site.client.set_partitions(before.job, ["own"], "", "")
    after = site.waiting(id)
    assert (after.job.partitions, after.excluded_nodes, after.job.comment) == (("own",), "", "")
    assert (after.priority, after.waiting_since) == (before.priority, before.waiting_since)


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (SlurmError("scontrol update: Resource temporarily unavailable for job 1"), 3),
        (SlurmError("scontrol update: 1_2: Interrupted system call"), 3),
        (SlurmError("scontrol update: Job is no longer pending execution for job 1"), 1),
        (SlurmUnreachable("scontrol update: Unable to contact slurm controller: Connection refused"), 1),
    ],
)
def test_only_a_stale_error_is_retried(error, tries):
    commands = Mock(**{"run.side_effect": [error, error, ""]})
    with pytest.raises(SlurmError) if tries == 1 else nullcontext():
        WaitingJobsClient(commands, dict).set_partitions(Job(1, "PENDING"), ["own"], "", "")
    assert commands.run.call_count == tries


def test_a_refused_exclusion_adds_no_partition(site):
    id = site.sbatch()
    with pytest.raises(SlurmError, match="Invalid node name"):
        site.client.set_partitions(site.waiting(id).job, ["own", "cloud"], "c1,nowhere", "moved")
    assert site.waiting(id).job.partitions == ("own",)


def test_free_task_slots_and_licenses_count_what_runs_elsewhere(site):
    unlimited, array = site.sbatch("--array=1-9"), site.sbatch("--array=1-9%3", "--licenses=matlab:2")
    assert site.read(unlimited).free_licenses == {}
    assert site.read().free_task_slots == {array: 3}
    whole = site.waiting(array)
    # This one would make squeue drop the limit from its line.
    site.client.set_partitions(task_of(whole, 2), ["own"], "", "split")
    site.client.set_partitions(task_of(whole, 1), ["cloud"], "", "")
    wait_until(lambda: site.shown(f"{array}_1", "JobState") == "CONFIGURING")
    for found in (site.read(), site.read(f"{array}_5")):
        assert (found.free_task_slots, found.free_licenses) == ({array: 2}, {"ansys": 3, "matlab": 3})


@pytest.mark.skipif(os.geteuid() != 0, reason="submits as other users")
def test_a_queues_own_rules_are_applied_to_each_submitter(site):
    site.sbatch_as("daemon", "--account=physics")
    site.sbatch_as("bin", "--account=art")
    site.sbatch("--account=physics")
    access = site.read(queues=[*QUEUES, "unknown"]).access

    def bars(user, account):
        found = {
            queue: access[Submitter(user, account, ""), queue].barred_by for queue in [*QUEUES, "unknown"]
        }
        return {queue: bar for queue, bar in found.items() if bar}

    always = {"reserved": "ReqResv", "stopped": "State", "unknown": "PartitionName"}
    assert bars("root", "physics") == always
    assert bars("daemon", "physics") == always | {"root": "RootOnly"}
    lists = {"accounts": "AllowAccounts", "denying": "DenyAccounts", "groups": "AllowGroups"}
    assert bars("bin", "art") == always | lists | {"root": "RootOnly"}
    assert access[Submitter("bin", "art", ""), "narrow"] == Access(
        accounts=("art",),
        longest_time=26 * 3600,
        fewest_nodes=2,
        exclusive=True,
        limits=(Limit("MaxNodes of partition narrow", {"node": 3}, is_per_job=True),),
    )


@pytest.mark.long
@pytest.mark.parametrize("program", ["srun", "salloc"])
def test_a_waiting_interactive_job_runs_on_the_partition_that_it_is_given(program):
    with WaitingSite(on_premises=1, DefMemPerCPU=1) as site:
        site.start()
        command = site.spawn("command.log", [program, "printenv", "SLURM_JOB_NODELIST"])
        (waiting,) = wait_until(lambda: site.read().jobs)
        site.client.set_partitions(waiting.job, ["own", "local"], "c1", "moved")
        assert command.wait(30) == 0
        assert "local1" in (site.directory / "log/command.log").read_text().splitlines()


@pytest.mark.long
def test_a_job_that_has_our_queue_keeps_its_priority_in_the_sites_partition():
    partitions = ("home Nodes=o[1-8] State=DOWN PriorityJobFactor=5", "stopped Nodes=c[1-8] State=DOWN")
    with WaitingSite(*partitions, PriorityType="priority/multifactor", PriorityWeightPartition=1000) as site:
        site.start()
        first, second = site.sbatch("--partition=home"), site.sbatch("--partition=home")
        site.client.set_partitions(site.waiting(first, partitions=["home"]).job, ["home", "stopped"], "", "")
        jobs = site.read(partitions=["home"]).jobs
        assert [(each.job.id, each.priority) for each in jobs] == [(first, 1000), (second, 1000)]
