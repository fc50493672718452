"""A user's job saves its work on a spot notice, also while systemd is shutting the instance down."""

import pytest

from tests.harness.site import one_queue
from tests.machines.harness.image import HOME, USER

# The first run saves for 5 s and exits with an error. Each run says where it is, also from a step.
JOB = """\
#!/bin/bash
#SBATCH --signal=B:USR1@60
trap 'sleep 5; echo saved; exit 1' USR1
show='. /run/slurm-burst-node/env; echo $SLURM_BURST_CLOUD $SLURM_BURST_CAPACITY $SLURM_BURST_INSTANCE_TYPE'
eval "$show"
srun sh -c "$show"
[ "$SLURM_RESTART_COUNT" ] && exit 0
echo working
sleep 600 &
wait
"""


@pytest.mark.parametrize(
    "kind", [pytest.param("container", marks=pytest.mark.long), pytest.param("qemu", marks=pytest.mark.qemu)]
)
def test_a_job_saves_on_its_signal_and_runs_again_before_the_job_that_depends_on_it(bed, cloud, kind):
    settings = {}
    if kind == "qemu":
        bed.use_qemu()
        settings["ProctrackType"] = "proctrack/cgroup"
    bed.start(one_queue(bed.source(cloud, capacity="spot"), max_nodes=2), settings=settings)
    bed.login.write(f"{HOME}/job", JOB, owner=USER)
    submit = ["sbatch", "--parsable", "--partition=q", "--output=job.out", "--open-mode=append", "job"]
    job = int(bed.login.run(*submit, user=USER).stdout)
    after = bed.sbatch("true", f"--dependency=afterok:{job}", "--kill-on-invalid-dep=yes")

    def lines():
        text = bed.login.run(f"cat {HOME}/job.out", check=False).stdout
        return [line for line in text.splitlines() if "slurmstepd" not in line and "***" not in line]

    bed.wait_until(lambda: "working" in lines(), patience=200)
    node = bed.job(job, "NodeList")
    place = f"{cloud} spot {bed.machine_of(node).type}"
    bed.reclaim(node)
    bed.wait_for_job(after, patience=200)
    assert lines() == [place, place, "working", "saved", place, place]
    assert bed.job(job, "RestartCnt") == "1"
