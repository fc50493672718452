from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_burst.hostlist import expand, fold

names = st.from_regex(r"(a|gpu-|r1n|x_|10\.0\.)(0{0,2}(8|9|10|11|99|100))?(-ib)?", fullmatch=True)
ranges = st.builds(
    lambda first, more, width: f"{first:0{width}}" + (f"-{first + more:0{width}}" if more else ""),
    st.sampled_from([0, 1, 8, 9, 98, 999]),
    st.integers(0, 3),
    st.integers(1, 4),
)
brackets = st.builds(
    lambda prefix, body: f"{prefix}[{','.join(body)}]",
    st.sampled_from(["n", "gpu-", "r1n", "c0"]),
    st.lists(ranges, min_size=1, max_size=3),
)
terms = names | st.lists(brackets, min_size=1, max_size=2).map("".join)


def hostnames(cluster, hostlist):
    return cluster.run("scontrol", "show", "hostnames", hostlist).stdout.split()


@settings(max_examples=100)
@given(st.lists(terms, min_size=1, max_size=4).map(",".join))
def test_we_expand_as_scontrol_does(cluster, hostlist):
    assert expand(hostlist) == hostnames(cluster, hostlist)


@settings(max_examples=100)
@given(st.lists(names, min_size=1, max_size=20))
def test_each_reads_what_the_other_folds(cluster, nodes):
    assert hostnames(cluster, fold(nodes)) == nodes
    assert expand(cluster.run("scontrol", "show", "hostlist", ",".join(nodes)).stdout) == nodes
