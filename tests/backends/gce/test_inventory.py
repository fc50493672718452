import json
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slurm_burst.backends.gce import deletion, names
from slurm_burst.backends.types import Cause, CloudError, Health, OwnerTags, Shape, Status

A, B = "us-central1-a", "us-central1-b"
CLUSTERS = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", fullmatch=True)


def in_both_zones(gce):
    return [gce.launch(zones=zone).instances[0] for zone in (A, B)]


def test_a_listing_follows_every_page(gce, cloud):
    cloud.page_size = 2
    launched = gce.launch(7).instances
    assert gce.backend.list_instances().instances == launched


def test_an_unreachable_zone_is_unknown_and_not_empty(gce, cloud):
    in_a, in_b = in_both_zones(gce)
    cloud.unreachable_zones.add(A)
    listing = gce.backend.list_instances()
    assert (listing.instances, listing.unreachable_zones) == ((in_b,), {A})
    assert gce.backend.describe_instances([in_a, in_b]) == [in_b]
    assert list(gce.backend.terminate([in_a, in_b])) == [in_a.id]


@pytest.mark.parametrize(
    ("status", "reason", "lacks"),
    [
        (401, "authError", "credentials"),
        (403, "forbidden", "permission"),
        (403, "accessNotConfigured", ""),
        (403, "rateLimitExceeded", ""),
        (400, "invalid", ""),
    ],
)
def test_what_the_caller_lacks_goes_by_the_status_and_reason(gce, cloud, status, reason, lacks):
    # The SDK itself answers a 401 by renewing its token and asking again.
    cloud.scripted_errors += [("regions.get", status, reason)] * 5
    with pytest.raises(CloudError, match=reason) as raised:
        gce.backend.list_instances()
    assert raised.value.refusal.lacks == lacks


def test_a_throttled_listing_fails_whole(gce, cloud):
    in_both_zones(gce)
    cloud.rate_quotas["list"] = 0
    with pytest.raises(CloudError, match="rateLimitExceeded") as raised:
        gce.backend.list_instances()
    assert raised.value.refusal.cause is Cause.THROTTLED


def test_regions_and_clusters_with_like_names_do_not_see_each_other(gce):
    backends = [gce.connect(OwnerTags(cluster, "0123456789ab")) for cluster in ("HPC.1", "hpc_1", "hpc.1")]
    launched = [backend.launch(gce.request()).instances for backend in backends]
    assert [backend.list_instances().instances for backend in backends] == launched
    assert (
        gce.connect(OwnerTags("hpc_1", "0123456789ab"), region="europe-west4").list_instances().instances
        == ()
    )


@given(CLUSTERS, CLUSTERS)
@example("a", "a-b")
@example("A", names.distinct_label("A"))
def test_any_two_cluster_names_give_valid_and_distinct_marks(one, other):
    assert re.fullmatch(r"[a-z0-9_-]{1,63}", names.distinct_label(one))
    [name] = names.instance_names(one, "token", 1)
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", f"{name}000")
    if one != other:
        assert names.distinct_label(one) != names.distinct_label(other)
        assert not name.startswith(names.prefix(other))


@pytest.mark.parametrize(
    ("by", "state", "status", "words", "reclaimed"),
    [
        ("reclaim", "gone", Status.GONE, "preempted", True),
        ("reclaim", "stopped", Status.STOPPED, "preempted", True),
        ("hand", "gone", Status.GONE, "deleted", False),
        ("guest", "stopped", Status.STOPPED, "powered itself off", False),
    ],
)
def test_an_ended_spot_instance_says_why(gce, cloud, by, state, status, words, reclaimed):
    [instance] = gce.launch(capacity="spot").instances
    cloud.end(instance.id, by, state)
    [now] = gce.backend.describe_instances([instance])
    assert (now.status, now.reclaimed) == (status, reclaimed)
    assert words in now.message
    assert gce.backend.list_instances().instances == (() if state == "gone" else (now,))


def test_a_404_alone_is_believed_only_of_an_instance_old_enough_to_show(gce, cloud):
    cloud.records_preemptions = False
    [instance] = gce.launch(capacity="spot").instances
    cloud.end(instance.id, "reclaim")
    assert gce.backend.describe_instances([instance]) == []
    [now] = gce.backend.describe_instances([replace(instance, launched_at=time.time() - 60)])
    assert (now.status, now.reclaimed) == (Status.GONE, True)


def test_the_wrong_project_does_not_make_instances_gone(gce):
    [instance] = gce.launch().instances
    with pytest.raises(CloudError, match="notFound"):
        gce.connect(project="typo").describe_instances([replace(instance, launched_at=0)])


def test_looking_up_thousands_takes_a_few_calls(gce, cloud):
    instances = gce.launch(2000).instances
    for instance in instances[:500]:
        cloud.end(instance.id)
    cloud.calls.clear()
    statuses = {i.id: i.status for i in gce.backend.describe_instances(instances)}
    assert [statuses[i.id] for i in instances] == [Status.GONE] * 500 + [Status.RUNNING] * 1500
    assert len(cloud.calls) < 10


def test_health_tells_repairs_and_maintenance_but_not_a_live_migration(gce, cloud):
    cloud.add_template("migrates", scheduling={"onHostMaintenance": "MIGRATE"})
    instances = repaired, due, _ = gce.launch(3).instances
    [migrating] = gce.launch(instance_template="migrates").instances
    cloud.machines[repaired.id].impaired = True
    cloud.machines[due.id].maintenance_at = cloud.machines[migrating.id].maintenance_at = 2e9
    health = gce.backend.health([*instances, migrating])
    assert health.pop(repaired.id).impaired.startswith("REPAIRING")
    assert health == {due.id: Health(maintenance_at=2e9)}


