"""What nothing needs goes, and what is not ours stays."""

import os
import re
import shutil
import time
import uuid
from unittest import mock

import pytest

from slurm_burst.backends.interface import LaunchRequest
from slurm_burst.backends.registry import open_backend
from slurm_burst.backends.types import OwnerTags
from slurm_burst.config.load import load_config
from tests.e2e.steps import (
    CLOUDS,
    boot_nothing,
    bound_to,
    break_hook,
    delete_journal,
    outlast_grace,
    power_down,
    power_up,
    problems,
    queues,
    resource,
    status,
    wait_until_free,
)
from tests.harness.site import Site

OWNER = "0123456789ab"


def plant(site, standin, mark, group=""):
    """An instance that a daemon with this mark once launched."""
    (source,) = load_config(str(site.config_path)).sources.values()
    with mock.patch.dict(os.environ, standin.environment()):
        backend = open_backend(source.location, mark)
        offerings = tuple(backend.offerings(source))
        (instance,) = backend.launch(
            LaunchRequest(str(uuid.uuid4()), source, offerings, 1, True, group)
        ).instances
    return standin.machines[instance.id]


@pytest.mark.parametrize("cloud", CLOUDS)
def test_only_instances_and_groups_with_our_mark_go_as_orphans(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(q=resource(standin.source())), daemon=False)
    boot_nothing(standin)
    (site.slurm.make_directory("state/slurm-burst") / "owner").write_text(OWNER)
    orphan = plant(site, standin, OwnerTags("test", OWNER), f"slurm-burst-{OWNER}-1-aaaaaa")
    others = [
        plant(site, standin, OwnerTags("test", "b" * 12), f"slurm-burst-{'b' * 12}-1-bbbbbb"),
        plant(site, standin, OwnerTags("another", OWNER)),
        plant(site, standin, OwnerTags("test", OWNER)),
    ]
    others[-1].tags.clear()
    started_at = time.time()
    site.start_daemon()
    site.wait_until(lambda: len(standin.groups) < 2)
    assert orphan.ended_at - started_at >= site.config["sync"]["orphan_grace"]
    assert standin.live() == others
    assert list(standin.groups) == [f"slurm-burst-{'b' * 12}-1-bbbbbb"]


@pytest.mark.long
def test_instances_of_nodes_that_powered_down_go_though_the_hook_failed(site):
    site.start(queues(q=resource(site.ec2.source())))
    break_hook(site, "suspend")
    include = site.slurm.include_file
    include.write_text(re.sub(r"SuspendTimeout=\d+", "SuspendTimeout=1", include.read_text()))
    site.restart_slurmctld()
    site.wait_for_pass(after=time.time())
    site.srun("--nodes=2", "true")
    site.kill_daemon()
    for node in ("q-r-1", "q-r-2"):
        site.wait_for_node(node, "POWERED_DOWN")
    assert len(site.live()) == 2
    site.start_daemon()
    site.wait_until(lambda: status(site)["daemon"]["running"] and site.ec2.count("list"))
    outlast_grace(site)
    site.wait_until(lambda: not site.live(), patience=10)


@pytest.mark.long
def test_instances_and_groups_of_a_region_that_left_the_config_go(site):
    stays = resource(site.local.source())
    site.start(queues(leaves=resource(site.ec2.source(), placement="cluster"), stays=stays))
    boot_nothing(site.ec2)
    job = site.sbatch("true", "--nodes=2")
    site.wait_until(lambda: bound_to(site, "leaves-r-2"))
    assert site.ec2.groups
    site.scancel(job)
    site.stop_daemon()
    site.stop_slurmctld()
    delete_journal(site)
    site.write_config(queues(stays=stays))
    site.write_include()
    site.start_slurmctld()
    site.start_daemon()
    site.wait_until(lambda: not site.live() and not site.ec2.groups)


def test_a_cluster_with_a_copied_config_cannot_terminate_the_originals_instances(site):
    config = queues(q=resource(site.ec2.source()))
    site.start(config)
    boot_nothing(site.ec2)
    (original,) = power_up(site, "q-r-1")
    with Site() as copy:
        copy.start(config)
        copy.scontrol("update", "NodeName=q-r-1", "State=POWER_UP")
        copy.wait_until(lambda: copy.node("q-r-1", "NodeHostName").startswith("i-"))
        assert len(site.live()) == 2
        power_down(copy, "q-r-1")
        wait_until_free(copy, "q-r-1")
        outlast_grace(copy)
        assert site.live() == [original]
        assert status(copy)["foreign_instances"] == 1


@pytest.mark.parametrize(("cloud", "words"), [("aws", "disableApiTermination"), ("gcp", "protected")])
def test_an_instance_that_cannot_be_deleted_holds_its_node_with_that_reason(site, cloud, words):
    standin = site.cloud(cloud)
    site.start(queues(q=resource(standin.source())))
    boot_nothing(standin)
    kept, _ = power_up(site, "q-r-1", "q-r-2")
    kept.protected = True
    power_down(site, "q-r-1", "q-r-2")
    site.wait_until(lambda: words in site.node("q-r-1", "Reason"))
    assert "DOWN" in site.node_state("q-r-1")
    site.wait_until(lambda: kept.id in problems(site))
    wait_until_free(site, "q-r-2")
    assert site.live() == [kept]

    kept.protected = False
    standin.end(kept.id)
    wait_until_free(site, "q-r-1")
    assert power_up(site, "q-r-1") != [kept]


@pytest.mark.long
def test_a_copy_of_the_controller_waits_for_the_move_to_be_confirmed(site):
    config = queues(q=resource(site.ec2.source()))
    site.start(config)
    boot_nothing(site.ec2)
    (original,) = power_up(site, "q-r-1")
    with Site() as copy:
        copy.start(config, daemon=False)
        shutil.copytree(site.directory / "state/slurm-burst", copy.directory / "state/slurm-burst")
        copy.start_daemon()
        assert "slurm-burst confirm-move" in problems(copy)
        outlast_grace(site)
        assert (status(copy)["health"], site.live()) == ("down", [original])
        site.kill_daemon()
        copy.burst("confirm-move", "--yes")
        copy.wait_until(lambda: not site.live())  # no node of this Slurm claims it
