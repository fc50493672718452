"""Real two-node jobs on sites that have a topology."""

import re

import pytest

from slurm_burst import hostlist
from slurm_burst.demo.private_slurm import slurm_version
from tests.harness.site import Site
from tests.setup.test_settings import write_files

# A partition with nodes on both sides of the WAN, to see what Slurm would combine.
BOTH = "both Nodes=local[1-2],q-a-1"
CONF = {
    "tree": "SwitchName=rack1 Nodes=local[1-2]",
    "block": "BlockName=b1 Nodes=local1\nBlockName=b2 Nodes=local2\nBlockSizes=1",
}
YAML = {
    "tree": "- topology: own\n  tree:\n    switches:\n      - {switch: rack1, nodes: 'local[1-2]'}",
    "block": "- topology: own\n  block:\n    blocks:\n      - {block: b1, nodes: 'local[1-2]'}\n...\n",
}


def since(*release):
    return pytest.mark.skipif(slurm_version() < release, reason=f"needs Slurm {release[0]}.{release[1]:02}")


class InstalledSite(Site):
    """Gets its cloud nodes from `conf --install`, on top of the site's own `files`."""

    def __init__(self, files):
        super().__init__()
        self.files = files

    def write_include(self):
        write_files(self, self.files)
        self.files = {}
        self.slurm.include("")
        self.said = self.burst("conf", "--install").stderr
        # The harness's copy differs only in its ports and wrapped hooks.
        super().write_include()

    def would_get(self, *options):
        """The nodes that Slurm would give a job, or None if it refuses the job."""
        said = self.slurm.run("sbatch", "--test-only", *options, "--wrap=true", check=False).stderr
        found = re.search(r"on nodes (\S+)", said)
        assert found or "allocation failure" in said, said
        return found and hostlist.expand(found[1])

    def nodes_of_a_job(self, *options):
        job = self.sbatch("srun printenv SLURMD_NODENAME", *options)
        self.wait_for_job(job)
        return sorted(self.output(job).split())


def resource(site, nodes, region="here"):
    return {"max_nodes": nodes, "cpus": 1, "memory": 500, "sources": [site.local.source(region=region)]}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("topology.conf", "tree"),
        pytest.param("topology.yaml", "tree", marks=since(25, 5)),
        pytest.param("topology.yaml", "block", marks=since(25, 5)),
    ],
)
@pytest.mark.long
def test_jobs_run_in_one_region_also_after_nodes_are_added(name, kind):
    original = (CONF if name == "topology.conf" else YAML)[kind]
    with InstalledSite({name: original}) as site:

        def config(far):
            warm = resource(site, far, "far") | {"static_nodes": 1}
            resources = {"a": resource(site, 1), "far": warm, "b": resource(site, 1)}
            return {"queues": {"q": {"resources": resources}}}

        own = {"TopologyPlugin": f"topology/{kind}", "PartitionName": BOTH}
        site.start(config(1), on_premises=2, settings=own)
        # Slurm prefers this node, but its region has no second one.
        site.wait_for_node("q-far-1", "IDLE", without=["POWERED_DOWN", "POWERING_UP"])
        assert site.nodes_of_a_job("-N2") == ["q-a-1", "q-b-1"]
        assert site.would_get("-pq", "-N3") is None
        assert site.would_get("-pboth", "-N2") == ["local1", "local2"]
        assert site.would_get("-pboth", "-N3") is None
        site.write_config(config(2))
        assert "The topology lacks q-far-2" in site.burst("check", "--offline", check=False).stdout
        site.reconfigure(config(2))
        assert site.nodes_of_a_job("-N2", "-Cfar") == ["q-far-1", "q-far-2"]
        site.slurm.configure({"PartitionName": None})
        site.burst("conf", "--uninstall")
        assert (site.directory / name).read_text() == original


@since(23, 11)
def test_beside_blocks_jobs_run_and_never_mix_the_sites_nodes_with_ours():
    with InstalledSite({"topology.conf": CONF["block"]}) as site:
        queues = {
            "q": {"resources": {"a": resource(site, 1), "b": resource(site, 2, "far")}},
            "p": {"resources": {"far": resource(site, 3, "far")}},
        }
        own = {"TopologyPlugin": "topology/block", "PartitionName": BOTH}
        site.start({"queues": queues}, on_premises=2, settings=own)
        assert (site.directory / "topology.conf").read_text() == CONF["block"]
        # Slurm picks q-a-1 first, and the daemon moves the job.
        assert site.nodes_of_a_job("-N2") == ["q-b-1", "q-b-2"]
        assert site.would_get("-pp", "-N3") == ["p-far-1", "p-far-2", "p-far-3"]
        assert site.would_get("-pboth", "-N2") == ["local1", "local2"]
        assert site.would_get("-pboth", "-N3") is None


def test_a_job_spans_nodes_that_were_listed_by_hand_and_those_added_since():
    by_hand = f"{CONF['tree']}\nSwitchName=q-a Nodes=q-a-1\n"
    with InstalledSite({"topology.conf": by_hand}) as site:
        config = {"queues": {"q": {"resources": {"a": resource(site, 2)}}}}
        site.start(config, daemon=False, on_premises=2, settings={"TopologyPlugin": "topology/tree"})
        assert site.would_get("-pq", "-N2") == ["q-a-1", "q-a-2"]
        assert "Multiple leaf" not in site.slurm.logs(1000)


def test_cold_resources_are_tried_in_the_configs_order():
    with InstalledSite({"topology.conf": CONF["tree"]}) as site:
        config = {"queues": {"q": {"resources": {name: resource(site, 2, name) for name in "abc"}}}}
        site.start(config, daemon=False, on_premises=2, settings={"TopologyPlugin": "topology/tree"})
        assert site.would_get("-pq", "-N2") == ["q-a-1", "q-a-2"]
