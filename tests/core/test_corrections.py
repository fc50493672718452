"""The file of corrections."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_burst.journal import corrections
from slurm_burst.journal.corrections import FILE_NAME, Correction
from tests.slurm.cluster import HOSTILE


def made(id, note="why"):
    return Correction(str(id), 1e9, "physics", -2.5, note, "ann", 1e9)


@settings(max_examples=30)
@given(note=st.sampled_from(HOSTILE), kept=st.integers(0, 200))
def test_a_torn_line_spoils_no_other(tmp_path_factory, note, kept):
    directory = tmp_path_factory.mktemp("shared")
    corrections.add(directory, made(1, note))
    whole = (directory / FILE_NAME).read_bytes()
    torn = whole.replace(b'"1"', b'"2"', 1)[:-2][:kept]
    (directory / FILE_NAME).write_bytes(whole + torn)
    corrections.add(directory, made(3, note))
    assert corrections.read_with_damage(directory) == ([made(1, note), made(3, note)], [2] * bool(torn))


def test_writers_at_once_lose_nothing(tmp_path):
    wanted = [made(id, "long " * 3000) for id in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: corrections.add(tmp_path, each), wanted))
    assert set(corrections.read(tmp_path)) == set(wanted)
    assert (tmp_path / FILE_NAME).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("change", [{"amount": "5"}, {"amount": float("nan")}, {"at": 1e99}, {"account": 1}])
def test_a_line_with_a_wrong_value_is_damaged(tmp_path, change):
    (tmp_path / FILE_NAME).write_text(json.dumps(made(1)._asdict() | change) + "\n[]\n7\n\0\0\n")
    assert corrections.read_with_damage(tmp_path) == ([], [1, 2, 3, 4])


def test_a_file_that_an_editor_has_saved_reads_the_same_and_a_copied_line_counts_once(tmp_path):
    line = json.dumps(made(1)._asdict() | {"at": 10**9, "new": 1})
    (tmp_path / FILE_NAME).write_bytes(f"\ufeff{line}\r\n\r\n{line}".encode())
    assert corrections.read_with_damage(tmp_path) == ([made(1)], [])


def test_no_file_means_none_but_an_unreadable_one_is_an_error(tmp_path):
    assert corrections.read(tmp_path) == []
    (tmp_path / FILE_NAME).mkdir()
    with pytest.raises(OSError):
        corrections.read(tmp_path)
