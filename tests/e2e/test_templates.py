"""From a config with no pre-built template to a finished job, with only the permissions that `iam` prints."""

import json
import re

import pytest

from tests.standins.ec2_account import SECURITY_GROUP


@pytest.mark.long
def test_templates_apply_check_and_conf_lead_to_a_job_on_both_clouds(site):
    ec2, gce = site.ec2, site.gce
    sources = {
        "aws": ec2.source(template={"image": ec2.image, "security_groups": SECURITY_GROUP}),
        "gcp": gce.managed_source(),
    }
    resources = {
        cloud: {"max_nodes": 2, "placement": "cluster", "sources": [s]} for cloud, s in sources.items()
    }
    site.start({"queues": {"q": {"resources": resources}}}, daemon=False)
    assert site.burst("check", check=False).stdout.count("has not been made yet") == 2

    assert "2 changes made" in site.burst("templates", "apply").stdout
    assert "0 errors" in site.burst("check").stdout
    site.write_include()
    site.restart_slurmctld()
    site.start_daemon()
    jobs = {
        cloud: site.sbatch("echo $SLURM_JOB_NODELIST", "--nodes=2", f"--constraint={cloud}")
        for cloud in sources
    }
    for cloud, job in jobs.items():
        site.wait_for_job(job)
        assert site.output(job) == f"q-{cloud}-[1-2]\n"
    assert all(machine.boot_script for standin in (ec2, gce) for machine in standin.machines.values())
    site.wait_for_zero()
    assert "2 changes made" in site.burst("templates", "destroy", "--yes").stdout

    statements = json.loads(site.burst("iam", "aws").stdout)["Statement"]
    allowed = {action.partition(":")[2] for statement in statements for action in statement["Action"]}
    assert {"CreateFleet", "TerminateInstances"} <= {call.action for call in ec2.calls} <= allowed
    script = site.burst("iam", "gcp").stdout
    granted = set(re.findall(r"compute\.\w+\.\w+", script))
    granted |= {"iam.serviceAccounts.actAs"} if "roles/iam.serviceAccountUser" in script else set()
    used = {permission for permission, _ in gce.permissions_used}
    assert {"compute.instances.create", "compute.instances.delete"} <= used <= granted
