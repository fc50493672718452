"""The stand-in's Secrets Manager gives an instance a secret only for a request that is fully signed."""

import json

import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.standins.ec2 import Ec2StandIn
from tests.standins.ec2_guest import ROLE

TARGET = {"X-Amz-Target": "secretsmanager.GetSecretValue"}
WRONG_KEY = Credentials(ROLE.access_key, "another", ROLE.token)
NO_TOKEN = Credentials(ROLE.access_key, ROLE.secret_key)


@pytest.mark.parametrize(
    ("credentials", "signed_headers", "expected"),
    [
        (ROLE, TARGET, {"SecretString": "text"}),
        (ROLE, {}, {"message": "These headers are not signed: x-amz-target"}),
        (WRONG_KEY, TARGET, {"__type": "InvalidSignatureException"}),
        (NO_TOKEN, TARGET, {"__type": "UnrecognizedClientException"}),
    ],
)
def test_the_signature_is_checked(credentials, signed_headers, expected):
    ec2 = Ec2StandIn()
    try:
        ec2.secrets["key"] = "text"
        request = AWSRequest("POST", f"{ec2.guest_url}/", signed_headers, json.dumps({"SecretId": "key"}))
        SigV4Auth(credentials, "secretsmanager", ec2.region).add_auth(request)
        reply = requests.post(request.url, request.data, headers={**request.headers, **TARGET}, timeout=60)
    finally:
        ec2.close()
    assert reply.json().items() >= expected.items()
