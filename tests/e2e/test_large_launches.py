"""Hundreds of nodes at once. Their machines boot nothing."""

import re

import pytest

from tests.e2e.steps import CLOUDS, boot_nothing, bound_to, break_hook, queues, resource, status

# Slurm would otherwise start 100 tasks, and the rest on its next periodic run.
WHOLE_ARRAYS = {"SchedulerParameters": "default_queue_depth=1000"}


def bound_ids(site):
    return set(re.findall(r"NodeHostName=(\S+)", site.scontrol("show", "nodes"))) & set(site.ec2.machines)


@pytest.mark.long
def test_an_array_of_500_takes_a_handful_of_calls_and_every_node_is_launched(site):
    site.start(queues(q=resource(site.ec2.source(), max_nodes=500)))
    boot_nothing(site.ec2)
    site.sbatch("true", "--array=1-500")
    site.wait_until(lambda: len(bound_ids(site)) == 500, pause=1)
    assert len(site.ec2.machines) == 500
    assert site.ec2.count("launch") <= 10


@pytest.mark.long
def test_among_5000_nodes_those_whose_resume_did_nothing_are_launched(site):
    site.start(queues(q=resource(site.ec2.source(), max_nodes=5000)) | {"gate": False}, settings=WHOLE_ARRAYS)
    boot_nothing(site.ec2)
    break_hook(site, "resume")
    site.sbatch("true", "--array=1-200")
    site.wait_until(lambda: len(site.ec2.machines) >= 200)
    site.wait_until(lambda: len(bound_ids(site)) == 200, pause=1)
    assert len(site.ec2.machines) == 200


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.long
def test_instances_listed_late_and_without_an_address_are_waited_for(site, cloud):
    standin = site.cloud(cloud)
    standin.listing_lag, standin.address_lag, standin.gets_lag = 4, 7, True
    site.start(queues(sync={"boot_failures": 1}, q=resource(standin.source(), max_nodes=50)))
    boot_nothing(standin)
    job = site.sbatch("true", "--nodes=50")
    site.wait_until(lambda: bound_to(site, "q-r-50"), pause=0.5)
    addresses = set(re.findall(r"NodeAddr=(\S+)", site.scontrol("show", "nodes")))
    assert addresses == {machine.address for machine in standin.machines.values()}
    assert (site.job(job, "RestartCnt"), standin.count("terminate")) == ("0", 0)
    assert status(site)["recent_errors"] == []
