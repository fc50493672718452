"""Each case is a sound set-up, and one change that breaks it."""

import base64
import copy
import random
import time

import pytest

from slurm_burst.backends.registry import check_offline
from slurm_burst.backends.types import CloudError
from tests.standins.ec2_account import ARM_IMAGE, SECURITY_GROUP, SUBNETS, VPC
from tests.standins.ec2_wire import Refused

A, B = "us-east-1a", "us-east-1b"
EFA = {"instance_types": "c5n.18xlarge", "template": {"efa": True, "security_groups": SECURITY_GROUP}}
P4D = EFA | {"instance_types": "p4d.24xlarge"}
ONE_TYPE = {"instance_types": "c6i.large"}
BLOCK = P4D | {"capacity": "capacity-block", "capacity_reservation": "cr-b"}
NOISE = base64.b64encode(random.Random(1).randbytes(17000)).decode()


def managed(**template):
    return {"template": template}


def volume(**settings):
    return managed(root_volume=settings)


def with_tags(count):
    return {"tags": {f"t{n}": "" for n in range(count)}}


def summary(findings):
    return [f"{f.level} {'.'.join(map(str, f.key))}: {f.problem}" for f in findings]


@pytest.fixture
def ec2(ec2):
    account, now = ec2.account, time.time()
    script = {"UserData": base64.b64encode(b"# slurm-burst").decode()}
    market = {"InstanceMarketOptions": {"MarketType": "capacity-block"}}
    block = {
        "CapacityReservationSpecification": {"CapacityReservationTarget": {"CapacityReservationId": "cr-b"}}
    }
    efas = [{"NetworkCardIndex": n, "InterfaceType": "efa", "Groups": [SECURITY_GROUP]} for n in range(4)]
    templates = {
        "prebuilt": {"InstanceType": "c6i.large"},
        "stops": {"InstanceInitiatedShutdownBehavior": None},
        "protected": {"DisableApiTermination": True},
        "unstoppable": {"DisableApiStop": True},
        "profiled": {"IamInstanceProfile": {"Name": "nodes"}},
        "keeping": {"ImageId": "ami-0c"},
        "blind": {"MetadataOptions": {"HttpEndpoint": "disabled"}},
        "silent": {"UserData": None},
        "imageless": {"ImageId": None},
        "spot": {"InstanceMarketOptions": {"MarketType": "spot"}},
        "block": market | block | {"NetworkInterfaces": efas},
        "unmarketed": block | {"NetworkInterfaces": efas},
        "four-efas": {"NetworkInterfaces": efas},
    }
    for name, data in templates.items():
        account.add_template(name, **script | data)
    kept_root = [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 8, "DeleteOnTermination": False}}]
    account.images["ami-0c"] = account.images[ec2.image] | {
        "ImageId": "ami-0c",
        "BlockDeviceMappings": kept_root,
    }
    account.add_subnet("subnet-a2", A)
    account.add_subnet("subnet-e", "us-east-1e")
    account.add_subnet("subnet-far", "us-east-1c", VpcId="vpc-far")
    account.add_subnet("subnet-v6", A, Ipv6CidrBlockAssociationSet=[{"Ipv6CidrBlock": "2001:db8::/64"}])
    account.security_groups["sg-c"] = {"GroupId": "sg-c", "VpcId": VPC}
    account.security_groups["sg-f"] = {"GroupId": "sg-f", "VpcId": "vpc-far"}
    account.add_reservation("cr-a", "c6i.large", A, 4)
    account.add_reservation("cr-e", "c6i.large", A, 4, State="expired")
    account.add_reservation("cr-b", "p4d.24xlarge", A, 4, window=(now - 60, now + 86400))
    account.add_reservation("cr-f", "p4d.24xlarge", A, 0, window=(now + 3600, now + 86400))
    ec2.groups["mine"] = {"strategy": "cluster", "tags": {}}
    return ec2


RESERVED = managed() | {"capacity_reservation": "cr-a"}
IN_GROUP = managed(placement_group="mine") | ONE_TYPE | {"subnets": SUBNETS[0]}
OWN_BLOCK = {key: value for key, value in BLOCK.items() if key != "template"} | {"launch_template": "block"}
PROFILED = {"launch_template": "profiled", "instance_role": "nodes", "secrets": ("key",)}

