"""Faults that a review found in checkpoints."""

# ruff: noqa: F811

import time

import pytest

from tests.node.test_checkpoints import OWN, TRAPS, WORK, cluster, jobs, new_spot_node, on  # noqa: F401

pytestmark = pytest.mark.long


def test_a_job_that_depends_on_an_array_never_sees_a_task_fail(jobs, new_node, new_spot_node):
    batch_host, guest = new_node("local"), new_spot_node()
    array = jobs.submit("task", on(batch_host, guest), "#SBATCH --array=1", OWN, TRAPS, WORK)
    for kind in ("afterok", "afterany"):
        option = f"#SBATCH --dependency={kind}:{array} --kill-on-invalid-dep=yes"
        jobs.submit(kind, option, on(batch_host), "note ran")
    jobs.notice(guest, up=["task1"])
    assert jobs.notes("task1") == ["up", "TERM"]
    assert [jobs.state(name) for name in jobs.ids] == ["PENDING 1", "PENDING 0", "PENDING 0"]


def test_a_task_that_requeues_itself_as_the_manual_says_requeues_no_other(jobs, new_node, new_spot_node):
    guest, other = new_spot_node(), new_node("local")
    trap = "trap 'scontrol requeue $SLURM_JOB_ID' USR1"
    lines = [
        "#SBATCH --array=1-3 --hold",
        OWN,
        trap,
        "[ $SLURM_ARRAY_TASK_ID = 1 ] && note done && exit",
        WORK,
    ]
    array = jobs.submit("task", on(guest), *lines)
    for task in (1, 2):
        jobs.cluster.run("scontrol", "update", f"JobId={array}_{task}", f"ReqNodeList={other.name}")
    jobs.cluster.run("scontrol", "release", array)
    guest.until(lambda: "COMPLETED 0" in jobs.state("task"))
    jobs.notice(guest, up=["task2", "task3"])
    time.sleep(5)
    assert sorted(jobs.state("task").splitlines()) == ["COMPLETED 0", "PENDING 1", "RUNNING 0"]
