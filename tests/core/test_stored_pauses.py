"""Pauses in shared.json, which controllers with different releases may share."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from slurm_burst.core.capacity.record import PauseScope
from slurm_burst.journal import shared as shared_module
from slurm_burst.journal.shared import SharedError, SharedFiles

FORMAT_1 = Path(__file__).with_name("release-0.1.1") / "shared.json"
FORMAT_2 = Path(__file__).with_name("release-0.4.0") / "shared.json"
PAUSES = {PauseScope("queue", "gpu"): "by ann: new image", PauseScope("cloud", "aws"): "by bob"}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "slurm-burst").mkdir()
    return Path(shutil.copy(FORMAT_2, tmp_path / "slurm-burst"))


@pytest.fixture
def store(tmp_path):
    return SharedFiles({"StateSaveLocation": str(tmp_path)}, tmp_path)


def test_format_2_opens_whole_and_is_written_again_once_no_queue_or_cloud_is_paused(path, store):
    released = store.load()
    store.save(replace(released, paused_for=PAUSES))
    store.save(replace(store.load(), paused_for={}))
    assert json.loads(path.read_text()) | {"host": "one"} == json.loads(FORMAT_2.read_text())
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("released", [FORMAT_1, FORMAT_2])
@pytest.mark.parametrize("everything", ["", "by root: for the upgrade"])
def test_pauses_come_back_beside_all_that_a_release_stored(path, store, released, everything):
    shutil.copy(released, path)
    old = store.load()
    assert (old.paused, old.paused_for) == ("by root: for the upgrade", {})
    store.save(new := replace(old, paused=everything, paused_for=PAUSES))
    assert store.load() == new


def test_a_release_that_reads_up_to_format_2_refuses_the_pauses(path, store, monkeypatch):
    store.save(replace(store.load(), paused_for=PAUSES))
    monkeypatch.setattr(shared_module, "FORMAT", 2)
    with pytest.raises(SharedError, match="has format 3, from a newer slurm-burst"):
        store.load()


def test_a_release_that_ignores_the_format_finds_everything_paused(path, store):
    store.save(replace(store.load(), paused="", paused_for=PAUSES))
    assert json.loads(path.read_text())["paused"] == "a newer release paused cloud aws, queue gpu"
