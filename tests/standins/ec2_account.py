"""What an EC2 account holds besides instances. Types and their zones are moto's copy of the real data."""

import functools
import gzip
import importlib.util
import json
import re
import time
from pathlib import Path

from tests.standins.ec2_wire import Refused, matching, page, tag_list, tags_for

REGION = "us-east-1"
VPC = "vpc-0123456789abcdef0"
SUBNETS = ("subnet-0aaaaaaaaaaaaaaaa", "subnet-0bbbbbbbbbbbbbbbb")
IMAGE, ARM_IMAGE = "ami-0123456789abcdef0", "ami-0fedcba9876543210"
SECURITY_GROUP = "sg-0123456789abcdef0"
TEMPLATE = "prebuilt"


def _moto_data(path):
    """Importing moto would take seconds."""
    package = Path(importlib.util.find_spec("moto").origin).parent
    return json.loads(gzip.decompress((package / "ec2/resources" / path).read_bytes()))


@functools.cache
def instance_types():
    return _moto_data("instance_types.json.gz")


@functools.cache
def offered():
    """Each type and zone."""
    entries = _moto_data(f"instance_type_offerings/availability-zone/{REGION}.json.gz")
    return dict.fromkeys((entry["InstanceType"], entry["Location"]) for entry in entries)


