"""What a waiting job would need on our nodes, on a real slurmctld."""

from dataclasses import replace

import pytest

from slurm_burst.slurm.waiting_types import Needs
from tests.slurm.cluster import wait_until
from tests.slurm.waiting_site import WaitingSite

PLAIN = Needs(most_nodes=1, memory_per_cpu=10)
NO_DEFAULT = {"memory_per_cpu": 0}


@pytest.fixture(scope="module")
def site():
    with WaitingSite(
        "large Nodes=o[1-8] State=DOWN DefMemPerNode=700",
        "apart Nodes=o[1-8] State=DOWN ExclusiveUser=YES",
        "closing Nodes=o[1-8] State=DOWN",
        "rich Nodes=c[1-8] DefMemPerCPU=50 DefCpuPerGPU=2 DefMemPerGPU=300",
    ) as site:
        site.start()
        yield site


def needs_by_options(site, options):
    ids = {site.sbatch(*each.split()): each for each in options}
    return {ids[each.job.id]: each.needs for each in site.read().jobs if each.job.id in ids}


def test_needs_are_read_for_each_way_of_asking(site):
    cases = {
        "": {},
        "-N2": {"nodes": 2, "most_nodes": 2, "cpus": 2},
        "-N2-4": {"nodes": 2, "most_nodes": 4, "cpus": 2},
        "-n4": {"most_nodes": 4, "cpus": 4},
        "-n4 -N1": {"cpus": 4},
        "-n20": {"most_nodes": 20, "cpus": 20},
        "-n20 -N1-3": {"most_nodes": 3, "cpus": 20},
        "-n6 -N2": {"nodes": 2, "most_nodes": 2, "cpus": 6},
        "-c3": {"cpus": 3, "cpus_per_node": 3, "cpus_per_task": 3},
        "-n6 -c3": {"most_nodes": 6, "cpus": 18, "cpus_per_node": 3, "cpus_per_task": 3},
        "-n12 --ntasks-per-node=3": {"nodes": 4, "most_nodes": 4, "cpus": 12, "cpus_per_node": 3},
        "-N2 --ntasks-per-node=3 -c2": {
            "nodes": 2,
            "most_nodes": 2,
            "cpus": 12,
            "cpus_per_node": 6,
            "cpus_per_task": 2,
        },
        "--mincpus=3": {"cpus": 3, "cpus_per_node": 3},
        "--mem=1500": dict(NO_DEFAULT, memory_per_node=1500),
        "--mem=1536 -n20": dict(NO_DEFAULT, memory_per_node=1536, most_nodes=20, cpus=20),
        "--mem=0": dict(NO_DEFAULT, all_memory=True),
        "--mem-per-cpu=1G": {"memory_per_cpu": 1024},
        "--mem-per-cpu=768 -c2": {"memory_per_cpu": 768, "cpus": 2, "cpus_per_node": 2, "cpus_per_task": 2},
        "--gres=gpu": {"gpus": 1, "gpus_per_node": 1},
        "--gres=gpu:a100": {"gpus": 1, "gpus_per_node": 1, "gpu_model": "a100"},
        "--gres=gpu:a100:2": {"gpus": 2, "gpus_per_node": 2, "gpu_model": "a100"},
        "--gres=none": {},
        "--gpus=6": {"most_nodes": 0, "gpus": 6, "gpus_per_node": 1},
        "--gpus=a100:3 -N1": {"gpus": 3, "gpus_per_node": 1, "gpu_model": "a100"},
        "--gpus-per-node=2 -N2": {"nodes": 2, "most_nodes": 2, "cpus": 2, "gpus": 4, "gpus_per_node": 2},
        "--gpus-per-task=a100:2 -n3": {
            "most_nodes": 3,
            "cpus": 3,
            "gpus": 6,
            "gpus_per_node": 2,
            "gpu_model": "a100",
        },
        "--gres=gpu:2 --cpus-per-gpu=3": {"cpus": 6, "cpus_per_node": 6, "gpus": 2, "gpus_per_node": 2},
        "--gres=gpu:2 --mem-per-gpu=1G": dict(NO_DEFAULT, memory_per_node=2048, gpus=2, gpus_per_node=2),
        "--gpus-per-task=1 -n2 --mem-per-gpu=300": {
            "most_nodes": 2,
            "cpus": 2,
            "memory_per_cpu": 300,
            "gpus": 2,
            "gpus_per_node": 1,
        },
        "--tmp=2G": {"tmp_disk": 2048},
        "--exclusive": {"exclusive": True},
        "--exclusive=user": {"exclusive": True},
        "--oversubscribe": {},
        "--licenses=matlab:2,ansys": {"licenses": (("ansys", 1), ("matlab", 2))},
    }
    found = needs_by_options(site, cases)
    wanted = {options: replace(PLAIN, **changes) for options, changes in cases.items()}
    assert {options: needs for options, needs in found.items() if needs != wanted[options]} == {}
    assert found.keys() == cases.keys()
    assert found[""] is found["--oversubscribe"]


