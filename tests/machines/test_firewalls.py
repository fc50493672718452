"""nftables drops one of the two ports that a node does not need in order to register."""

import pytest

from tests.harness.site import one_queue
from tests.machines.harness.image import USER

pytestmark = pytest.mark.long


def dropping(packets):
    chain = f"type filter hook input priority 0; {packets} drop;"
    return f"table inet firewall {{\nchain input {{\n{chain}\n}}\n}}\n"


def problems(bed):
    return "\n".join(bed.status()["problems"].values())


def test_slurmds_port(bed):
    open_image = bed.image
    bed.image = bed.image.changed(
        {"/etc/nftables.conf": dropping("tcp dport 6818")}, "systemctl enable nftables"
    )
    bed.start(one_queue(bed.source("aws"), max_nodes=1) | {"sync": {"boot_failures": 2, "backoff": 600}})
    words = "cannot reach slurmd on port 6818"

    trial = bed.burst("test-node", "q/r", check=False)
    assert f"stopped after 'registered': the controller {words}" in trial.stderr
    assert (trial.returncode, "cleaned up" in trial.stdout, bed.live()) == (1, True, [])

    bed.burst("retry")
    job = bed.sbatch("echo ran", "--no-requeue")
    bed.wait_until(lambda: words in problems(bed))
    assert "open SlurmdPort" in bed.burst("why", str(job)).stdout
    bed.wait_until(lambda: "stopped after boot failures" in bed.job(job, "admin_comment"), patience=240)
    bed.wait_until(lambda: not bed.live())
    assert (bed.job_state(job), len(bed.ec2.machines), words in problems(bed)) == ("PENDING", 3, True)

    bed.image = open_image
    bed.burst("retry")
    bed.wait_for_job(job)
    assert (bed.output(job), bed.status()["health"]) == ("ran\n", "healthy")


def test_sruns_ports(bed):
    config = one_queue(bed.source("aws"), max_nodes=1)
    config["queues"]["q"]["idle_time"] = 3600
    bed.start(config)
    assert "srun ran" in bed.burst("test-node", "q/r").stdout
    for host in (bed.controller, bed.login):
        host.run(
            "nft", "-f", "-", input=dropping(f"ip saddr != {bed.controller.address} tcp dport 60001-60100")
        )

    trial = bed.burst("test-node", "q/r", check=False)
    assert "cannot reach srun at controller ports 60001-60100" in trial.stderr
    assert (trial.returncode, "cleaned up" in trial.stdout, bed.live()) == (1, True, [])

    bed.burst("retry")
    done = bed.login.run("srun", "--partition=q", "true", user=USER, check=False, timeout=180)
    assert "cannot reach srun" in done.stderr
    bed.wait_for_zero()
    assert f"cannot reach srun at {bed.login.address} port 60" in problems(bed)
    assert "open SrunPortRange" in bed.burst("why", "q-r-1").stdout
