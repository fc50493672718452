"""The gate's list of the nodes whose jobs it holds, as the daemon keeps it."""

from contextlib import closing

from slurm_burst.daemon import gatekeeping
from slurm_burst.gate.keeper import Gatekeeper
from slurm_burst.gate.script import gate_dir
from tests.sim.test_stories import cluster, running_job


def test_a_lost_node_is_on_the_list_from_the_pass_that_sets_it_down(tmp_path):
    """The next pass may return it to service. A job that missed the gate would wait up to 30 s for Slurm."""
    sim, lists = cluster(nodes=1), []
    _, node = running_job(sim)

    def note_list(done):
        if "DOWN" in sim.slurm.nodes()["a1"].state:
            lists.append((gate_dir(tmp_path) / "cold").read_text())

    with closing(Gatekeeper(tmp_path, lambda: None)) as gate:
        gatekeeping.attach(gate, sim.engine)
        sim.engine.on_pass.append(note_list)
        sim.lose(node.machine, "reclaimed")
        sim.advance(10)
    assert set(lists) == {"1 1 a\n"}
