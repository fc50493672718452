"""The environment that keeps tests, and the programs they start, away from real clouds and real clusters."""

import atexit
import os
import runpy
import sys
import tempfile
from pathlib import Path

GUARD = Path(__file__).with_name("guard")
INSTALLED = Path(sys.executable).parent

_descriptor, _name = tempfile.mkstemp(prefix="socket-guard-")
os.fchmod(_descriptor, 0o622)  # a SlurmUser that is not root appends to it too
os.close(_descriptor)
_log = Path(_name)
atexit.register(_log.unlink)

# Give this to a subprocess that does not inherit os.environ.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "True",
    "CLOUDSDK_CONFIG": "/nonexistent",
    "PYTHONPATH": str(GUARD),
    "SOCKET_GUARD_LOG": str(_log),
}
_INHERITED = ("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "SLURM_", "SBATCH_", "SRUN_", "SALLOC_")


def enter():
    """Put this process in that environment, for good."""
    for name in list(os.environ):
        if name.startswith(_INHERITED) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(ENVIRONMENT)
    # A pytest-xdist worker got the guard from its parent.
    if not hasattr(sys.modules.get("sitecustomize"), "LeftLoopback"):
        runpy.run_path(str(GUARD / "sitecustomize.py"))


def take_refusals():
    """What the guard refused since the last call, in this process and those that it started."""
    if refusals := _log.read_text().splitlines():
        _log.write_text("")
    return refusals