def test_a_delete_whose_operation_fails_is_reported_and_sent_again(gce, cloud):
    instances = gce.launch().instances
    cloud.failing_deletes = 1
    assert gce.backend.terminate(instances) == {}
    assert len(cloud.live()) == 1
    assert gce.backend.terminate(instances)[instances[0].id].message.startswith("INTERNAL_ERROR")
    assert cloud.live() == []


def test_a_running_delete_is_not_sent_again(gce, cloud):
    cloud.ending_time = 3600
    instances = gce.launch(capacity="spot").instances
    assert gce.backend.terminate(instances) == gce.backend.terminate(instances) == {}
    assert cloud.count("terminate") == 1
    [listed] = gce.backend.list_instances().instances
    assert (listed.status, listed.reclaimed) == (Status.ENDING, False)


def test_deletes_stop_at_the_first_sign_of_the_rate_quota(gce, cloud):
    instances = gce.launch(100).instances
    cloud.rate_quotas["write"] = 0
    refusals = gce.backend.terminate(instances)
    assert [refusal.cause for refusal in refusals.values()] == [Cause.THROTTLED] * 100
    assert cloud.count("terminate") <= 10


def test_deletes_leave_part_of_the_rate_quota_for_launches(gce, cloud, monkeypatch):
    minutes = [deletion.start_of_minute()]
    monkeypatch.setattr(deletion, "start_of_minute", lambda: minutes[-1])
    backend, instances = gce.connect(), gce.launch(1300).instances
    refusals = backend.terminate(instances)
    assert {refusal.cause for refusal in refusals.values()} == {Cause.THROTTLED}
    assert set(refusals) == {machine.id for machine in cloud.live()}
    assert 0 < cloud.count("terminate") <= 1200
    minutes.append(minutes[0] + 60)
    assert backend.terminate([instance for instance in instances if instance.id in refusals]) == {}
    assert cloud.live() == []


T4 = {"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]}


@pytest.mark.parametrize(
    ("properties", "shape"),
    [
        ({}, Shape("n2-custom-6-12288", 6, 2, 12288, "x86_64")),
        ({}, Shape("t2a-standard-16", 16, 1, 65536, "arm64")),
        ({}, Shape("a3-highgpu-8g", 208, 2, 1916928, "x86_64", 8, "h100", "nvidia", 2, (), 384000)),
        ({}, Shape("h3-standard-88", 88, 1, 360448, "x86_64", sockets=2)),
        ({}, Shape("n2-custom-64-65536", 64, 2, 65536, "x86_64")),
        ({}, Shape("n2-custom-80-81920", 80, 2, 81920, "x86_64", sockets=2)),
        (
            {"advancedMachineFeatures": {"visibleCoreCount": 20}},
            Shape("n2-custom-80-81920", 40, 2, 81920, "x86_64"),
        ),
        (
            {"disks": [{"boot": True}, {"type": "SCRATCH"}]},
            Shape("n2-standard-4", 4, 2, 16384, "x86_64", local_disk_mib=384000),
        ),
        (T4, Shape("n1-standard-8", 8, 2, 30720, "x86_64", 2, "t4", "nvidia")),
        ({"advancedMachineFeatures": {"threadsPerCore": 1}}, Shape("c2-standard-16", 8, 1, 65536, "x86_64")),
        (
            {"advancedMachineFeatures": {"threadsPerCore": 1}},
            Shape("t2d-standard-16", 16, 1, 65536, "x86_64"),
        ),
        (
            {"advancedMachineFeatures": {"visibleCoreCount": 3}},
            Shape("c2-standard-16", 6, 2, 65536, "x86_64"),
        ),
    ],
)
def test_shapes_come_from_the_type_and_the_template(gce, cloud, properties, shape):
    cloud.add_template("shaped", **properties)
    assert gce.backend.shapes(gce.source(instance_template="shaped", machine_types=shape.type)) == [shape]


@pytest.mark.parametrize(
    "content", [None, "not json", "[]", "{}", '{"type": "service_account"}', '{"type": "external_account"}']
)
def test_a_bad_credentials_file_is_an_error_until_it_is_mended(gce, cloud, tmp_path, monkeypatch, content):
    good = Path(cloud.environment()["GOOGLE_APPLICATION_CREDENTIALS"]).read_text()
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "unused.json"))
    path = tmp_path / "key.json"
    if content:
        path.write_text(content)
    backend = gce.connect(credentials_file=str(path))
    with pytest.raises(CloudError) as raised:
        backend.list_instances()
    assert raised.value.refusal.lacks == "credentials"
    assert raised.value.refusal.cause is Cause.MISCONFIGURED
    path.write_text(good)
    assert backend.list_instances().instances == ()


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_workload_identity_file_works(gce, cloud, tmp_path):
    (tmp_path / "token").write_text("from-the-sites-provider")
    federation = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.guest_url}/token",
        "credential_source": {"file": str(tmp_path / "token")},
    }
    (tmp_path / "federation.json").write_text(json.dumps(federation))
    made = gce.launch().instances
    assert gce.connect(credentials_file=str(tmp_path / "federation.json")).list_instances().instances == made


def test_a_token_endpoint_that_refuses_connections_is_an_outage(gce, cloud, tmp_path):
    key = json.loads(Path(cloud.environment()["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())
    (tmp_path / "key.json").write_text(json.dumps({**key, "token_uri": f"{cloud.url}/token"}))
    instances = gce.launch().instances
    cloud.go_offline()
    with pytest.raises(CloudError, match="TransportError") as raised:
        gce.connect(credentials_file=str(tmp_path / "key.json")).describe_instances(instances)
    assert raised.value.refusal.cause is Cause.UNREACHABLE
