"""The smoke test itself, pointed at stand-ins."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.harness.site import one_queue
from tests.harness.users import CHECKOUT
from tests.smoke.real_account import VARIABLE


def start(**environment):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.smoke.real_account"],
        env={**os.environ, **environment},
        cwd=CHECKOUT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture
def smoke(tmp_path):
    def on(standin):
        config = tmp_path / "slurm-burst.yaml"
        config.write_text(yaml.safe_dump({"cluster": "test", **one_queue(standin.source())}))
        return start(**standin.environment(), **{VARIABLE: f"{config}:q/r"})

    return on


def test_it_skips_unless_it_is_given_an_account():
    process = start()
    assert (process.communicate()[0][:7], process.returncode) == ("skipped", 0)


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_it_launches_lists_and_terminates_one_instance(site, smoke, cloud):
    process = smoke(site.cloud(cloud))
    steps = [line.split()[0] for line in process.communicate()[0].splitlines()]
    assert (steps, process.returncode) == ([cloud, "launched", "listed", "terminated", "passed"], 0)
    assert [machine.state for machine in site.cloud(cloud).machines.values()] == ["gone"]


def test_it_cleans_up_after_a_launch_whose_answer_was_lost(site, smoke):
    site.ec2.lost_replies = 1
    process = smoke(site.ec2)
    assert "failed: " in process.communicate()[0]
    assert ([machine.state for machine in site.ec2.machines.values()], process.returncode) == (["gone"], 1)


def test_it_cleans_up_when_interrupted(site, smoke):
    site.ec2.address_lag = 3600
    with smoke(site.ec2) as process:
        assert any(line.startswith("launched") for line in process.stdout)
        process.terminate()
        assert process.stdout.read().endswith("interrupted\n")
    assert site.live() == []


def test_it_names_an_instance_that_it_may_not_terminate(site, smoke):
    site.ec2.denied.add("terminate")
    process = smoke(site.ec2)
    said = process.communicate()[0]
    (left,) = site.live()
    assert (f"{left.id} MAY STILL BE RUNNING" in said, process.returncode) == (True, 1)
