"""Nodes' names resolve, though the network's name server knows none of them."""

import pytest

from tests.harness.site import one_queue
from tests.machines.harness.image import HOME, USER

# Each node of the job looks up every other, forwards and backwards.
LOOK_UP = """
for node in $(scontrol show hostnames $SLURM_JOB_NODELIST); do
    address=$(getent ahostsv4 $node | awk 'NR == 1 { print $1 }')
    echo $node $address $(getent hosts $address | awk '{ print $2 }')
done
"""


def staying_up(*sources, **resource):
    config = one_queue(*sources, **resource)
    config["queues"]["q"]["idle_time"] = 600
    return config


def expected(bed, *nodes):
    return "".join(f"{node} {bed.host_of(node).address} {node}\n" for node in nodes)


def test_a_warm_and_a_cold_node_know_each_other_and_the_sites_hosts_know_both(bed):
    bed.start(staying_up(bed.source("gcp"), max_nodes=2), on_premises=1)
    bed.follow_guide(8)
    bed.login.run("sh", "-s", input=bed.burst("hosts-script").stdout)
    bed.wait_for_job(bed.sbatch("true", "--nodelist=q-r-1"))

    bed.login.run("cat >look-up", user=USER, input=LOOK_UP)
    job = bed.sbatch("sh look-up; srun --nodelist=q-r-2 --nodes=1 --ntasks=1 sh look-up", "--nodes=2")
    bed.wait_for_job(job)
    assert bed.output(job) == expected(bed, "q-r-1", "q-r-2") * 2
    assert bed.controller.run("ssh q-r-2 hostname").stdout == "q-r-2\n"
    assert bed.login.run("ssh q-r-1 hostname", user=USER).stdout == "q-r-1\n"
    # The site's own node has no file of ours.
    assert bed.login.run("srun", "hostname", user=USER).stdout == "own1\n"

    bed.login.run("systemctl disable --now slurm-burst-hosts")
    assert "q-r-" not in bed.login.read("/etc/hosts")
    bed.scontrol("update", "NodeName=q-r-2", "State=POWER_DOWN")
    bed.wait_until(lambda: "q-r-2" not in bed.controller.read("/etc/hosts"))
    assert "q-r-1" in bed.controller.read("/etc/hosts")


@pytest.mark.long
def test_a_warm_node_that_is_reached_by_ssh_knows_a_node_that_has_a_new_instance(bed, cloud):
    bed.start(staying_up(bed.source(cloud), max_nodes=2))
    bed.wait_for_job(bed.sbatch("srun true", "--nodes=2"))
    bed.burst("recycle", "--yes", "q-r-1")
    bed.wait_for_node("q-r-1", "POWERED_DOWN", without={"DRAIN", "DOWN"})

    bed.login.run("cat >look-up", user=USER, input=LOOK_UP)
    job = bed.sbatch("ssh q-r-2 SLURM_JOB_NODELIST=q-r-[1-2] sh look-up", "--nodes=2")
    bed.wait_for_job(job)
    assert bed.job(job, "BatchHost") == "q-r-1"
    assert bed.output(job) == expected(bed, "q-r-1", "q-r-2")


@pytest.mark.long
def test_a_cloud_node_knows_a_site_node_that_shares_its_job(bed):
    lines = ["PartitionName=mixed Nodes=ALL"]
    bed.start(staying_up(bed.source("aws"), max_nodes=1), on_premises=1, lines=lines)
    bed.login.run("cat >look-up", user=USER, input=LOOK_UP)
    bed.on_premises["own1"].run("sh", "-s", input=bed.burst("hosts-script").stdout)
    job = bed.sbatch("srun sh look-up | sort -u", "--nodes=2", "--partition=mixed")
    bed.wait_for_job(job)
    assert bed.output(job) == expected(bed, "own1", "q-r-1")


@pytest.mark.long
def test_with_triggers_disabled_nodes_still_join_and_know_each_other(bed):
    settings = {"SlurmctldParameters": "enable_configless,disable_triggers"}
    if bed.release == "22.05":
        pytest.skip("Slurm 22.05 cannot disable triggers")
    bed.start(staying_up(bed.source("aws"), max_nodes=2), settings=settings)
    job = bed.sbatch(LOOK_UP, "--nodes=2")
    bed.wait_for_job(job)
    assert bed.output(job) == expected(bed, "q-r-1", "q-r-2")
    assert bed.status()["health"] == "healthy"


@pytest.mark.long
def test_a_users_own_path_does_not_reach_what_root_runs_for_an_ssh_session(bed):
    # As Debian 12 and Ubuntu have it.
    read_users_file = "echo 'session required pam_env.so user_readenv=1' >>/etc/pam.d/sshd"
    bed.image = bed.image.changed(script=read_users_file)
    bed.start(staying_up(bed.source("aws"), max_nodes=1))
    bed.wait_for_job(bed.sbatch("true"))
    own_sed = f'#!/bin/sh\nid -un >>{HOME}/ran-as\nexec /usr/bin/sed "$@"\n'
    bed.login.run("mkdir bin; cat >bin/sed; chmod +x bin/sed", user=USER, input=own_sed)
    bed.login.run(f"echo PATH={HOME}/bin:/usr/bin >.pam_environment", user=USER)
    bed.login.run(f"ssh {bed.host_of('q-r-1').address} sed --version", user=USER)
    assert (bed.directory / "ran-as").read_text() == f"{USER}\n"
