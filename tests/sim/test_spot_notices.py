"""Compute Engine shows a VM as stopping from the notice on, while its jobs are still saving their work."""

import pytest

from tests.sim.test_stories import cluster, running_job, source


@pytest.mark.parametrize(
    ("is_reclaim", "has_drained", "state"),
    [(True, True, "RUNNING"), (True, False, "RUNNING"), (False, False, "PENDING")],
)
def test_a_job_on_a_stopping_instance_is_left_to_its_node_only_in_a_reclaim(is_reclaim, has_drained, state):
    sim = cluster(sources=source(capacity="spot"))
    job, node = running_job(sim)
    if has_drained:
        sim.slurm.change_nodes([node.name], "DRAIN", "slurm-burst: spot notice")
    sim.lose(node.machine, "reclaimed")
    node.machine.ends_at, node.machine.reclaimed = sim.now + 30, is_reclaim
    sim.advance(15)
    assert job.state == state
    sim.advance(120)
    assert (job.state, job.restarts) == ("RUNNING", 1)
