"""A backend in a package of its own, which pip installs and of which slurm-burst knows nothing."""

import json
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from slurm_burst.backends.contract import (
    BackendContract,
    FaultContract,
    QueueContract,
    SpotContract,
    TemplateContract,
)
from slurm_burst.cli import main
from slurm_burst.config.load import ConfigError, parse_config
from slurm_burst.prices import read_table
from tests.harness.site import Site, one_queue
from tests.standins.toy import ToyStandIn

SOURCE = {"cloud": "toy", "endpoint_url": "http://127.0.0.1:9", "zones": "left", "sizes": "tiny"}


@pytest.fixture(scope="session")
def toy_directory(tmp_path_factory):
    target, project = tmp_path_factory.mktemp("toy"), Path(__file__).with_name("toy-cloud")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", target, project], check=True
    )
    return target


@pytest.fixture(autouse=True)
def toy_installed(toy_directory, monkeypatch):
    monkeypatch.syspath_prepend(toy_directory)
    monkeypatch.setenv("PYTHONPATH", str(toy_directory), prepend=os.pathsep)


def config_text(source, **top):
    return yaml.safe_dump({"cluster": "c", **one_queue(source), **top})


class TestToy(BackendContract, FaultContract, QueueContract, SpotContract, TemplateContract):
    @pytest.fixture
    def standin(self):
        standin = ToyStandIn()
        yield standin
        standin.close()
        assert standin.errors == []


class SiteWithToy(Site):
    """An installation whose programs find the toy package."""

    @cached_property
    def toy(self):
        return self._add(ToyStandIn())

    @property
    def environment(self):
        return super().environment | {"PYTHONPATH": os.environ["PYTHONPATH"]}


def test_the_set_up_commands_lead_to_a_finished_job():
    with SiteWithToy() as site:
        source = site.toy.managed_source()
        site.start(one_queue(source | {"zones": ["left", "up"]}, max_nodes=2), daemon=False)
        assert "CPUs=1" in site.burst("conf").stdout
        told = site.burst("check", check=False).stdout
        assert "zones[1]: there is no zone up" in told and "test/q/r/1 has not been made yet" in told
        site.write_config(one_queue(source, max_nodes=2))
        assert "1 change made" in site.burst("templates", "apply").stdout
        assert "0 errors" in site.burst("check").stdout
        assert site.burst("node-script").stdout == site.toy.templates["test/q/r/1"]["script"]
        assert site.burst("iam", "toy").stdout == "allow launch, list, terminate in cluster test\n"

        site.toy.set_stock(1, zone="left")
        site.start_daemon()
        job = site.sbatch("srun printenv SLURMD_NODENAME", "--nodes=2")
        site.wait_for_job(job)
        assert sorted(site.output(job).split()) == ["q-r-1", "q-r-2"]
        assert [machine.zone for machine in site.toy.machines.values()] == ["right", "right"]
        site.wait_until(lambda: not site.live())


@pytest.mark.long
def test_a_job_waits_in_its_queue_and_runs_when_there_is_room():
    with SiteWithToy() as site:
        source = site.toy.source(template={"image": "x"}, wait_in_queue=True)
        site.start(one_queue(source), daemon=False)
        site.burst("templates", "apply")
        site.toy.set_stock(0)
        site.start_daemon()
        job = site.sbatch("true")
        site.wait_until(lambda: "Waits for:  toy" in site.burst("why", str(job)).stdout, pause=1)
        assert "[launch-queued]" in site.job(job, "admin_comment")
        site.toy.set_stock(None)
        site.wait_for_job(job)
        assert (site.job(job, "RestartCnt"), len(site.toy.machines)) == ("0", 1)


def test_its_settings_take_defaults_and_get_the_same_errors_as_any():
    text = config_text(SOURCE | {"cloud": "TOY"}, defaults={"toy": {"wait_in_queue": True}})
    [source] = parse_config(text.encode(), "f").sources.values()
    assert (source.cloud, source.sizes, source.may_queue) == ("toy", ("tiny",), True)
    with pytest.raises(ConfigError, match=r"^f:\d+: \S+\.size: unknown key; did you mean sizes\?$"):
        parse_config(text.replace("sizes", "size").encode(), "f")
    with pytest.raises(ConfigError, match="use one of aws, gcp, local, toy"):
        parse_config(text.replace("TOY", "azure").encode(), "f")


def test_a_mount_can_be_for_it_alone(tmp_path):
    mounts = [{"source": f"nas:/{cloud}", "path": "/home", "cloud": cloud} for cloud in ("toy", "aws")]
    (tmp_path / "f").write_text(config_text(SOURCE, node={"mounts": mounts}))
    script = CliRunner().invoke(main, ["node-script", "--config", str(tmp_path / "f")]).stdout
    assert "nas:/toy" in script and "nas:/aws" not in script


def test_the_schema_and_the_reference_have_its_settings():
    validator = Draft202012Validator(json.loads(CliRunner().invoke(main, ["schema"]).stdout))
    validator.validate(yaml.safe_load(config_text(SOURCE)))
    assert not validator.is_valid(yaml.safe_load(config_text(SOURCE | {"subnets": "subnet-a"})))
    row = "| `wait_in_queue` | true or false | `false` | Let a launch wait for capacity"
    assert row in CliRunner().invoke(main, ["schema", "--markdown"]).stdout


def test_the_price_table_takes_its_name(tmp_path):
    (tmp_path / "t").write_text("cloud,region,type,capacity,price_per_hour\ntoy,nursery,tiny,spot,2")
    assert read_table(tmp_path / "t") == {("toy", "nursery", "tiny", "spot"): 2}


def test_a_config_imports_only_its_own_clouds_and_none_of_their_sdks():
    built_in = {"cloud": "aws", "region": "us-east-1", "launch_template": "t"}
    script = f"""if True:
        import sys
        from slurm_burst.config.load import parse_config
        for text in {[config_text(built_in), config_text(SOURCE)]!r}:
            parse_config(text.encode(), "f")
            watched = ["boto3", "slurm_burst.backends.gce", "toy_cloud", "toy_cloud.api"]
            print([name for name in watched if name in sys.modules])
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n['toy_cloud']\n"
