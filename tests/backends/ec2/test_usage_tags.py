import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slurm_burst.backends import tagging
from slurm_burst.backends.ec2.usage_tags import tag_value
from slurm_burst.backends.tags import JOB_TAG, OWNER_TAG, USER_TAG, UsageTags
from slurm_burst.backends.types import Cause

BUSY = UsageTags("cpu-1", "7", "physics", "Ada.L@example.org")


def tag_all(ec2, instances):
    return ec2.backend.tag([(instance, BUSY) for instance in instances])


TEXTS = st.text("aAwWsS:=+-@ _é\n\x01<&\u202e", max_size=6)


@given(TEXTS, TEXTS)
@example("a\x01", tag_value("a\x01"))
@example("\udc80", "\udc81")
@example("=1+1", "AWS:x")
def test_values_are_harmless_and_distinct(one, other):
    assert re.fullmatch(r"(?!(?i:aws:))(\w[\w+=.:/@ -]{0,255})?", tag_value(one))
    assert (tag_value(one) == tag_value(other)) == (one == other)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tags: tags.pop(OWNER_TAG), "NotOurs"),
        (lambda tags: tags.update({USER_TAG: "theirs"}), f"has set {USER_TAG}"),
        (lambda tags: tags.update({f"k{n}": "" for n in range(41)}), "has 47 tags"),
    ],
)
def test_tags_that_an_admin_has_changed_stay_as_they_are(ec2, change, words):
    changed, full = ec2.launch(2).instances
    change(ec2.machines[changed.id].tags)
    ec2.machines[full.id].tags.update({f"k{n}": "" for n in range(40)})
    before = dict(ec2.machines[changed.id].tags)
    [(id, refusal)] = tag_all(ec2, [changed, full]).items()
    assert (id, refusal.cause, words in refusal.message) == (changed.id, Cause.MISCONFIGURED, True)
    assert ec2.machines[changed.id].tags == before
    assert ec2.machines[full.id].tags[USER_TAG] == BUSY.user


def test_a_new_instance_that_ec2_does_not_show_whole_is_worth_another_try(ec2):
    [instance] = ec2.launch(1).instances
    machine, ec2.listing_lag = ec2.machines[instance.id], 60
    assert tag_all(ec2, [instance])[instance.id].cause is Cause.UNKNOWN
    ec2.listing_lag, tags, machine.tags = 0, machine.tags, {}
    assert tag_all(ec2, [instance])[instance.id].cause is Cause.UNKNOWN
    machine.tags = tags
    assert tag_all(ec2, [instance]) == {}


def test_a_large_fleet_is_tagged_in_parts_and_never_throttled(ec2):
    instances = ec2.launch(300).instances
    ec2.enable_buckets()
    refusals = tag_all(ec2, instances)
    assert [refusal.cause for refusal in refusals.values()] == [Cause.THROTTLED] * 250
    assert {m.id for m in ec2.live() if JOB_TAG not in m.tags} == refusals.keys()
    assert (ec2.throttled, ec2.count("list")) == (0, 1)


def test_a_slow_cloud_does_not_hold_the_call(ec2, monkeypatch):
    monkeypatch.setattr(tagging, "_LONGEST_CALL", 0.1)
    instances, ec2.call_latency = ec2.launch(30).instances, 0.2
    assert list(tag_all(ec2, instances).values()).count(tagging.PACED) >= 22


def test_without_the_permission_it_stops_at_once_and_check_says_what_to_add(ec2):
    instances, ec2.denied = ec2.launch(30).instances, {"CreateTags"}
    refusals = tag_all(ec2, instances)
    assert [(r.lacks, "TagUsageOfOurs" in r.message) for r in refusals.values()] == [
        ("permission", True)
    ] * 30
    assert len(ec2.asked("CreateTags")) <= 8
    [finding] = [each for each in ec2.setup.check([ec2.use()])[0] if each.level != "note"]
    assert (finding.level, "TagUsageOfOurs" in finding.fix) == ("warning", True)


@pytest.mark.parametrize(
    ("keys", "words"), [([JOB_TAG], f"sets {JOB_TAG}"), ([f"k{n}" for n in range(39)], "40 tags may leave")]
)
def test_check_minds_a_templates_own_tags(ec2, keys, words):
    tags = [{"ResourceType": "instance", "Tags": [{"Key": key, "Value": "x"} for key in keys]}]
    ec2.account.add_template("tagged", TagSpecifications=tags)
    [findings] = ec2.setup.check([ec2.use(launch_template="tagged", tags={"team": "hpc"})])
    assert [words in each.problem for each in findings if each.level != "note"] == [True]
