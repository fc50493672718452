"""Compute Engine shows a VM as stopping from the notice on, while its jobs are still saving their work."""

import pytest

from tests.sim.test_stories import cluster, running_job, source


@pytest.mark.parametrize(
    ("reason", "age", "state"),
    [("spot notice", 0, "RUNNING"), ("spot notice", 150, "PENDING"), ("shutdown", 0, "PENDING")],
)
def test_a_job_on_a_stopping_instance_is_left_to_its_node_only_during_a_notice(reason, age, state):
    sim = cluster(sources=source(capacity="spot"))
    job, node = running_job(sim)
    sim.slurm.change_nodes([node.name], "DRAIN", f"slurm-burst: {reason}")
    sim.advance(age)
    sim.lose(node.machine, "reclaimed")
    node.machine.ends_at = sim.now + 40
    sim.advance(35)
    assert job.state == state
    sim.advance(120)
    assert (job.state, job.restarts) == ("RUNNING", 1)
