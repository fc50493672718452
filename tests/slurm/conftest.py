import pytest

from tests.slurm.cluster import Cluster, connect_to, needs_pyslurm


@pytest.fixture(params=["scontrol", pytest.param("pyslurm", marks=needs_pyslurm)])
def client(request):
    return request.param


@pytest.fixture(scope="session")
def cluster():
    with Cluster(200, on_premises=1) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def controller(client, cluster):
    return connect_to(client, cluster.conf)
