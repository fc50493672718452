import os
import tempfile
from pathlib import Path

import pytest

from tests.machines.harness.bed import Bed
from tests.machines.harness.container import own_cgroup
from tests.machines.harness.image import Images


@pytest.fixture(scope="session")
def new_bed():
    """A function that returns a new Bed, for a fixture that shares one between tests."""
    if "BED_ROOT" not in os.environ:
        pytest.exit("Run these tests with scripts/test-machines.", returncode=2)
    # In the mount namespace that scripts/test-machines made, so nothing here outlives the run.
    workspace = Path(tempfile.mkdtemp(dir="/run"))
    images = Images(workspace)
    with own_cgroup(workspace / "cgroups") as cgroups:
        yield lambda: Bed(images, workspace, cgroups)


@pytest.fixture
def bed(new_bed):
    """A bed of the test's own, to be started with `bed.start(config)`."""
    with new_bed() as bed:
        yield bed


@pytest.fixture(scope="module", params=["aws", "gcp"])
def cloud(request):
    return request.param


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("qemu"):
            item.add_marker(pytest.mark.timeout(3600))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Adds a bed's logs to a failure, while its hosts are still up."""
    report = yield
    if report.failed and call.when != "teardown":
        for value in item.funcargs.values():
            if isinstance(value, Bed):
                report.sections.append(("The bed", value.report()))
    return report
