"""The demo runs the installed hooks bare, just as slurmctld finds them."""

import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

from tests.harness import offline
from tests.harness.leftovers import processes_in
from tests.harness.users import CHECKOUT, in_view

STORY = (
    "1 spot instance launched",
    "job 1 completed",
    "hello from node1",
    "refuses: OutOfStock",
    "on-demand instances launched",
    "job 2 completed",
    "hello from node4",
    "$ slurm-burst status",
    "OutOfStock",
    "terminated",
    "The cluster is gone",
)


@pytest.fixture
def scratch():
    """The demo's TMPDIR. pytest's own directories are too deep for sockets, and closed to other users."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o1777)
        yield Path(directory)
        assert processes_in(directory) == []
        assert list(Path(directory).iterdir()) == []


def start(scratch, programs, prefix=()):
    command = [*prefix, str(programs / "slurm-burst"), "demo"]
    return subprocess.Popen(
        in_view(command) if prefix else command,
        env={**offline.ENVIRONMENT, "PATH": "/usr/bin:/bin", "TMPDIR": str(scratch)},
        cwd=scratch,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def read_until(demo, words):
    told = ""
    while words not in told:
        line = demo.stdout.readline()
        assert line, f"it ended without saying {words!r}:\n{told}"
        told += line


def install(source, directory):
    """Into a new environment, which borrows only the dependencies from this one."""
    venv.create(directory, symlinks=True)
    (packages,) = directory.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-cache-dir"]
    python = directory / "bin/python"
    subprocess.run([python, "-m", "pip", "install", *options, source], cwd=directory, check=True, umask=0o022)
    where = [python, "-c", "import slurm_burst; print(slurm_burst.__file__)"]
    assert subprocess.check_output(where, cwd="/", text=True).startswith(str(packages))
    return directory / "bin"


def test_the_demo_tells_its_whole_story_without_root(scratch):
    become = ["setpriv", "--reuid=slurm", "--regid=slurm", "--clear-groups"] if os.geteuid() == 0 else []
    with start(scratch, offline.INSTALLED, become) as demo:
        for words in STORY:
            read_until(demo, words)
    assert demo.returncode == 0


def test_from_a_wheel_the_demo_runs_a_job_and_cleans_up_on_ctrl_c(scratch, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    with start(scratch, install(next(tmp_path.glob("*.whl")), tmp_path / "venv")) as demo:
        read_until(demo, "hello from node1")
        os.killpg(demo.pid, signal.SIGINT)
        demo.communicate()
    assert demo.returncode == 128 + signal.SIGINT


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="this copy is not a git repository")
def test_from_a_git_url_the_demo_boots_a_node_and_cleans_up_on_sigterm(scratch, tmp_path):
    with start(scratch, install(f"git+{CHECKOUT.as_uri()}", tmp_path / "venv")) as demo:
        read_until(demo, "node1 up")
        demo.terminate()
        demo.communicate()
    assert demo.returncode == 128 + signal.SIGTERM
