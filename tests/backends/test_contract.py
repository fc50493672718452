"""The built-in backends, held to the contract that ships in the package."""

import pytest

from slurm_burst.backends.contract import (
    BackendContract,
    FaultContract,
    GroupContract,
    SpotContract,
    TagContract,
    TemplateContract,
)
from tests.standins.ec2 import Ec2StandIn
from tests.standins.gce import GceStandIn
from tests.standins.local import LocalStandIn


def serving(standin):
    yield standin
    standin.close()
    assert standin.errors == []


class TestEc2(BackendContract, FaultContract, GroupContract, SpotContract, TagContract, TemplateContract):
    @pytest.fixture
    def standin(self):
        yield from serving(Ec2StandIn())


class TestGce(BackendContract, FaultContract, GroupContract, SpotContract, TagContract, TemplateContract):
    @pytest.fixture
    def standin(self):
        yield from serving(GceStandIn())


class TestLocal(BackendContract, GroupContract, SpotContract, TagContract):
    @pytest.fixture
    def standin(self, monkeypatch, tmp_path):
        # Local instances run the node script, which waits for this file.
        monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
        yield from serving(LocalStandIn())
