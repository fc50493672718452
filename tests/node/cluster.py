"""A real Slurm whose cloud nodes the test binds, as the daemon would."""

import itertools
from contextlib import contextmanager

from slurm_burst.daemon.address_list import LABEL
from slurm_burst.demo.private_slurm import PrivateSlurm
from slurm_burst.slurm.scontrol import Scontrol
from tests.node.guest import until


class Cluster(PrivateSlurm):
    def __init__(self, on_premises=0, cpus=2, **settings):
        super().__init__(
            on_premises,
            settings={
                "ResumeProgram": "/bin/true",
                "SuspendProgram": "/bin/true",
                "SuspendTimeout": 600,
                "ResumeTimeout": 600,
                "ResumeRate": 0,
                "SuspendRate": 0,
                "PrivateData": "cloud",
                "SlurmctldParameters": "power_save_interval=1",
                "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
                **settings,
            },
        )
        self.include(
            f"NodeName=c[1-24] CPUs={cpus} State=CLOUD\n"
            "PartitionName=cloud Nodes=c[1-24] Default=YES SuspendTime=600\n"
        )
        self._unused = (f"c{number}" for number in itertools.count(1))

    def cold_node(self):
        return next(self._unused)

    def booting_node(self):
        name = self.cold_node()
        if "powering_up" not in self.node(name, "StateComplete"):
            self.update(name, "State=POWER_UP")
            until(lambda: "powering_up" in self.node(name, "StateComplete"), self.logs)
        return name

    def update(self, name, *changes):
        self.run("scontrol", "update", f"NodeName={name}", *changes)

    def bind(self, name, id):
        named = [f"InstanceId={id}", "InstanceType=small"] if self.version >= (23, 11) else []
        self.update(name, "NodeAddr=127.0.0.1", f"NodeHostname={id}", *named)

    @contextmanager
    def address_list(self, text):
        """Without one, instances read every node."""
        Scontrol(str(self.conf)).keep_triggers(LABEL, [text])
        try:
            yield
        finally:
            Scontrol(str(self.conf)).keep_triggers(LABEL, [])

    def node(self, name, field):
        return self.run("sinfo", "-hN", "-n", name, "-O", f"{field}:0").stdout.partition("\n")[0].strip()

    def is_up(self, name):
        return not any(flag in self.node(name, "StateComplete") for flag in ("power", "not_responding"))

    def submit(self, script, *options):
        return self.run("sbatch", "--parsable", "-o/dev/null", *options, f"--wrap={script}").stdout.strip()

    def job(self, id, format="%T"):
        return self.run("squeue", "-hr", "-tall", "-j", id, "-o", format).stdout.strip()
