"""An instance's metadata service (version 2 only, without tags), and the check of what its role signs."""

import json
import re
import time

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.standins.ec2_account import REGION
from tests.standins.ec2_wire import Refused

# With the punctuation that real ones have.
ROLE = Credentials("ASIADUMMY", "dummy/secret+key", "dummy/session+token==")
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>\w+)/\d{8}/(?P<region>[\w-]+)/secretsmanager/aws4_request, ?"
    r"SignedHeaders=(?P<headers>[\w;-]+), ?Signature=(?P<signature>\w+)"
)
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


def check_signature(request, body):
    """Refuses a call to Secrets Manager unless the role has signed it, with its host and x-amz-* headers."""
    given = _AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
    if not given or "X-Amz-Date" not in request.headers:
        raise Refused("IncompleteSignatureException", "The request has no valid Authorization header.")
    if (given["key"], request.headers.get("X-Amz-Security-Token")) != (ROLE.access_key, ROLE.token):
        raise Refused("UnrecognizedClientException", "The security token in the request is invalid.")
    signed = given["headers"].split(";")
    needed = {"host", *(name.lower() for name in request.headers if name.lower().startswith("x-amz-"))}
    if unsigned := sorted(needed.difference(signed)):
        raise Refused("IncompleteSignatureException", f"These headers are not signed: {', '.join(unsigned)}")
    headers = {name: request.headers.get(name, "") for name in signed}
    copy = AWSRequest(request.command, f"http://{headers['host']}{request.path}", headers, body)
    copy.context["timestamp"] = request.headers["X-Amz-Date"]
    signer = SigV4Auth(ROLE, "secretsmanager", given["region"])
    text = signer.string_to_sign(copy, signer.canonical_request(copy))
    if signer.signature(text, copy) != given["signature"]:
        raise Refused("InvalidSignatureException", "The request's signature does not match.")


def _in(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))


def _values(machine):
    identity = {"instanceId": machine.id, "region": REGION, "availabilityZone": machine.zone}
    keys = {"AccessKeyId": ROLE.access_key, "SecretAccessKey": ROLE.secret_key, "Token": ROLE.token}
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
            {"Code": "Success", **keys, "Expiration": _in(21600)}, indent=2, separators=(",", " : ")
        ),
    }