ONLINE = [
    ({}, {"launch_template": "nope"}, "error launch_template: InvalidLaunchTemplateName.NotFound"),
    ({"launch_template_version": 1}, {"launch_template_version": 2}, "error launch_template: InvalidLaunch"),
    ({}, {"launch_template": "stops"}, "warning launch_template: an instance that powers itself off"),
    ({}, {"launch_template": "protected"}, "error launch_template: the template has termination protection"),
    ({}, {"launch_template": "unstoppable"}, "error launch_template: the template has stop protection"),
    (
        managed(image="ami-0c"),
        {"template": None, "launch_template": "keeping"},
        "warning launch_template: each instance leaves its volume /dev/xvda behind",
    ),
    (PROFILED, {"instance_role": None}, "warning instance_role: launches need iam:PassRole"),
    (PROFILED, {"launch_template": "prebuilt"}, "error launch_template: instances have no role"),
    ({}, {"launch_template": "blind"}, "error launch_template: the template turns instance metadata off"),
    ({}, {"launch_template": "silent"}, "note launch_template: the template's user data"),
    ({}, {"launch_template": "imageless"}, "error launch_template: imageless names no image"),
    ({"launch_template": "spot", "capacity": "spot"}, {"capacity": "on-demand"}, "the template buys spot"),
    (managed(), managed(image="ami-0bad"), "error template: image ami-0bad does not exist"),
    (volume(size=8), volume(size=7), "error template.root_volume.size: a root volume of 7 GiB"),
    (managed(key_pair="admin"), managed(key_pair="lost"), "error template.key_pair: no key pair lost"),
    (
        managed(overrides={"DisableApiStop": False}),
        managed(overrides={"Stop": True}),
        "error template.overrides: Unknown",
    ),
    (
        managed(overrides={"EbsOptimized": True}),
        managed(overrides={"CpuOptions": "x"}),
        "error template.overrides: Invalid type",
    ),
    (
        {},
        {"instance_types": ["c6i.large", "c6i.huge"]},
        "error instance_types: us-east-1 has no instance type",
    ),
    ({"instance_types": "c6i", "vcpus": 4}, {"vcpus": 5}, "error instance_types: us-east-1 has no c6i type"),
    (
        managed(image=ARM_IMAGE) | {"instance_types": "c7g.large"},
        ONE_TYPE,
        "is for arm64, and cannot boot on c6i",
    ),
    (
        {"instance_types": "inf1.xlarge"},
        {"instance_types": ["inf1.xlarge", "c5.xlarge"]},
        "differ in accelerators",
    ),
    (
        P4D,
        {"instance_types": ["p4d.24xlarge", "p5.48xlarge"]},
        "warning instance_types: the types differ in network",
    ),
    (EFA, {"instance_types": ["c5n.18xlarge", "c5.18xlarge"]}, "error instance_types: no EFA on c5.18xlarge"),
    (EFA, managed(), "warning template.efa: EFA is off"),
    (EFA, managed(efa=True, security_groups="sg-c"), "error template.security_groups: EFA needs a security"),
    (
        {"launch_template": "four-efas", "instance_types": "p4d.24xlarge"},
        {"instance_types": "c5n.18xlarge"},
        "too many",
    ),
    (managed(smt=False), {"instance_types": "m5zn.metal"}, "error template.smt: m5zn.metal cannot"),
    (
        ONE_TYPE | {"grouped": True},
        {"instance_types": "t3.large"},
        "t3.large cannot join a cluster placement",
    ),
    (
        ONE_TYPE | {"grouped": True},
        {"instance_types": ["c6i.large", "c5.large"]},
        "several types in one placement",
    ),
    (IN_GROUP, managed(placement_group="lost"), "error template.placement_group: no placement group lost"),
    (IN_GROUP, {"subnets": SUBNETS}, "error subnets: placement group mine lies in one zone"),
    (IN_GROUP, {"grouped": True}, "warning template.placement_group: `placement: cluster`"),
    ({"capacity": "spot"}, {"instance_types": "hpc7a.96xlarge"}, "error capacity: EC2 does not sell hpc7a"),
    ({}, {"subnets": "subnet-lost"}, "error subnets: no subnet subnet-lost in us-east-1"),
    ({}, {"subnets": [SUBNETS[0], "subnet-a2"]}, "error subnets: 2 subnets are in us-east-1a"),
    ({}, {"subnets": [SUBNETS[0], "subnet-far"]}, "error subnets: the subnets are in different VPCs"),
    ({"max_nodes": 32000}, {"max_nodes": 32001}, "warning subnets: the subnets have 32000 free addresses"),
    (
        {},
        {"subnets": [SUBNETS[0], "subnet-e"]},
        "warning instance_types: EC2 does not offer c6i.large in us-east-1e",
    ),
    ({}, {"subnets": "subnet-e"}, "error subnets: EC2 does not offer c6i.large, c5.large in us-east-1e"),
    (
        EFA | managed(efa=True, public_ip=True),
        {"instance_types": "p4d.24xlarge"},
        "with 4 network interfaces",
    ),
    (
        managed(public_ip=True) | {"address": "public"},
        managed(),
        "error template.public_ip: Slurm is to reach",
    ),
    (
        managed() | {"address": "ipv6", "subnets": "subnet-v6"},
        {"subnets": SUBNETS},
        "error subnets: no IPv6 range",
    ),
    (managed(security_groups="sg-c"), managed(security_groups="sg-0"), "no security group sg-0"),
    (managed(security_groups="sg-c"), managed(security_groups="sg-f"), "sg-f is of vpc-far"),
    (RESERVED, {"capacity_reservation": "cr-0"}, "error capacity_reservation: InvalidCapacityReservationId"),
    (RESERVED, {"capacity_reservation": "cr-e"}, "error capacity_reservation: cr-e is expired"),
    (RESERVED, {"subnets": SUBNETS[1]}, "error capacity_reservation: cr-a is for c6i.large in us-east-1a"),
    (RESERVED, {"max_nodes": 5}, "warning capacity_reservation: cr-a holds 4 instances"),
    (RESERVED, {"capacity": "capacity-block"}, "error capacity: cr-a is not a capacity block"),
    ({}, {"capacity_reservation": "cr-a"}, "error launch_template: the template does not target cr-a"),
    (BLOCK, {"capacity": "on-demand"}, "error capacity: cr-b is a capacity block"),
    (BLOCK, {"capacity_reservation": "cr-f"}, "note capacity_reservation: cr-f is scheduled"),
    (
        OWN_BLOCK,
        {"launch_template": "unmarketed"},
        "error launch_template: a capacity block needs the market",
    ),
]

