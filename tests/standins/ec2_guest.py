"""The instance metadata service, version 2 only and without tags."""

import json
import time

from tests.standins.ec2_account import REGION

_TEXT = {"Content-Type": "text/plain"}


def answer(machine, method, path, headers):
    token = f"token-of-{machine.id}"
    if (method, path) == ("PUT", "latest/api/token"):
        lifetime = headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
        is_valid = lifetime.isdigit() and 1 <= int(lifetime) <= 21600
        return (200, _TEXT, token.encode()) if is_valid else (400, _TEXT, b"")
    if headers.get("X-aws-ec2-metadata-token") != token:
        return 401, _TEXT, b""
    value = _values(machine).get(path.removeprefix("latest/")) if method == "GET" else None
    return (200, _TEXT, value.encode()) if value else (404, {"Content-Type": "text/html"}, b"404 - Not Found")


def _in(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))


def _values(machine):
    identity = {"instanceId": machine.id, "region": REGION, "availabilityZone": machine.zone}
    keys = {"Code": "Success", "AccessKeyId": "testing", "SecretAccessKey": "testing", "Token": "testing"}
    notice = json.dumps({"action": "terminate", "time": _in(120)})
    return {
        "user-data": machine.boot_script,
        "dynamic/instance-identity/document": json.dumps(identity, indent=2, separators=(",", " : ")),
        "meta-data/instance-id": machine.id,
        "meta-data/instance-type": machine.type,
        "meta-data/instance-life-cycle": machine.capacity,
        "meta-data/local-ipv4": machine.address,
        "meta-data/placement/region": REGION,
        "meta-data/placement/availability-zone": machine.zone,
        "meta-data/services/domain": "amazonaws.com",
        "meta-data/services/partition": "aws",
        "meta-data/spot/instance-action": notice if machine.spot_notice else None,
        "meta-data/iam/security-credentials/": "nodes",
        "meta-data/iam/security-credentials/nodes": json.dumps(
            keys | {"Expiration": _in(21600)}, indent=2, separators=(",", " : ")
        ),
    }
