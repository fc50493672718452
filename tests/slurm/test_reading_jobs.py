"""Reads of some of the jobs, on a real slurmctld with a queue of the site's own."""

import pytest

from slurm_burst.slurm import parse
from tests.harness import busy_site
from tests.slurm.cluster import Cluster, connect_to, wait_until


@pytest.fixture(scope="module")
def busy():
    with Cluster(10) as cluster:
        cluster.configure(busy_site.settings(2))
        cluster.start()
        busy_site.fill_queue(cluster, 30)
        cluster.controller = connect_to("scontrol", cluster.conf)
        yield cluster


def test_only_jobs_that_may_run_in_the_partitions_are_read(busy):
    ours, either, theirs = (busy.sbatch("--hold", "-p", name) for name in ("cloud", "own,cloud", "own"))
    jobs = busy.controller.jobs({"cloud"})
    assert {ours, either} <= jobs.keys() and theirs not in jobs
    assert not any(job.partitions == ("own",) and not job.het_id for job in jobs.values())


@pytest.mark.parametrize("forgotten", [1, 100])
def test_a_job_that_is_asked_for_comes_from_any_partition(busy, forgotten):
    theirs = busy.sbatch("--hold", "-p", "own")
    jobs = busy.controller.jobs({"secret"}, also={theirs, *range(900_000, 900_000 + forgotten)})
    assert list(jobs) == [theirs]


def test_a_heterogeneous_job_comes_with_its_parts_in_other_partitions(busy):
    options = ["--parsable", "--hold", "--output=/dev/null", "--wrap=true", "-p", "own", ":", "-p", "cloud"]
    first = int(busy.run("sbatch", *options).stdout)
    assert {first, first + 1} <= busy.controller.jobs({"cloud"}).keys()
    assert busy.controller.job_with_relatives(first + 1).keys() == {first, first + 1}


def test_a_task_comes_with_the_rest_of_its_array(busy):
    array = busy.sbatch("--array=1-9", "--begin=now+1day")
    busy.run("scontrol", "hold", f"{array}_[1-2]")
    for jobs in (busy.controller.job_with_relatives(array + 1), busy.controller.jobs({"cloud"})):
        assert sorted(job.array_task for job in jobs.values() if job.array_id == array) == ["1", "2", "3-9"]


@pytest.mark.parametrize("held", [[], [1], [99]], ids=["none held", "first held", "last held"])
def test_a_change_reaches_the_last_task_of_a_range_with_a_step(busy, held):
    array = busy.sbatch("--array=1-99:2", "--begin=now+1day")
    for task in held:
        busy.run("scontrol", "hold", f"{array}_{task}")
    busy.controller.exclude_nodes([busy.controller.job_with_relatives(array)[array]], "c2")
    for task in (1, 3, 97, 99):
        shown = busy.run("scontrol", "show", "job", f"{array}_{task}").stdout
        assert ("ExcNodeList=c2" in shown) == (task not in held), task


# The shorter arrays lose no task. The one a step past their end does not exist, or has its own record.
@pytest.mark.parametrize(("last", "held"), [(99, 1), (11, 1), (11, 11)])
def test_an_array_with_a_step_keeps_its_other_tasks_when_one_is_held(busy, last, held):
    array = busy.sbatch(f"--array=1-{last}:2", "--begin=now+1day")
    busy.run("scontrol", "hold", f"{array}_{held}")
    others = [str(task) for task in range(1, last + 1, 2) if task != held]
    assert busy.controller.jobs({"cloud"})[array].array_task == ",".join(others)


def test_a_job_that_slurm_does_not_know_is_no_error(busy):
    assert busy.controller.job_with_relatives(900_000) == {}


def test_a_booting_node_counts_the_cpus_of_its_jobs(busy):
    job = busy.sbatch("-w", "c1", "-n2")
    wait_until(lambda: busy.controller.job_with_relatives(job)[job].state == "CONFIGURING")
    assert busy.controller.nodes()["c1"].allocated_cpus == busy.controller.jobs()[job].cpus == 2


def test_the_boot_time_shows_a_reconfigure(busy):
    def booted_at():
        return connect_to("scontrol", busy.conf).settings()["BOOT_TIME"]

    if busy.version < (23, 11):
        pytest.skip("a reconfigure does not start slurmctld anew")
    before = booted_at()
    wait_until(lambda: busy.run("scontrol", "reconfigure") and booted_at() != before)


def test_rows_may_be_cut_anywhere():
    output = "1|xgröße|x\n2|x|x\n".encode()
    rows = parse.rows((bytes([byte]) for byte in output), "|x", 2)
    assert list(rows) == [["1", "größe"], ["\n2", ""]]
