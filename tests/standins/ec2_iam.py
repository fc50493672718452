"""Holds an IAM policy against the requests that an Ec2StandIn has had."""

import json
from fnmatch import fnmatchcase

from tests.standins.ec2_account import REGION
from tests.standins.ec2_wire import tags_for

_OTHER_SERVICES = {"GetProducts": "pricing", "GetServiceQuota": "servicequotas"}


def beyond_policy(policy, cloud):
    """What the stand-in was asked that the policy, as JSON text, does not allow. Empty if it suffices."""
    needs = (need for action, request in list(cloud.requests) for need in _needs(cloud, action, request))
    return sorted(
        {f"{action} on {arn}" for action, arn, context in needs if not allows(policy, action, arn, context)}
    )


def allows(policy, action, resource, context=None):
    """For policies that only allow, and only test with StringEquals, also over all of a key's values."""
    context = {"aws:RequestedRegion": REGION, **(context or {})}
    return any(
        any(fnmatchcase(action, pattern) for pattern in statement["Action"])
        and any(fnmatchcase(resource, pattern) for pattern in statement["Resource"])
        and all(
            _holds(operator, context.get(key), wanted if isinstance(wanted, list) else [wanted])
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
        for statement in json.loads(policy)["Statement"]
    )


def _holds(operator, value, wanted):
    """ForAllValues is true of a key that is absent ("Multivalued context keys", IAM User Guide)."""
    if operator == "ForAllValues:StringEquals":
        return set(value or ()) <= set(wanted)
    assert operator == "StringEquals"
    return value in wanted


def arn(kind, id="new"):
    return f"arn:aws:ec2:{REGION}:{'' if kind == 'image' else '123456789012'}:{kind}/{id}"


def _tagged(prefix, tags):
    return {f"aws:{prefix}/{key}": value for key, value in tags.items()}


def _creation(action, request, kind):
    tags = tags_for(request, kind)
    yield f"ec2:{action}", arn(kind), _tagged("RequestTag", tags)
    if tags:
        yield "ec2:CreateTags", arn(kind), {"ec2:CreateAction": action, "aws:TagKeys": list(tags)}


def _tags_at_creation(cloud, kind, key, name):
    made = (
        tags_for(r, kind)
        for action, r in cloud.requests
        if action.startswith("Create") and r.get(key) == name
    )
    return _tagged("ResourceTag", next(filter(None, made), {}))


def _launch(cloud, action, request):
    [config] = request.get("LaunchTemplateConfigs") or [
        {"Overrides": request.get("NetworkInterfaces", [request])}
    ]
    name = (config.get("LaunchTemplateSpecification") or request["LaunchTemplate"]).get("LaunchTemplateName")
    made = [
        r["LaunchTemplateData"]
        for a, r in cloud.requests
        if a.startswith("CreateLaunch") and r["LaunchTemplateName"] == name
    ]
    versions = made or cloud.account.templates.get(name, {}).get("versions", [])
    used = [arn(kind) for kind in ("launch-template", "image", "security-group", "network-interface")]
    used += [arn("subnet", override["SubnetId"]) for override in config["Overrides"]]
    used += [arn("placement-group") for override in config["Overrides"] if "Placement" in override]
    # A fleet calls RunInstances in its caller's name.
    for caller in {action, "RunInstances"}:
        yield from ((f"ec2:{caller}", resource, {}) for resource in used)
        for kind in ("instance", "volume", *["fleet"] * (caller == "CreateFleet")):
            yield from _creation(caller, request, kind)
    for profile in (data["IamInstanceProfile"] for data in versions[-1:] if "IamInstanceProfile" in data):
        role = (profile.get("Name") or profile["Arn"]).rpartition("/")[2]
        yield (
            "iam:PassRole",
            f"arn:aws:iam::123456789012:role/{role}",
            {"iam:PassedToService": "ec2.amazonaws.com"},
        )


def _needs(cloud, action, request):
    """Triples of action, resource and condition keys."""
    name = f"{_OTHER_SERVICES.get(action, 'ec2')}:{action}"
    if action in ("CreateFleet", "RunInstances"):
        yield from _launch(cloud, action, request)
    elif action in ("TerminateInstances", "GetConsoleOutput"):
        for id in request.get("InstanceIds") or [request["InstanceId"]]:
            if id in cloud.machines:
                yield name, arn("instance", id), _tagged("ResourceTag", cloud.machines[id].tags)
    elif action == "CreateTags":
        keys = {"aws:TagKeys": [tag["Key"] for tag in request["Tags"]]}
        for id in request["Resources"]:
            yield name, arn("instance", id), keys | _tagged("ResourceTag", cloud.machines[id].tags)
    elif action == "CreatePlacementGroup":
        yield from _creation(action, request, "placement-group")
    elif action == "DeletePlacementGroup":
        yield (
            name,
            arn("placement-group"),
            _tags_at_creation(cloud, "placement-group", "GroupName", request["GroupName"]),
        )
    elif action == "CreateLaunchTemplate":
        yield from _creation(action, request, "launch-template")
    elif action in ("CreateLaunchTemplateVersion", "DeleteLaunchTemplate"):
        tags = _tags_at_creation(
            cloud, "launch-template", "LaunchTemplateName", request["LaunchTemplateName"]
        )
        yield name, arn("launch-template"), tags
    else:
        yield name, "*", {}
