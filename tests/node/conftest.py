import itertools

import pytest

from tests.node.cluster import Cluster
from tests.node.guest import Guest

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as slurm:
        slurm.start()
        slurm.update("c[1-24]", "State=POWER_UP")
        yield slurm


@pytest.fixture
def new_guest(tmp_path):
    """Without `slurm`, Slurm's commands are shims that name the instance n_1."""
    guests = []

    def new(cloud="aws", slurm=None):
        id = f"i-{next(_numbers):04}"
        guests.append(Guest(tmp_path / id, id, cloud, slurm))
        return guests[-1]

    yield new
    for guest in guests:
        guest.close()


@pytest.fixture
def new_node(cluster, new_guest):
    """A guest that has registered. Its sleeps of `hurried` seconds pass at once."""

    def new(cloud="aws", slurm=cluster, hurried=None, **settings):
        guest = new_guest(cloud, slurm)
        if hurried:
            guest.shim("sleep", f'[ "$1" = {hurried} ] && set -- 0.02; exec /bin/sleep "$@"')
        guest.name = slurm.booting_node()
        slurm.bind(guest.name, guest.id)
        guest.boot(**settings).until(lambda: slurm.is_up(guest.name))
        return guest

    return new