class Account:
    """Tests change these dicts, whose entries are as boto3 returns them. Methods in CamelCase are the API."""

    def __init__(self):
        self.subnets, self.templates, self.reservations = {}, {}, {}
        self.add_subnet(SUBNETS[0], "us-east-1a")
        self.add_subnet(SUBNETS[1], "us-east-1b")
        self.images = {
            id: {
                "ImageId": id,
                "Architecture": architecture,
                "State": "available",
                "RootDeviceName": "/dev/xvda",
                "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 8}}],
            }
            for id, architecture in ((IMAGE, "x86_64"), (ARM_IMAGE, "arm64"))
        }
        itself = [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": SECURITY_GROUP}]}]
        self.security_groups = {
            SECURITY_GROUP: {
                "GroupId": SECURITY_GROUP,
                "VpcId": VPC,
                "IpPermissions": itself,
                "IpPermissionsEgress": itself,
            }
        }
        self.key_pairs = {"admin"}
        self.add_template(TEMPLATE, InstanceType="c6i.large")

    def add_subnet(self, id, zone, **fields):
        defaults = {"VpcId": VPC, "AvailableIpAddressCount": 16000, "DefaultForAz": False}
        self.subnets[id] = {"SubnetId": id, "AvailabilityZone": zone, **defaults, **fields}

    def add_template(self, name, **data):
        """A sound pre-built template. A field given as None is left out."""
        sound = {
            "ImageId": IMAGE,
            "InstanceInitiatedShutdownBehavior": "terminate",
            "NetworkInterfaces": [{"DeviceIndex": 0, "SubnetId": SUBNETS[0], "Groups": [SECURITY_GROUP]}],
        }
        self._store(name, {key: value for key, value in (sound | data).items() if value is not None}, {})

    def add_reservation(self, id, type, zone, count, window=None, **fields):
        """With a `window` of start and end, a capacity block."""
        self.reservations[id] = {
            "CapacityReservationId": id,
            "InstanceType": type,
            "AvailabilityZone": zone,
            "TotalInstanceCount": count,
            "InstanceMatchCriteria": "targeted",
            "ReservationType": "capacity-block" if window else "default",
            "State": "scheduled" if window and window[0] > time.time() else "active",
            "StartDate": window[0] if window else time.time(),
            "EndDate": window[1] if window else None,
            **fields,
        }

    def _store(self, name, data, tags):
        number = 1 + max((int(template["id"][3:], 16) for template in self.templates.values()), default=0)
        self.templates[name] = {"id": f"lt-{number:017x}", "name": name, "tags": tags, "versions": [data]}

    def template(self, request):
        name, id = request.get("LaunchTemplateName"), request.get("LaunchTemplateId")
        for template in self.templates.values():
            if name == template["name"] or id == template["id"]:
                return template
        if id:
            raise Refused(
                "InvalidLaunchTemplateId.NotFound",
                f"The specified launch template, with template ID {id}, does not exist.",
            )
        raise Refused(
            "InvalidLaunchTemplateName.NotFoundException",
            f"The specified launch template, with template name {name}, does not exist.",
        )

    def version(self, template, version):
        """Its number and data."""
        number = int({"$Default": 1, "$Latest": len(template["versions"])}.get(version, version))
        if number > len(template["versions"]):
            raise Refused(
                "InvalidLaunchTemplateId.VersionNotFound", f"Could not find launch template version {number}."
            )
        return number, template["versions"][number - 1]

    @staticmethod
    def _summary(template):
        return {
            "LaunchTemplateId": template["id"],
            "LaunchTemplateName": template["name"],
            "DefaultVersionNumber": 1,
            "LatestVersionNumber": len(template["versions"]),
            "Tags": tag_list(template["tags"]),
        }

    @staticmethod
    def _checked(data):
        if len(data.get("UserData", "").rstrip("=")) * 3 // 4 > 16384:
            raise Refused("InvalidUserData.Malformed", "User data is limited to 16384 bytes.")
        return data

    def CreateLaunchTemplate(self, request):
        name = request["LaunchTemplateName"]
        if not re.fullmatch(r"[a-zA-Z0-9().\-/_]{3,128}", name):
            raise Refused("InvalidLaunchTemplateName.MalformedException", f"Invalid name {name}.")
        if name in self.templates:
            raise Refused(
                "InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use."
            )
        self._store(name, self._checked(request["LaunchTemplateData"]), tags_for(request, "launch-template"))
        return {"LaunchTemplate": self._summary(self.templates[name])}

    def CreateLaunchTemplateVersion(self, request):
        versions = self.template(request)["versions"]
        versions.append(self._checked(request["LaunchTemplateData"]))
        return {"LaunchTemplateVersion": {"VersionNumber": len(versions)}}

    def DeleteLaunchTemplate(self, request):
        return {"LaunchTemplate": self._summary(self.templates.pop(self.template(request)["name"]))}

    def DescribeLaunchTemplates(self, request):
        fields = {"launch-template-name": lambda template: template["name"]}
        found = matching(self.templates.values(), request, fields, lambda template: template["tags"])
        found, token = page(found, request, 200)
        return {"LaunchTemplates": [self._summary(template) for template in found], "NextToken": token}

    def DescribeLaunchTemplateVersions(self, request):
        template = self.template(request)
        versions = [self.version(template, version) for version in request["Versions"]]
        entries = [
            {**self._summary(template), "VersionNumber": n, "LaunchTemplateData": d} for n, d in versions
        ]
        return {"LaunchTemplateVersions": entries}

    def DescribeSubnets(self, request):
        fields = {
            "subnet-id": lambda s: s["SubnetId"],
            "default-for-az": lambda s: str(s["DefaultForAz"]).lower(),
        }
        return {"Subnets": matching(self.subnets.values(), request, fields)}

    def DescribeImages(self, request):
        return {
            "Images": matching(self.images.values(), request, {"image-id": lambda image: image["ImageId"]})
        }

    def DescribeSecurityGroups(self, request):
        return {
            "SecurityGroups": matching(
                self.security_groups.values(), request, {"group-id": lambda g: g["GroupId"]}
            )
        }

    def DescribeKeyPairs(self, request):
        return {
            "KeyPairs": [{"KeyName": name} for name in matching(self.key_pairs, request, {"key-name": str})]
        }

    def DescribeCapacityReservations(self, request):
        ids = request["CapacityReservationIds"]
        if missing := [id for id in ids if id not in self.reservations]:
            raise Refused(
                "InvalidCapacityReservationId.NotFound",
                f"The capacity reservation ID '{missing[0]}' was not found",
            )
        return {"CapacityReservations": [self.reservations[id] for id in ids]}

    def DescribeInstanceTypes(self, request):
        asked = request.get("InstanceTypes")
        if unknown := [name for name in asked or () if name not in instance_types()]:
            raise Refused(
                "InvalidInstanceType", f"The following supplied instance types do not exist: {unknown}"
            )
        names, token = page(
            matching(asked or instance_types(), request, {"instance-type": str}), request, 100
        )
        return {"InstanceTypes": [instance_types()[name] for name in names], "NextToken": token}

    def DescribeInstanceTypeOfferings(self, request):
        fields = {"instance-type": lambda pair: pair[0], "location": lambda pair: pair[1]}
        pairs, token = page(matching(offered(), request, fields), request, 1000)
        entries = [{"InstanceType": t, "Location": z, "LocationType": "availability-zone"} for t, z in pairs]
        return {"InstanceTypeOfferings": entries, "NextToken": token}
