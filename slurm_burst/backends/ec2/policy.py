"""The IAM policy that the controller needs for a config."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from slurm_burst.backends.ec2.settings import Ec2Source
from slurm_burst.backends.interface import Use
from slurm_burst.backends.tags import CLUSTER_TAG, USAGE_TAGS

Statement = dict[str, Any]

_TAG_USAGE = "TagUsageOfOurs"
ALLOW_TAGGING = f"add the statement {_TAG_USAGE} that `slurm-burst iam aws` prints to the policy"

_LAUNCH = ["ec2:CreateFleet", "ec2:RunInstances"]
_DESCRIBED = (
    "Images",
    "InstanceStatus",
    "InstanceTypeOfferings",
    "InstanceTypes",
    "Instances",
    "KeyPairs",
    "LaunchTemplateVersions",
    "LaunchTemplates",
    "PlacementGroups",
    "SecurityGroups",
    "Subnets",
)
_LAUNCHED_WITH = (
    "capacity-reservation",
    "image",
    "key-pair",
    "launch-template",
    "network-interface",
    "placement-group",
    "security-group",
    "snapshot",
    "spot-instances-request",
    "volume",
)


def permissions(cluster: str, uses: Sequence[Use]) -> str:
    sources = [Ec2Source.narrow(use.source) for use in uses]
    statements = [
        *_reading(sources),
        *_changing(cluster, sources, any(use.grouped for use in uses)),
        *_beyond_ec2(sources),
    ]
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, indent=2) + "\n"


def _allow(
    sid: str, actions: Iterable[str], resources: Iterable[str], equals: dict[str, Any] | None = None
) -> Statement:
    statement = {"Sid": sid, "Effect": "Allow", "Action": sorted(actions), "Resource": sorted(set(resources))}
    return {**statement, "Condition": {"StringEquals": equals}} if equals else statement


def _partition(source: Ec2Source) -> str:
    if source.region.startswith("cn-"):
        return "aws-cn"
    return "aws-us-gov" if source.region.startswith("us-gov-") else "aws"


def _arn(source: Ec2Source, kind: str, id: str = "*") -> str:
    account = "" if kind in ("image", "snapshot") else "*"
    return f"arn:{_partition(source)}:ec2:{source.region}:{account}:{kind}/{id}"


def _reading(sources: list[Ec2Source]) -> Iterator[Statement]:
    actions = {f"ec2:Describe{name}" for name in _DESCRIBED}
    for source in sources:
        if source.reservation_id:
            actions.add("ec2:DescribeCapacityReservations")
        if source.price_per_hour is None and source.capacity == "spot":
            actions.add("ec2:DescribeSpotPriceHistory")
        if source.may_call(source.quotas_endpoint_url):
            actions.add("servicequotas:GetServiceQuota")
    yield _allow("Read", actions, ["*"], {"aws:RequestedRegion": sorted({s.region for s in sources})})
    unpriced = [s for s in sources if s.price_per_hour is None and s.capacity == "on-demand"]
    if any(source.may_call(source.pricing_endpoint_url) for source in unpriced):
        yield _allow("ReadPrices", ["pricing:GetProducts"], ["*"])


def _changing(cluster: str, sources: list[Ec2Source], makes_groups: bool) -> Iterator[Statement]:
    def arns(*kinds: str) -> list[str]:
        return [_arn(source, kind) for source in sources for kind in kinds]

    marked, ours = {f"aws:RequestTag/{CLUSTER_TAG}": cluster}, {f"aws:ResourceTag/{CLUSTER_TAG}": cluster}
    subnets = [_arn(source, "subnet", id) for source in sources for id in source.subnets or ["*"]]
    groups = [s.capacity_reservation for s in sources if s.capacity_reservation and not s.reservation_id]
    yield _allow("LaunchOnlyMarked", _LAUNCH, arns("fleet", "instance"), marked)
    yield _allow("LaunchWith", _LAUNCH, [*arns(*_LAUNCHED_WITH), *subnets, *groups])
    yield _allow("TendOnlyOurs", ["ec2:GetConsoleOutput", "ec2:TerminateInstances"], arns("instance"), ours)
    # Groups that are left over must still go after `placement: cluster` has left the config.
    yield _allow("DeleteOurGroups", ["ec2:DeletePlacementGroup"], arns("placement-group"), ours)
    creations = ["CreateFleet", "RunInstances"]
    if makes_groups:
        creations.append("CreatePlacementGroup")
        yield _allow("MakeGroups", ["ec2:CreatePlacementGroup"], arns("placement-group"), marked)
    if any(source.template for source in sources):
        creations.append("CreateLaunchTemplate")
        yield _allow("MakeTemplates", ["ec2:CreateLaunchTemplate"], arns("launch-template"), marked)
        changes = ["ec2:CreateLaunchTemplateVersion", "ec2:DeleteLaunchTemplate"]
        yield _allow("ChangeOurTemplates", changes, arns("launch-template"), ours)
    # Free tagging would let the controller mark any instance as ours, and then terminate it.
    yield _allow("TagOnlyAtCreation", ["ec2:CreateTags"], arns("*"), {"ec2:CreateAction": creations})
    usage = _allow(_TAG_USAGE, ["ec2:CreateTags"], arns("instance"), ours)
    usage["Condition"]["ForAllValues:StringEquals"] = {"aws:TagKeys": list(USAGE_TAGS)}
    yield usage


def node_role(source: Ec2Source) -> str | None:
    """As far as the config tells it."""
    profile = source.template and source.template.instance_profile
    role = source.instance_role or (profile and profile.replace(":instance-profile/", ":role/"))
    if not role:
        return None
    return role if role.startswith("arn:") else f"arn:{_partition(source)}:iam::*:role/{role}"


def _beyond_ec2(sources: list[Ec2Source]) -> Iterator[Statement]:
    if roles := [role for source in sources if (role := node_role(source))]:
        in_china = any(_partition(source) == "aws-cn" for source in sources)
        services = ["ec2.amazonaws.com", *(["ec2.amazonaws.com.cn"] if in_china else [])]
        yield _allow("PassNodeRole", ["iam:PassRole"], roles, {"iam:PassedToService": services})
    if any(source.capacity == "spot" for source in sources):
        yield _allow(
            "FirstSpotLaunch",
            ["iam:CreateServiceLinkedRole"],
            ["*"],
            {"iam:AWSServiceName": "spot.amazonaws.com"},
        )
    if keys := [
        key for source in sources if source.template and (key := source.template.root_volume.kms_key)
    ]:
        actions = ["CreateGrant", "Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncrypt*"]
        through_ec2 = {"kms:ViaService": sorted({f"ec2.{source.region}.amazonaws.com" for source in sources})}
        yield _allow("EncryptDisks", (f"kms:{action}" for action in actions), keys, through_ec2)
