import json

from slurm_burst.backends.registry import permissions
from slurm_burst.backends.tags import OWNER_TAG, USAGE_TAGS, UsageTags
from tests.standins.ec2_iam import allows, arn, beyond_policy

OURS = {"aws:ResourceTag/slurm-burst-cluster": "hpc1"}


def actions(policy):
    return {action for statement in json.loads(policy)["Statement"] for action in statement["Action"]}


def test_the_policy_allows_every_call_and_no_other_action(ec2):
    ec2.account.add_reservation("cr-01", "c6i.large", ec2.zones[0], 4)
    common = {"price_per_hour": None, "pricing_endpoint_url": ec2.url, "quotas_endpoint_url": ec2.url}
    template = {"instance_profile": "nodes", "key_pair": "admin"}
    ec2.apply(template={})
    uses = [
        ec2.apply(template=template, grouped=True, capacity_reservation="cr-01", **common),
        ec2.use(capacity="spot", resource="spot", **common),
    ]
    ec2.setup.check(uses)
    for use in uses:
        request = ec2.request(2, use.source, together=True, group="job-1" if use.grouped else "")
        instances = ec2.backend.launch(request).instances
        ec2.backend.prices(use.source, request.offerings)
        ec2.backend.health(ec2.backend.describe_instances(instances))
        assert ec2.backend.tag([(instances[0], UsageTags("cpu-1", job="7"))]) == {}
        ec2.backend.console(instances[0])
        ec2.backend.terminate(instances)
    ec2.backend.delete_group("job-1")
    ec2.setup.delete_template(ec2.setup.templates()[0].name)

    policy = permissions("aws", "hpc1", uses)
    assert beyond_policy(policy, ec2) == []
    implied = {"PassRole", "CreateServiceLinkedRole"}
    assert {action.split(":")[1] for action in actions(policy)} == {
        call.action for call in ec2.calls
    } | implied
    assert len("".join(policy.split())) < 6144  # IAM's limit for a managed policy
    assert "ec2:TerminateInstances" in " ".join(beyond_policy(permissions("aws", "hpc2", uses), ec2))


def test_other_peoples_things_are_out_of_reach(ec2):
    policy = permissions("aws", "hpc1", [ec2.use()])
    assert allows(policy, "ec2:TerminateInstances", arn("instance"), OURS)
    assert not allows(policy, "ec2:TerminateInstances", arn("instance"))
    assert not allows(policy, "ec2:CreateTags", arn("instance"))
    assert not allows(policy, "ec2:RunInstances", arn("instance"))
    assert not allows(policy, "ec2:RunInstances", arn("subnet", "subnet-other"))
    assert {action.split(":")[0] for action in actions(policy)} == {"ec2"}
    assert not actions(policy) & {"ec2:CreateLaunchTemplate", "ec2:CreatePlacementGroup"}


def test_only_the_usage_tags_of_our_own_instances_may_change(ec2):
    policy, usage = permissions("aws", "hpc1", [ec2.use()]), {"aws:TagKeys": USAGE_TAGS}
    assert allows(policy, "ec2:CreateTags", arn("instance"), OURS | usage)
    assert not allows(policy, "ec2:CreateTags", arn("instance"), usage)
    assert not allows(policy, "ec2:CreateTags", arn("volume"), OURS | usage)
    for other in (OWNER_TAG, "team"):
        keys = {"aws:TagKeys": [*USAGE_TAGS, other]}
        assert not allows(policy, "ec2:CreateTags", arn("instance"), OURS | keys)
    assert "ec2:DeleteTags" not in actions(policy)


def test_only_the_named_role_and_key_may_be_used(ec2):
    key = "arn:aws-cn:kms:cn-north-1:1:key/k"
    use = ec2.use(region="cn-north-1", instance_role="hpc/node", template={"root_volume": {"kms_key": key}})
    statements = {s["Sid"]: s for s in json.loads(permissions("aws", "hpc1", [use]))["Statement"]}
    assert statements["PassNodeRole"]["Resource"] == ["arn:aws-cn:iam::*:role/hpc/node"]
    assert statements["EncryptDisks"]["Resource"] == [key]
