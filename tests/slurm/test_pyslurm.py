"""Choosing the pyslurm client."""

import subprocess
import sys

import pytest

from slurm_burst.errors import BurstError
from tests.harness.site import one_queue
from tests.slurm.cluster import HAS_PYSLURM, config_text, connect_to, needs_pyslurm


@pytest.mark.skipif(HAS_PYSLURM, reason="pyslurm is installed")
def test_choosing_it_where_it_is_absent_says_what_to_do(tmp_path):
    with pytest.raises(BurstError, match=r"No module named 'pyslurm'. Install slurm-burst\[pyslurm\]"):
        connect_to("pyslurm", tmp_path / "slurm.conf")


def test_it_is_imported_only_when_chosen(client, tmp_path):
    script = (
        "import sys; from slurm_burst.config.load import parse_config; "
        "from slurm_burst.slurm.connect import connect; flags = sys.getdlopenflags(); "
        "connect(parse_config(sys.argv[1].encode(), 'config'), 'config'); "
        "print('pyslurm' in sys.modules, sys.getdlopenflags() == flags)"
    )
    command = [sys.executable, "-c", script, config_text(client, tmp_path / "slurm.conf")]
    assert subprocess.check_output(command, text=True) == f"{client == 'pyslurm'} True\n"


@needs_pyslurm
def test_sbatch_srun_and_an_array_burst_through_it(site):
    site.start(one_queue(site.ec2.source(), nodes="Big_[08-11]") | {"slurm": {"client": "pyslurm"}})
    job = site.sbatch("srun sh -c 'echo $SLURMD_NODENAME' | sort", "-N2")
    site.wait_for_job(job)
    assert site.output(job) == "Big_08\nBig_09\n"
    site.wait_for_zero()

    assert site.srun("echo", "interactive").stdout == "interactive\n"
    array = site.sbatch("echo task $SLURM_ARRAY_TASK_ID", "--array=1-4", "--exclusive")
    site.wait_for_job(array)
    assert sorted(site.output(array).splitlines()) == [f"task {n}" for n in range(1, 5)]
    site.wait_for_zero()
    assert site.status()["health"] == "healthy"