OFFLINE = [
    (
        {"allocation_strategy": "lowest-price"},
        {"allocation_strategy": "diversified"},
        "error allocation_strategy",
    ),
    ({"capacity": "spot"}, {"allocation_strategy": "prioritized"}, "error allocation_strategy"),
    ({"capacity": "spot"}, {"allocation_strategy": "lowest-price"}, "warning allocation_strategy"),
    ({"capacity": "spot", "max_price": 1}, {"capacity": "on-demand"}, "warning max_price"),
    (RESERVED, {"capacity": "spot"}, "error capacity_reservation"),
    ({"instance_types": "c6i", "vcpus": 2}, ONE_TYPE, "warning vcpus"),
    ({"tags": {"team": "a"}}, {"tags": {"aws:team": "a"}}, "error tags.aws:team"),
    ({"tags": {"a": "x" * 256}}, {"tags": {"a": "x" * 257}}, "error tags.a"),
    (with_tags(39), with_tags(40), "warning tags: 40"),
    ({}, with_tags(43), "warning tags: 43"),
    ({}, with_tags(44), "error tags: 44"),
    (managed() | {"node_script": "echo\n" * 9000}, {"node_script": NOISE}, "error template: the node script"),
    (managed(), managed(overrides={"UserData": ""}), "error template.overrides.UserData"),
    (managed(instance_profile="nodes") | {"secrets": ("key",)}, managed(), "error template.instance_profile"),
    (managed(), {"launch_template_version": 3}, "warning launch_template_version"),
    (volume(iops=3000), volume(type="gp2", iops=3000), "error template.root_volume.iops"),
    (volume(type="io2", iops=3000), volume(type="io2"), "error template.root_volume.iops"),
    (volume(throughput=250), volume(type="gp2", throughput=250), "error template.root_volume.throughput"),
    (volume(kms_key="arn:k"), volume(kms_key="arn:k", encrypted=False), "error template.root_volume.kms_key"),
]


