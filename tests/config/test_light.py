import subprocess
import sys

import pytest

from slurm_burst.config import light
from slurm_burst.config.load import load_config
from slurm_burst.config.locate import DEFAULT_STATE_DIR, LAST_GOOD_NAME

GOOD = """\
cluster: hpc1
site_programs: {resume: bin/wake, suspend: null}
queues:
  007:
    resources:
      no: &resource
        max_nodes: 02
        sources: {cloud: local, directory: /x}
      merged: {<<: *resource}
      listed:
        nodes: ["a[08-10]", b]
        sources: {cloud: local, directory: /x}
state_dir: "state"  # last, so that it lies below any damage
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "slurm-burst.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_hooks_read_what_the_daemon_reads(path, encoding):
    path.write_text(GOOD, encoding, newline="\r\n")
    config, state = load_config(str(path)), light.state_dir(str(path))
    assert state == str(config.state_dir) == str(path.parent / "state")
    resume = light.site_program(str(path), state, "resume")
    assert resume == (str(config.site_programs.resume), set(config.resource_of))
    assert len(resume[1]) == 8
    assert light.site_program(str(path), state, "suspend") is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  007:", "\t007:"),
        ("a[08-10]", "a[08-"),
        ("max_nodes", "max_nodez"),
        ("site_programs", "site_program"),
        ("queues", "queue"),
        ("listed", "no"),
    ],
)
def test_a_broken_config_falls_back_on_the_last_good_one(path, old, new):
    path.write_text(GOOD)
    expected = light.site_program(str(path), light.state_dir(str(path)), "resume")
    (path.parent / "state" / LAST_GOOD_NAME).write_text(GOOD)
    path.write_text(GOOD.replace(old, new))
    assert light.site_program(str(path), light.state_dir(str(path)), "resume") == expected


def test_a_sound_config_wins_over_the_last_good_one(path):
    (path.parent / "state" / LAST_GOOD_NAME).write_text(GOOD)
    path.write_text(GOOD.replace("bin/wake", "/new"))
    assert light.site_program(str(path), light.state_dir(str(path)), "resume")[0] == "/new"


def test_without_a_config_the_defaults_hold(path):
    assert light.state_dir(str(path)) == DEFAULT_STATE_DIR
    assert light.site_program(str(path), str(path.parent), "resume") is None


def test_it_imports_nothing_slow():
    code = "import sys, slurm_burst.config.light; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "yaml" in modules
    assert not modules & {"pydantic", "click", "dataclasses", "slurm_burst.config.model"}
