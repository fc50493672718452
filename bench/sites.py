"""The tests' installation, with the benchmark's latencies and everything else at its default."""

import re
import time

import yaml

from tests.harness.site import Site

LAUNCH_LATENCY, CALL_LATENCY = 1.5, 0.1
# The harness hurries Slurm's power-save loop and logs each of its steps.
SLURM_DEFAULTS = {"SlurmctldParameters": None, "DebugFlags": "NO_CONF_HASH"}


class Contender(Site):
    """One queue, `q`. A layout gives each resource's size and its instance types, best first."""

    period = 30  # of its slowest loop

    def __init__(self, cloud):
        super().__init__()
        self.standin = self.cloud(cloud)
        self.standin.launch_latency, self.standin.call_latency = LAUNCH_LATENCY, CALL_LATENCY
        if cloud == "aws":
            self.standin.enable_buckets()

    def boot_in(self, seconds):
        """With None, instances never boot, and cost this host nothing."""
        self.machines().boot_delay = seconds
        if seconds is None:
            self.standin.on_boot = self.standin.on_halt = lambda machine: None

    def wait_for_phase(self, phase, settle=5):
        """Sleeps for at least `settle` seconds, until its loops are that far through their period."""
        time.sleep(settle + (self.loops_began + phase * self.period - time.time() - settle) % self.period)

    def submit_evenly(self, layout, jobs):
        """Fills every node, with as many jobs on each resource."""
        for name, (size, _) in layout.items():
            for _ in range(jobs // len(layout)):
                nodes = size * len(layout) // jobs
                self.sbatch("sleep 9999", f"--nodes={nodes}", "--exclusive", f"--constraint={name}")

    def addressed(self):
        """The nodes that have an instance's address."""
        return re.findall(
            r"(?m)^NodeName=(\S+) .*? NodeAddr=127\.[1-9]", self.scontrol("-o", "show", "nodes")
        )

    def wait_for_addresses(self, count, patience=300):
        self.wait_until(
            lambda: len(self.addressed()) >= count, patience=patience, pause=max(0.1, count / 10000)
        )


class SlurmBurst(Contender):
    def install(self, layout, phase=0, cpus=2, source=None, settings=None, **config):
        self._source = source or {}
        resources = {
            name: {
                "max_nodes": size,
                "cpus": cpus,
                "memory": 3000,
                "sources": list(map(self._source_of, types)),
            }
            for name, (size, types) in layout.items()
        }
        self.start(
            {"queues": {"q": {"resources": resources}}, **config}, settings=SLURM_DEFAULTS | (settings or {})
        )
        self.loops_began = (self.directory / "run/slurmctld.pid").stat().st_mtime

    def write_config(self, config):
        self.config = {"cluster": "bench", "state_dir": str(self.state_dir), **config}
        self.config_path.write_text(yaml.safe_dump(self.config, sort_keys=False))

    def _source_of(self, type):
        cloud = self.standin
        if cloud.cloud == "aws":
            return cloud.source(instance_types=[type], subnets=[cloud.subnets[0]], **self._source)
        return cloud.source(machine_types=[type], zones=[cloud.zones[0]], **self._source)


def ten_resources(site, nodes):
    return {f"r{number}": (nodes // 10, site.standin.types[:1]) for number in range(10)}
