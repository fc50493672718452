"""What import-linter cannot see: which imports run at start-up, and which clouds the code names.

The layers themselves are in pyproject.toml.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import slurm_burst

ROOT = Path(slurm_burst.__file__).parent
SDKS = {"boto3", "botocore", "google", "pyslurm"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def loaded_by(*modules):
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return {
        name.partition(".")[0]
        for name in subprocess.check_output([sys.executable, "-c", script], text=True).split()
    }


@pytest.mark.parametrize("module", ["resume", "suspend", "sync", "cli.status"])
def test_what_must_start_quickly_loads_no_sdk_and_no_pydantic(module):
    assert loaded_by(f"slurm_burst.{module}") & {*SDKS, "pydantic", "structlog"} == set()


def test_the_daemon_loads_an_sdk_only_when_it_needs_that_cloud():
    assert loaded_by("slurm_burst.daemon.service") & SDKS - loaded_by("os") == set()


def test_nothing_above_the_backends_names_a_cloud():
    """The node script runs inside the clouds, and the demo sets up the local one."""
    naming = re.compile(r"(?i)(?<![a-z])(aws|ec2|gcp|gce|boto3?|google)(?![a-z])|backends\.local")
    found = []
    for path in ROOT.rglob("*.py"):
        if path.relative_to(ROOT).parts[0] in ("backends", "node", "demo"):
            continue
        tree = ast.parse(path.read_text())
        docs = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        words = [*imports(path)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and id(node) not in docs:
                words.append(str(node.value))
            words += [getattr(node, field) for field in ("id", "attr", "name") if getattr(node, field, None)]
        found += [f"{path.name}: {word}" for word in words if naming.search(str(word))]
    assert found == []


def test_the_compute_engine_backend_loads_only_the_clients_that_are_asked_for():
    script = """
import sys, slurm_burst.backends.gce.backend
print(*(name for name in sys.modules if name.endswith(".client") and "compute_v1" in name))
from google.cloud.compute_v1 import Disk, DisksClient
print(Disk(name="boot").name, DisksClient.DEFAULT_ENDPOINT)
import google.cloud.compute_v1
assert google.cloud.compute_v1.__version__ and not hasattr(google.cloud.compute_v1, "NoSuchClient")
"""
    loaded, asked_for = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert len(loaded.split()) < 10
    assert asked_for == "boot compute.googleapis.com"
