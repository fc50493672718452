import pytest
from hypothesis import HealthCheck, settings

from slurm_burst.demo.private_slurm import PrivateSlurm
from tests.harness import offline

offline.enter()

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def stays_on_loopback():
    yield
    assert offline.take_refusals() == []


@pytest.fixture
def slurm():
    """A running Slurm with the on-premises nodes local1 and local2."""
    with PrivateSlurm(on_premises=2) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def site():
    """A whole installation, to be started with `site.start(config)`."""
    from tests.harness.site import Site

    with Site() as site:
        yield site
