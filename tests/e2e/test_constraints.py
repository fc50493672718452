"""`is_met` reads a constraint as Slurm does."""

import itertools

import pytest

from slurm_burst.slurm.constraints import is_met
from tests.harness.site import one_queue

# Left out: counts that add up to several nodes, and `[(a&b)|c]`, for which 22.05 refuses a node with only c.
CONSTRAINTS = (
    *("a", "a&b", "a,b", "a|b", "a|b&c", "a&b|c", "a&b&c", "a|b|c", "a&(b|c)", "(a|b)&c", "a|(b&c)"),
    *("(a&b)|c", "(a&b)|(b&c)", "(a|b)&(b|c)", "[a|b]", "[a|b]&c", "c&[a|b]", "a*1"),
)


@pytest.mark.long
def test_a_node_meets_a_constraint_if_slurm_would_give_it_the_job(site):
    site.start(one_queue(site.ec2.source(), max_nodes=2, features=["a", "b", "c"]), daemon=False)
    differences = []
    for features in (each for size in range(4) for each in itertools.combinations("abc", size)):
        listed = ",".join(["r", *features])
        site.scontrol("update", "NodeName=q-r-1", f"AvailableFeatures={listed}", f"ActiveFeatures={listed}")
        for constraint in CONSTRAINTS:
            # --test-only would not look at brackets or counts.
            options = (
                "-pq",
                "--begin=tomorrow",
                "--exclude=q-r-2",
                f"--constraint={constraint}",
                "--wrap=true",
            )
            is_accepted = not site.slurm.run("sbatch", *options, check=False).returncode
            if is_accepted != is_met(constraint, frozenset(features)):
                differences.append((constraint, features, is_accepted))
    assert not differences, str(differences)
