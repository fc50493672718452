"""Which sources and instances a job allows."""

import pytest

from slurm_burst.backends.types import Instance, Status
from slurm_burst.config.model import Config
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.core.launches.allowed import allowed_sources, may_run_on
from slurm_burst.slurm.types import Job

AWS = {"cloud": "aws", "region": "us-east-1", "launch_template": "t", "instance_types": ["c6i.large"]}
LOCAL = {"cloud": "local", "directory": "/"}


def resource_with(*sources, name="r", **settings):
    resources = {name: {"max_nodes": 1, "sources": list(sources), **settings}}
    config = Config.model_validate({"cluster": "c", "queues": {"q": {"resources": resources}}})
    return config.resources[f"q/{name}"]


@pytest.fixture
def resource():
    return resource_with({**LOCAL, "capacity": "spot"}, {**AWS, "capacity": "spot"}, AWS, features=["big"])


def job(constraint="", **fields):
    return Job(1, "PENDING", constraint=constraint, **fields)


def allowed(resource, *jobs):
    return [resource.sources.index(source) for source in allowed_sources(resource, jobs)]


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("", [0, 1, 2]),
        ("spot", [0, 1]),
        ("on-demand", [2]),
        ("spot&aws", [1]),
        ("on-demand|local", [0, 2]),
        ("on-demand&local", []),
        ("r&big&slurm-burst&aws", [1, 2]),
        ("small&spot", []),
    ],
)
def test_a_constraint_picks_sources(resource, constraint, expected):
    assert allowed(resource, job(constraint)) == expected


@pytest.mark.parametrize("kind", [{"requeue": False}, {"batch": False}])
def test_a_job_that_cannot_be_requeued_gets_spot_only_by_name_or_for_want_of_anything_else(resource, kind):
    assert allowed(resource, job(**kind)) == allowed(resource, job("aws", **kind)) == [2]
    assert allowed(resource, job("spot|on-demand", **kind)) == [0, 1, 2]
    assert allowed(resource, job("local", **kind)) == [0]
    assert allowed(resource_with({**LOCAL, "capacity": "spot"}), job(**kind)) == [0]


def test_several_jobs_allow_what_each_of_them_does(resource):
    assert allowed(resource) == [0, 1, 2]
    assert allowed(resource, job("spot"), job("aws")) == [1]
    assert allowed(resource, job("spot"), job(requeue=False)) == []


def test_a_resource_that_is_named_spot_keeps_its_fallback():
    assert allowed(resource_with({**LOCAL, "capacity": "spot"}, LOCAL, name="spot"), job("spot")) == [0, 1]


def test_an_instance_is_judged_as_it_is_when_its_source_has_left_the_config(resource):
    instance = Instance("i-1", "a", "small", "spot", Status.RUNNING, 0, "owner", "token", "an old key")
    record = InstanceRecord(instance, resource.sources[0].location, 0)
    assert may_run_on(resource, record, job()) and may_run_on(resource, record, job("spot&local"))
    assert not may_run_on(resource, record, job("aws"))
    assert not may_run_on(resource, record, job(requeue=False))
