"""A Slurm for the controller contract. Its cloud nodes never boot, so a job on them stays CONFIGURING."""

import importlib.util
import itertools
import json
import time

import pytest

from slurm_burst.config.load import parse_config
from slurm_burst.demo.private_slurm import PrivateSlurm, slurm_version
from slurm_burst.slurm.connect import connect

HAS_PYSLURM = importlib.util.find_spec("pyslurm") is not None
needs_pyslurm = pytest.mark.skipif(not HAS_PYSLURM, reason="pyslurm is not installed")

HOSTILE = [
    "State=IDLE NodeName=other RealMemory=9 Partitions=x",
    "x InstanceId=i-forged InstanceType=big",
    "x [x@1]",
    "x [root@1700000000] Comment=y Extra=z",
    "one\ntwo\n\nNodeName=ghost State=IDLE\n",
    '"quoted"',
    "'it's' \"half",
    "a+=b,c|d %s $(true) \\n; -x",
    "größe 節点 \x1b[31m\t.",
    "caf\udce9 \udcff",  # bytes that are not UTF-8
    "long " * 200,
]


def as_read(text):
    return text.encode(errors="surrogateescape").decode(errors="replace")


def config_text(client, slurm_conf):
    source = {"cloud": "local", "directory": str(slurm_conf.parent)}
    queues = {"q": {"resources": {"r": {"max_nodes": 1, "sources": [source]}}}}
    return json.dumps(
        {"cluster": "test", "slurm": {"client": client, "conf": str(slurm_conf)}, "queues": queues}
    )


def connect_to(client, slurm_conf):
    path = str(slurm_conf.with_name("slurm-burst.yaml"))
    return connect(parse_config(config_text(client, slurm_conf).encode(), path), path)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


class Cluster(PrivateSlurm):
    def __init__(self, cloud_nodes, **options):
        settings = {
            "ResumeProgram": "/bin/true",
            "SuspendProgram": "/bin/true",
            "ResumeTimeout": 3600,
            "SuspendTimeout": 3600,
            "SuspendTime": 3600,
            "ResumeRate": 0,
            "SuspendRate": 0,
            "PrivateData": "cloud" if slurm_version() < (23, 2) else None,
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1",
        }
        super().__init__(settings=settings, **options)
        # Not `include`: no slurmd runs for these, so they need no ports.
        self.include_file.write_text(
            f"NodeName=c[1-{cloud_nodes}] CPUs=2 RealMemory=900 Features=red,round State=CLOUD\n"
            f"PartitionName=cloud Nodes=c[1-{cloud_nodes}] Default=YES\n"
            f"PartitionName=secret Nodes=c[1-{cloud_nodes}] Hidden=YES\n"
        )
        self._names = (f"c{number}" for number in range(1, cloud_nodes + 1))

    def fresh_nodes(self, count):
        """Ones that no other case has touched."""
        return list(itertools.islice(self._names, count))

    def sbatch(self, *options, script="true"):
        output = self.run("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap={script}").stdout
        return int(output)

    def update(self, *words):
        self.run("scontrol", "update", *words)
