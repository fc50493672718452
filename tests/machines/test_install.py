"""docs/install.md, command by command, from an existing cluster to a first job on each cloud."""

from tests.machines.harness.image import USER, switch_off_probes


def test_the_guide_leads_to_a_first_job(bed, cloud):
    bed.start_site(on_premises=1)
    bed.follow_guide(1)
    switch_off_probes(bed.controller)
    bed.follow_guide(3)
    # The guide's commands use the starter config's names.
    resources = {"c16": {"max_nodes": 2, "sources": [bed.source(cloud)]}}
    bed.write_config({"queues": {"cloud": {"resources": resources}}})
    bed.follow_guide(4)
    bed.follow_guide(5)
    bed.follow_guide(6, without="--gres|systemctl|slurm-burst check")
    bed.cluster.copy_config()
    bed.follow_guide(6, only="systemctl")
    bed.cluster.restart_slurmd()
    assert "0 errors" in bed.follow_guide(6, only="slurm-burst check")

    assert bed.follow_guide(7).splitlines()[-1].startswith("cloud-c16-")

    assert bed.srun("whoami").stdout == f"{USER}\n"
    assert bed.login.run("srun", "hostname", user=USER).stdout == "own1\n"
    bed.wait_for_zero()