def holds(check, ec2, sound, change, finding):
    assert summary(check(ec2.use(**copy.deepcopy(sound)))) == []
    findings = check(ec2.use(**sound | change))
    assert [line for line in summary(findings) if finding in line], summary(findings)
    assert len(set(findings)) == len(findings) and all(finding.fix for finding in findings)


@pytest.mark.parametrize(("sound", "change", "finding"), ONLINE, ids=[case[2] for case in ONLINE])
def test_online(ec2, sound, change, finding):
    holds(lambda use: ec2.setup.check([use])[0], ec2, sound, change, finding)
    assert ec2.live() == [] and list(ec2.groups) == ["mine"]


def test_offline(ec2):
    for case in OFFLINE:
        holds(check_offline, ec2, *case)
    assert ec2.calls == []


def test_all_findings_come_at_once_and_stay_with_their_source(ec2):
    broken = ec2.use(launch_template="protected", subnets="subnet-lost", instance_types="c6i.huge")
    findings, none = ec2.setup.check([broken, ec2.use()])
    assert sorted(finding.key for finding in findings) == [
        ("instance_types",),
        ("launch_template",),
        ("subnets",),
    ]
    assert none == []


def test_the_sources_of_a_resource_agree_on_efa_and_accelerators(ec2):
    def second(first, **settings):
        return " ".join(summary(ec2.setup.check([ec2.use(**first), ec2.use(**settings)])[1]))

    assert "another source of this resource has EFA" in second(EFA, instance_types="c5.18xlarge")
    assert "inf1.xlarge has 1 by AWS, c5.xlarge has none" in second(
        {"instance_types": "inf1.xlarge"}, instance_types="c5.xlarge"
    )
    assert second(EFA, instance_types="c5.18xlarge", resource="other") == ""


def test_quotas_are_held_against_all_resources_that_share_them(ec2):
    def levels(quota, *resources):
        ec2.vcpu_quotas = {"L-1216C47A": quota}
        uses = [ec2.use(resource=resource, quotas_endpoint_url=ec2.url) for resource in resources]
        return [finding.level for finding in ec2.setup.check(uses)[0]]

    assert levels(8, "a", "a") == []
    assert levels(8, "a", "b") == ["warning"]
    assert levels(1, "a") == ["error"]
    ec2.denied = {"GetServiceQuota"}
    assert levels(1, "a") == ["note"]


@pytest.mark.parametrize(
    "action",
    [
        "CreateFleet",
        "RunInstances",
        "TerminateInstances",
        "CreatePlacementGroup",
        "DescribeInstances",
        "DescribeInstanceStatus",
        "DescribeSubnets",
        "GetConsoleOutput",
    ],
)
def test_a_dry_run_finds_a_missing_permission_and_changes_nothing(ec2, action):
    ec2.launch(1)
    use = ec2.apply(grouped=True, template={}, **ONE_TYPE)
    assert ec2.setup.check([use]) == [[]]
    ec2.denied = {action}
    [[finding]] = ec2.setup.check([use])
    assert (
        finding.level == "error" and f"ec2:{action}" in finding.problem and "slurm-burst iam" in finding.fix
    )
    assert [machine.state for machine in ec2.machines.values()] == ["running"]


def test_a_region_that_is_down_fails_the_check_as_a_whole(ec2):
    ec2.go_offline()
    with pytest.raises(CloudError, match="EndpointConnectionError"):
        ec2.setup.check([ec2.use()])


def test_a_revoked_key_is_one_error_and_not_a_missing_permission(ec2):
    ec2.replies["DescribeLaunchTemplateVersions"] = [Refused("InvalidClientTokenId", "It is invalid.", 403)]
    with pytest.raises(CloudError, match="InvalidClientTokenId"):
        ec2.setup.check([ec2.use()])
