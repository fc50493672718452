"""The demo runs the installed hooks bare, just as slurmctld finds them."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import offline
from tests.harness.leftovers import processes_in
from tests.harness.users import CHECKOUT, in_view
from tests.harness.wheels import build, install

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
    "overflows",
    "job 4 completed",
    "hello from node",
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


def test_the_demo_tells_its_whole_story_without_root(scratch):
    become = ["setpriv", "--reuid=slurm", "--regid=slurm", "--clear-groups"] if os.geteuid() == 0 else []
    with start(scratch, offline.INSTALLED, become) as demo:
        for words in STORY:
            read_until(demo, words)
    assert demo.returncode == 0


@pytest.mark.long
def test_from_a_wheel_the_demo_runs_a_job_and_cleans_up_on_ctrl_c(scratch, tmp_path):
    with start(scratch, install(build("wheel", CHECKOUT, tmp_path), tmp_path / "venv")) as demo:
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
