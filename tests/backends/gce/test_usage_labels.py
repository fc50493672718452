import time
from collections import Counter
from unittest.mock import Mock

import pytest

from slurm_burst.backends.gce import usage_labels
from slurm_burst.backends.tags import CLUSTER_TAG, JOB_TAG, OWNER_TAG, USER_TAG, UsageTags
from slurm_burst.backends.types import Cause

BUSY = UsageTags("cpu-1", "7", "physics", "ada")


@pytest.fixture
def instance(gce):
    return gce.launch(tags={"team": "hpc"}).instances[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda labels: labels.pop(OWNER_TAG), "NotOurs"),
        (lambda labels: labels.pop(CLUSTER_TAG), "NotOurs"),
        (lambda labels: labels.update({USER_TAG: "theirs"}), f"has set {USER_TAG}"),
        (lambda labels: labels.update({f"k{n}": "" for n in range(61 - len(labels))}), "has 61 tags"),
    ],
)
def test_labels_that_an_admin_has_changed_stay_as_they_are(gce, cloud, instance, change, words):
    change(cloud.machines[instance.id].tags)
    before = dict(cloud.machines[instance.id].tags)
    refusal = gce.backend.tag([(instance, BUSY)])[instance.id]
    assert (refusal.cause, words in refusal.message) == (Cause.MISCONFIGURED, True)
    assert cloud.machines[instance.id].tags == before


def test_a_change_between_the_read_and_the_write_is_not_undone(gce, cloud, instance, monkeypatch):
    machine, set_labels = cloud.machines[instance.id], cloud.instances_setLabels

    def after_an_admins_change(call):
        machine.tags = {**machine.tags, "keep": "me"}
        return set_labels(call)

    monkeypatch.setattr(cloud, "instances_setLabels", after_an_admins_change)
    assert gce.backend.tag([(instance, BUSY)])[instance.id].cause is Cause.THROTTLED
    assert gce.backend.tag([(instance, BUSY)]) == {}
    assert {"keep": "me", "team": "hpc", JOB_TAG: "7"}.items() <= machine.tags.items()


def test_a_slow_change_cannot_undo_a_later_one(gce, cloud, instance, monkeypatch):
    monkeypatch.setattr(usage_labels, "_PAUSES", (0,))
    idle = UsageTags("cpu-1")
    assert gce.backend.tag([(instance, idle)]) == {}
    cloud.held_label_changes = []
    assert gce.backend.tag([(instance, BUSY)])[instance.id].cause is Cause.UNKNOWN
    assert gce.backend.tag([(instance, idle)])[instance.id].cause is Cause.UNKNOWN
    [finish], cloud.held_label_changes = cloud.held_label_changes, None
    finish()
    assert gce.backend.tag([(instance, idle)]) == {}
    assert cloud.machines[instance.id].tags[JOB_TAG] == ""


def test_a_zone_that_is_down_does_not_stop_the_others(gce, cloud):
    instances = [each for zone in cloud.zones for each in gce.launch(12, zones=zone).instances]
    cloud.unreachable_zones = {cloud.zones[0]}
    refusals = gce.backend.tag([(each, BUSY) for each in instances])
    assert refusals.keys() == {each.id for each in instances[:12]}


def test_labels_take_only_their_share_of_the_rate_quota(gce, cloud, monkeypatch):
    monkeypatch.setattr(usage_labels, "start_of_minute", lambda: 0)
    backend, instances = gce.connect(), gce.launch(130).instances
    refusals = backend.tag([(each, BUSY) for each in instances])
    assert [refusal.cause for refusal in refusals.values()] == [Cause.THROTTLED] * 30
    assert {m.id for m in cloud.live() if JOB_TAG not in m.tags} == refusals.keys()
    calls = len(cloud.calls)
    assert len(backend.tag([(each, BUSY) for each in instances])) == 130
    assert len(cloud.calls) == calls


def test_a_quota_that_is_used_up_ends_the_call(gce, cloud):
    instances = gce.launch(40).instances
    cloud.rate_quotas = {"write": 0}
    refusals = gce.backend.tag([(each, BUSY) for each in instances])
    assert [refusal.cause for refusal in refusals.values()] == [Cause.THROTTLED] * 40
    assert sum(call.action == "instances.setLabels" for call in cloud.calls) <= 8


def test_many_instances_and_their_operations_share_a_few_reads(gce, cloud, monkeypatch):
    def finish_changes(seconds):
        while cloud.held_label_changes:
            cloud.held_label_changes.pop()()

    instances = gce.launch(50, zones=cloud.zones[0]).instances
    monkeypatch.setattr(usage_labels, "time", Mock(wraps=time, sleep=finish_changes))
    cloud.held_label_changes, before = [], len(cloud.calls)
    assert gce.backend.tag([(each, BUSY) for each in instances]) == {}
    assert Counter(call.action for call in cloud.calls[before:]) == {
        "instances.list": 2,
        "instances.setLabels": 50,
        "zoneOperations.list": 2,
    }


def test_an_operation_that_has_expired_blocks_no_later_change(gce, cloud, monkeypatch):
    monkeypatch.setattr(usage_labels, "_PAUSES", (0,))
    (instance,) = gce.launch().instances
    cloud.held_label_changes = []
    assert gce.backend.tag([(instance, UsageTags("cpu-1"))])
    [finish], cloud.held_label_changes = cloud.held_label_changes, None
    finish()
    cloud._operations.clear()
    assert gce.backend.tag([(instance, UsageTags("cpu-1", "7", "physics", "ada"))]) == {}
