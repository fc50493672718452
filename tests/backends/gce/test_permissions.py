import subprocess
import sys

import pytest

from slurm_burst.backends.gce import iam
from slurm_burst.backends.registry import permissions
from slurm_burst.backends.tags import UsageTags
from tests.standins.gce_iam import allows, beyond_roles

A = "us-central1-a"
NODES = "nodes@my-project.iam.gserviceaccount.com"
PLAIN = {"template": {"image_family": "slurm-node"}}
RICH = {
    "machine_types": "n1-standard-8",
    "template": {
        "image": "slurm-node",
        "service_account": NODES,
        "network_tags": "slurm",
        "external_ip": True,
        "gpus": {"type": "nvidia-tesla-t4"},
    },
}


def live_a_whole_life(gce, grouped, **settings):
    use = gce.use(grouped=grouped, **settings)
    setup, backend = gce.setup(), gce.backend
    setup.check([use])
    if wanted := setup.wanted_template(use):
        setup.put_template(wanted)
    backend.shapes(use.source)
    gce.cloud.operation_time, gce.cloud.listing_lag = 0.1, 60
    instances = gce.launch(2, together=True, group="job-1" if grouped else "", **settings).instances
    gce.cloud.listing_lag, gce.cloud.failing_deletes = 0, 1
    backend.health(instances)
    assert backend.tag([(instances[0], UsageTags("cpu-1"))]) == {}
    backend.console(instances[0])
    backend.terminate(instances)
    backend.terminate(instances)
    backend.describe_instances(instances)
    for name in backend.list_groups():
        backend.delete_group(name)
    for template in setup.templates() if wanted else ():
        setup.delete_template(template.name)
    return use


@pytest.mark.parametrize(
    ("grouped", "settings"),
    [(False, {}), (False, PLAIN), (True, PLAIN), (False, RICH), (False, {"zones": A, "reservation": "r"})],
)
def test_the_permissions_cover_every_call_and_little_more(gce, cloud, grouped, settings):
    cloud.store(f"projects/my-project/zones/{A}/reservations/r", specificReservation={"count": "2"})
    uses = [live_a_whole_life(gce, grouped, **settings)]
    assert beyond_roles("hpc1", uses, cloud) == []
    if "template" in settings:
        granted = set().union(*(role.permissions for role in iam.roles("hpc1", uses)))
        unused = granted - {permission for permission, _ in cloud.permissions_used}
        assert unused <= {
            "compute.images.get",
            "compute.images.getFromFamily",
            "compute.instanceTemplates.get",
        }


def test_only_our_own_instances_may_be_deleted(gce):
    [instance] = gce.launch().instances
    instances = f"projects/my-project/zones/{A}/instances"
    assert allows("hpc1", [gce.use()], iam.DELETE, f"{instances}/{instance.id}")
    assert not allows("hpc1", [gce.use()], iam.DELETE, f"{instances}/database")
    assert not allows("hpc", [gce.use()], iam.DELETE, f"{instances}/{instance.id}")


def test_the_script_gives_gcloud_each_role_and_binding(gce, tmp_path):
    shared = {**RICH["template"], "subnet": "projects/host/regions/us-central1/subnetworks/hpc"}
    secrets = ("projects/vault/secrets/munge/versions/3",)
    uses = [gce.use(template=shared, secrets=secrets), gce.use(project="second")]
    (tmp_path / "gcloud").write_text('#!/bin/sh\necho "$*"\n[ "$3" != describe ]\n')
    (tmp_path / "gcloud").chmod(0o755)
    environment = {"PATH": str(tmp_path), "CONTROLLER": "user:a@example.com"}
    script = permissions("gcp", "hpc1", uses)
    calls = subprocess.check_output(["/bin/sh", "-c", script], env=environment, text=True).splitlines()
    created = [set(call.split("--permissions=")[1].split(",")) for call in calls if "roles create" in call]
    assert created == [role.permissions for role in iam.roles("hpc1", uses)]
    deleting = [call for call in calls if call.startswith("projects") and "_delete " in call]
    assert [".startsWith('sb-hpc1-" in call for call in deleting] == [True, True]
    assert calls[-3:] == [
        f"iam service-accounts add-iam-policy-binding {NODES} --project=my-project"
        " --member=user:a@example.com --role=roles/iam.serviceAccountUser",
        f"secrets add-iam-policy-binding munge --project=vault --member=serviceAccount:{NODES}"
        " --role=roles/secretmanager.secretAccessor",
        "compute networks subnets add-iam-policy-binding hpc --project=host --region=us-central1"
        " --member=user:a@example.com --role=roles/compute.networkUser",
    ]


def test_settings_and_offline_checks_load_no_sdk():
    code = "import sys, slurm_burst.backends.gce.offline; sys.exit('google.auth' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
