import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_burst.hostlist import HostlistError, expand, fold

names = st.from_regex(r"(a|gpu-|r1n|x_)[0-9]{0,3}(-ib)?", fullmatch=True)


@given(st.lists(names, max_size=30))
def test_folding_keeps_order_padding_and_repeats(nodes):
    assert expand(fold(nodes)) == nodes


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("n[3,1-2,01-02]", ["n3", "n1", "n2", "n01", "n02"]),
        ("n[098-100]", ["n098", "n099", "n100"]),
        ("r[1-2]n[9-10]x, solo", ["r1n9x", "r1n10x", "r2n9x", "r2n10x", "solo"]),
        ("", []),
    ],
)
def test_expansion(text, nodes):
    assert expand(text) == nodes


def test_a_run_folds_to_one_range():
    assert fold(f"c{number}" for number in range(1, 10_001)) == "c[1-10000]"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("n[1-3", "unmatched bracket"),
        ("n[[1]]", "unmatched bracket"),
        ("n[3-1]", "rising ranges"),
        ("n[a-c]", "rising ranges"),
        ("n[1-1000000000]", "more than 1,000,000"),
        ("a[1-9999]b[1-9999]c[1-9999]", "more than 1,000,000"),
    ],
)
def test_a_bad_hostlist_names_its_fault(text, words):
    with pytest.raises(HostlistError, match=words):
        expand(text)
