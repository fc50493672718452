"""A Slurm whose jobs wait in `own`, which is down, and start once they have the partition `cloud`."""

import re

from slurm_burst.slurm.scontrol import Scontrol
from slurm_burst.slurm.types import NO_ADDRESS
from slurm_burst.slurm.waiting import WaitingJobsClient
from tests.slurm.cluster import Cluster

_HARDWARE = "Sockets=2 CoresPerSocket=4 RealMemory=8192 TmpDisk=5000 Gres=gpu:a100:4,fpga:1 State=CLOUD"


class WaitingSite(Cluster):
    """No node boots, so a job that starts stays CONFIGURING. `partitions` are more lines for slurm.conf."""

    def __init__(self, *partitions, on_premises=0, **settings):
        super().__init__(1, on_premises=on_premises)
        general = {"GresTypes": "gpu,fpga", "SelectTypeParameters": "CR_Core_Memory", "DefMemPerCPU": 10}
        self.configure(general | {"Licenses": "ansys:3,matlab:5"} | settings)
        lines = [
            # slurmctld would look up the name of a node that has no address.
            f"NodeName=o[1-8],c[1-8] NodeAddr={','.join([NO_ADDRESS] * 16)} {_HARDWARE}",
            "PartitionName=own Nodes=o[1-8] Default=YES State=DOWN",
            "PartitionName=cloud Nodes=c[1-8]",
            *(f"PartitionName={partition}" for partition in partitions),
        ]
        self.include_file.write_text("\n".join([*lines, ""]))
        gres = "NodeName=o[1-8],c[1-8] Name=gpu Type=a100 File=/dev/nvidia[0-3]\n"
        (self.directory / "gres.conf").write_text(gres)
        self.scontrol = Scontrol(str(self.conf))
        self.client = WaitingJobsClient(self.scontrol.commands, self.scontrol.settings)

    def read(self, only="", partitions=("own",), queues=("cloud",)):
        return self.client.waiting_jobs(partitions, queues, str(only))

    def waiting(self, id, **options):
        (found,) = self.read(id, **options).jobs
        return found

    def shown(self, id, field):
        """A field of `scontrol show job`. Empty if Slurm shows none."""
        found = re.search(rf"(?<!\S){field}=(\S*)", self.run("scontrol", "show", "job", str(id)).stdout)
        return found[1].replace("(null)", "") if found else ""

    def sbatch_as(self, user, *options):
        """Needs root."""
        return self.sbatch(f"--uid={user}", "--chdir=/", *options)

    def cancel_all(self):
        if ids := self.run("squeue", "-a", "-h", "-o", "%F").stdout.split():
            self.run("scancel", *set(ids))
