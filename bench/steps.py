"""What it costs a job step that its node first brings /etc/hosts up to date."""

from statistics import median

from bench.sites import SlurmBurst
from slurm_burst.daemon.address_list import LABEL
from slurm_burst.slurm.scontrol import Scontrol

TIME_STEPS = "for i in $(seq 21); do start=$(date +%s%N); srun true; echo $(($(date +%s%N) - start)); done"


def steps(cloud, nodes):
    """The median time of `srun true` in a batch job, with that many nodes in the address list."""
    return {
        "step_ms": _time_steps(cloud, nodes, resolve_names=True),
        "step_without_names_ms": _time_steps(cloud, nodes, resolve_names=False),
    }


def _time_steps(cloud, nodes, resolve_names):
    with SlurmBurst(cloud) as site:
        site.install({"r": (1, site.standin.types[:1])}, node={"resolve_names": resolve_names})
        site.wait_for_job(site.sbatch("true"))
        # The daemon would put back the true list, of one node.
        site.stop_daemon()
        entries = [f"cloud-c16-{n},10.0.{n // 250}.{n % 250},i-{n:017x}" for n in range(nodes)]
        texts = [" ".join(entries[start : start + 500]) for start in range(0, nodes, 500)]
        Scontrol(str(site.slurm.conf)).keep_triggers(LABEL, texts)
        job = site.sbatch(TIME_STEPS)
        site.wait_for_job(job)
        return median(map(int, site.output(job).split())) / 1e6
