import re

import pytest
from pydantic import ValidationError

from slurm_burst.backends.interface import Template
from slurm_burst.backends.registry import open_setup
from slurm_burst.backends.types import CloudError

NAME = "slurm-burst/hpc1/cpu/c2/1"


def body(ec2, template, **settings):
    return ec2.setup.wanted_template(ec2.use(template=template, **settings)).body


def test_the_defaults_are_the_safe_ones(ec2):
    data = body(ec2, {})
    assert data["BlockDeviceMappings"] == [
        {
            "DeviceName": "/dev/xvda",
            "Ebs": {"VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True},
        }
    ]
    assert [interface["AssociatePublicIpAddress"] for interface in data["NetworkInterfaces"]] == [False]
    assert data["MetadataOptions"]["HttpTokens"] == "required"
    assert data["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert ec2.setup.wanted_template(ec2.use()) is None


def test_every_setting_reaches_ec2_and_reads_back_alike(ec2):
    ec2.account.images[ec2.image]["RootDeviceName"] = "/dev/sda1"
    template = {
        "root_volume": {
            "size": 50,
            "iops": 4000,
            "throughput": 250,
            "kms_key": "arn:aws:kms:us-east-1:1:key/k",
        },
        "instance_profile": "nodes",
        "security_groups": "sg-01",
        "key_pair": "admin",
        "public_ip": True,
        "placement_group": "mine",
        "ebs_optimized": True,
        "detailed_monitoring": True,
        "smt": False,
        "overrides": {"MetadataOptions": {"HttpPutResponseHopLimit": 2, "HttpEndpoint": None}},
    }
    use = ec2.apply(template=template, instance_types="c6i.4xlarge", tags={"team": "a"}, address="ipv6")
    assert ec2.setup.templates() == [ec2.setup.wanted_template(use)]
    [data] = ec2.account.templates[NAME]["versions"]
    [disk], [interface] = data["BlockDeviceMappings"], data["NetworkInterfaces"]
    assert disk["DeviceName"] == "/dev/sda1"
    assert [disk["Ebs"][key] for key in ("VolumeSize", "Iops", "Throughput", "KmsKeyId")] == [
        *template["root_volume"].values()
    ]
    assert [interface[key] for key in ("Groups", "AssociatePublicIpAddress", "Ipv6AddressCount")] == [
        ["sg-01"],
        True,
        1,
    ]
    expected = {
        "IamInstanceProfile": {"Name": "nodes"},
        "KeyName": "admin",
        "Placement": {"GroupName": "mine"},
        "EbsOptimized": True,
        "Monitoring": {"Enabled": True},
        "CpuOptions": {"CoreCount": 8, "ThreadsPerCore": 1},
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2},
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": [{"Key": "team", "Value": "a"}]} for kind in ("instance", "volume")
        ],
    }
    assert {key: data[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("types", "layout"),
    [
        (["c5n.18xlarge"], ["efa"]),
        (["i7ie.48xlarge"], ["efa"]),  # two cards, one EFA
        (["p5.48xlarge"], ["efa"] + ["efa-only"] * 31),
        (["p5.48xlarge", "p4d.24xlarge"], ["efa"] + ["efa-only"] * 3),
        (["p6-b300.48xlarge"], [None] + ["efa-only"] * 16),  # no EFA on its first card
    ],
)
def test_efa_goes_on_every_card_that_takes_one(ec2, types, layout):
    interfaces = body(ec2, {"efa": True}, instance_types=types)["NetworkInterfaces"]
    assert [(i["NetworkCardIndex"], i.get("InterfaceType")) for i in interfaces] == list(enumerate(layout))
    assert ("AssociatePublicIpAddress" in interfaces[0]) == (len(layout) == 1)


def test_a_change_is_a_new_version_that_only_new_instances_get(ec2):
    old = ec2.apply(template={}, node_script="old")
    ec2.launch(1, old.source)
    new = ec2.apply(template={"detailed_monitoring": True}, node_script="new")
    ec2.launch(1, new.source)
    assert [machine.boot_script for machine in ec2.live()] == ["#cloud-boothook\nold", "#cloud-boothook\nnew"]
    assert new.source.key == old.source.key
    assert ec2.setup.templates() == [ec2.setup.wanted_template(new)]


def test_a_long_script_is_compressed_to_fit(ec2):
    use = ec2.apply(template={}, node_script="echo again and again\n" * 2000)
    ec2.launch(1, use.source)
    assert ec2.live()[0].boot_script == f"#cloud-boothook\n{use.node_script}"
    assert ec2.setup.templates()[0].body["UserData"] == use.node_script


def test_only_our_own_templates_are_touched(ec2):
    ec2.apply(template={})
    other = open_setup(ec2.make_source().location, "hpc2")
    assert other.templates() == []
    for touch in (
        lambda: ec2.setup.put_template(Template("prebuilt", {})),
        lambda: other.delete_template(NAME),
    ):
        with pytest.raises(CloudError, match="was not made for cluster"):
            touch()
    ec2.setup.delete_template(NAME)
    ec2.setup.delete_template(NAME)
    assert [(name, len(t["versions"])) for name, t in ec2.account.templates.items()] == [("prebuilt", 1)]


def test_long_names_stay_valid_and_distinct(ec2):
    names = {ec2.make_source(resource="r" * 62 + end, template={}).template_name("c" * 63) for end in "ab"}
    assert len(names) == 2 and all(re.fullmatch(r"[\w/.-]{3,128}", name) for name in names)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"launch_template": None}, "exactly one"),
        ({"launch_template": "mine", "template": {}}, "exactly one"),
        ({"template": {}, "instance_types": None}, "needs `instance_types`"),
        ({"instance_types": "c6i"}, "add `vcpus`"),
        ({"capacity": "capacity-block"}, "the block's id"),
        ({"region": "us-east-1a"}, "such as us-east-1"),
        ({"endpoint_url": "ec2.internal"}, "such as https://"),
        ({"launch_template_version": "newest"}, "default, latest or a number"),
    ],
)
def test_bad_settings_are_named(ec2, settings, words):
    with pytest.raises(ValidationError, match=words):
        ec2.make_source(**settings)
