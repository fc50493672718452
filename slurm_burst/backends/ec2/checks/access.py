"""The daemon's calls, as dry runs."""

import uuid
from collections.abc import Iterator
from typing import Any

from slurm_burst.backends.ec2 import fleet, policy
from slurm_burst.backends.ec2.api import Json, filters, tag_list, tag_specifications
from slurm_burst.backends.ec2.checks.checked_source import CheckedSource
from slurm_burst.backends.ec2.errors import ApiError
from slurm_burst.backends.ec2.instances import list_cluster
from slurm_burst.backends.interface import Finding, LaunchRequest
from slurm_burst.backends.tags import CLUSTER_TAG, USAGE_TAGS
from slurm_burst.backends.types import OwnerTags, Status

GRANT = "grant what `slurm-burst iam aws` prints"


def _try(checked: CheckedSource, action: str, **parameters: Any) -> Iterator[Finding]:
    """Only a denial is reported: other checks tell better what else is wrong."""
    try:
        checked.facts.api.call(action, DryRun=True, **parameters)
    except ApiError as error:
        if error.code == "UnauthorizedOperation":
            name = action.title().replace("_", "")
            yield Finding("error", ("cloud",), f"ec2:{name} is denied: {error}", GRANT)


def _launching(checked: CheckedSource) -> Iterator[Finding]:
    facts, source = checked.facts, checked.source
    template, version = source.template_reference(facts.cluster)
    if source.template:
        query = filters({"launch-template-name": list(template.values())})
        if not facts.api.call("describe_launch_templates", Filters=query).get("LaunchTemplates"):
            return
    request = LaunchRequest(str(uuid.uuid4()), source, tuple(facts.offerings()), count=1, together=False)
    launch = fleet.parameters(request, source, OwnerTags(facts.cluster, "dry-run"), facts.subnet_by_zone)
    yield from _try(checked, "create_fleet", **launch)
    # A fleet's dry run stops short of its instances, and of passing them their role.
    subnet = facts.subnet_by_zone[request.offerings[0].zone]
    interfaces = [{**interface, "SubnetId": subnet} for interface in checked.interfaces]
    place: Json = {"NetworkInterfaces": interfaces} if interfaces else {"SubnetId": subnet}
    yield from _try(
        checked,
        "run_instances",
        LaunchTemplate={**template, "Version": version},
        InstanceType=request.offerings[0].type,
        MinCount=1,
        MaxCount=1,
        TagSpecifications=[tags for tags in launch["TagSpecifications"] if tags["ResourceType"] != "fleet"],
        **place,
    )


def _role(checked: CheckedSource) -> Iterator[Finding]:
    """A dry run cannot tell: `check` often runs with more rights than the daemon has."""
    profile = checked.data.get("IamInstanceProfile")
    if profile and not policy.node_role(checked.source):
        name = profile.get("Name") or profile.get("Arn")
        problem = f"launches need iam:PassRole for instance profile {name}, which `slurm-burst iam aws` omits"
        fix = "set `instance_role` to that profile's role, and grant the policy again"
        yield Finding("warning", ("instance_role",), problem, fix)
    elif not profile and checked.use.secrets and not checked.source.template:
        problem = f"instances have no role with which to read {', '.join(checked.use.secrets)}"
        yield Finding(
            "error", ("launch_template",), problem, "give the template an instance profile that may"
        )


def _grouping(checked: CheckedSource) -> Iterator[Finding]:
    if checked.use.grouped:
        tags = tag_specifications({CLUSTER_TAG: checked.facts.cluster}, "placement-group")
        yield from _try(
            checked, "create_placement_group", GroupName="dry-run", Strategy="cluster", TagSpecifications=tags
        )


def _tending(checked: CheckedSource) -> Iterator[Finding]:
    if checked is not checked.same_location[0]:
        return
    yield from _try(checked, "describe_instance_status")
    yield from _try(checked, "describe_placement_groups")
    # These are allowed by an instance's tags, so only one that exists can show it.
    instances = list_cluster(checked.facts.api, checked.facts.cluster)
    if id := next((instance.id for instance in instances if instance.status is Status.RUNNING), None):
        yield from _try(checked, "terminate_instances", InstanceIds=[id])
        yield from _try(checked, "get_console_output", InstanceId=id)
        blank = tag_list(dict.fromkeys(USAGE_TAGS, ""))
        if any(_try(checked, "create_tags", Resources=[id], Tags=blank)):
            problem = "ec2:CreateTags is denied, so instances get no tags for node, job, account and user"
            yield Finding("warning", ("cloud",), problem, policy.ALLOW_TAGGING)


CHECKS = (_role, _launching, _grouping, _tending)