def test_options_that_cannot_be_served_are_named(site):
    when = ("StartTime=now+1days", "Duration=10")
    site.run("scontrol", "create", "reservation", "ReservationName=r", "Users=root", "Nodes=o8", *when)
    cases = {
        "--reservation=r": "--reservation",
        "--nodelist=o1": "--nodelist",
        "--gres=gpu:1,fpga": "--gres",
        "--gpus-per-socket=1 --sockets-per-node=1": "--gpus-per-socket",
        "--ntasks-per-gpu=2 -n4": "--ntasks-per-gpu",
        "--contiguous": "--contiguous",
        "--cores-per-socket=2": "--cores-per-socket",
        "--threads-per-core=1": "--threads-per-core",
        "--ntasks-per-core=1": "--ntasks-per-core",
        "--ntasks-per-socket=1": "--ntasks-per-socket",
        "--reboot": "--reboot",
        "-n1 : -n1": "a heterogeneous job",
    }
    assert {options: each.other_option for options, each in needs_by_options(site, cases).items()} == cases


def test_a_job_stays_in_a_partition_that_an_update_would_take_from_it(site):
    # A partition that drains still starts its jobs.
    id = site.sbatch("--partition=closing", "--hold")
    site.update("PartitionName=closing", "State=DRAIN")
    assert site.waiting(id, partitions=["closing"]).needs.other_option == "partition closing in State=DRAIN"


def test_a_job_without_sizes_has_room_for_the_defaults_of_the_queue(site):
    def needs(*options):
        return site.waiting(site.sbatch(*options), partitions=["own", "large"], queues=["rich"]).needs

    assert needs() == replace(PLAIN, memory_per_cpu=50)
    assert needs("--mem-per-cpu=20") == replace(PLAIN, memory_per_cpu=20)
    lower = "a default memory above the queue's (give it --mem)"
    assert needs("--partition=large") == replace(
        PLAIN, memory_per_node=700, memory_per_cpu=50, other_option=lower
    )
    gpus = {"gpus": 2, "gpus_per_node": 2}
    assert needs("--gres=gpu:2") == replace(PLAIN, cpus=4, cpus_per_node=4, memory_per_node=600, **gpus)


def test_exclusive_user_of_the_sites_partition_does_not_follow_the_job(site):
    assert not site.waiting(site.sbatch("--partition=apart"), partitions=["apart"]).needs.exclusive


def test_a_jobs_text_forges_no_needs(site):
    forgery = "x\n   SubmitTime=1\n   NumNodes=7-7\n   MinCPUsNode=1 MinMemoryNode=1\n   NtasksPerTRES=2\n"
    id = site.sbatch("-n4", f"--job-name={forgery}", f"--comment={forgery}")
    assert site.waiting(id).needs == replace(PLAIN, most_nodes=4, cpus=4)


@pytest.mark.long
@pytest.mark.parametrize(("selection", "gets_all"), [("CR_Core_Memory", True), ("CR_Core", False)])
def test_without_a_default_a_job_gets_all_memory_where_slurm_allocates_memory(selection, gets_all):
    with WaitingSite(DefMemPerCPU=None, SelectTypeParameters=selection) as site:
        site.start()
        assert site.waiting(site.sbatch()).needs == Needs(most_nodes=1, all_memory=gets_all)


@pytest.mark.long
def test_a_requeued_job_needs_what_it_asked_for_and_not_what_it_had(site):
    id = site.sbatch("--partition=own,cloud", "-n12", "--exclusive", "--mem-per-cpu=100")
    wait_until(lambda: site.shown(id, "JobState") == "CONFIGURING")
    site.run("scontrol", "requeuehold", str(id))
    (found,) = wait_until(lambda: site.read(id).jobs)
    assert (found.needs.cpus, found.needs.memory_per_cpu, found.needs.memory_per_node) == (12, 100, 0)
    assert found.needs.nodes <= 2 <= found.needs.most_nodes
