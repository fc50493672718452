"""A stateful Compute Engine, for the real client. Requests must fit the discovery document."""

import base64
import json
import re
import tempfile
import threading
import time
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.standins import gce_catalog, gce_rules
from tests.standins.cloud import StandIn
from tests.standins.gce_instances import InstanceMethods, name_of
from tests.standins.gce_protocol import Malformed, Refused, discovery, masked, not_found, parse_mask, resolve
from tests.standins.gce_resources import ResourceMethods

_METHODS = [
    name
    for methods in (InstanceMethods, ResourceMethods)
    for name in vars(methods)
    if re.fullmatch(r"[a-z]\w*s_(get\w*|list|insert|bulkInsert|delete|wait|setLabels)", name)
]
_KINDS = {"regionInstances.bulkInsert": "launch", "instances.list": "list", "instances.delete": "terminate"}
_TOKEN = {"access_token": "stand-in-token", "expires_in": 3599, "token_type": "Bearer"}


@cache
def _private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = serialization.Encoding.PEM
    return key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def _json(status, value):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


class _Call(dict):
    """A request's parameters, with its resource path, the zone or region in it, and its body."""

    def __init__(self, arguments, path, body):
        super().__init__(arguments)
        self.path, self.body = path, body
        self.scope = "/".join(path.split("/")[:4])


class GceStandIn(InstanceMethods, ResourceMethods, StandIn):
    """Actions are the discovery document's, as `instances.delete`. `denied` also takes permissions."""

    cloud = "gcp"
    project = "my-project"
    region = "us-central1"
    zones = ("us-central1-a", "us-central1-b")  # the region has a third, which `source` leaves out
    types = ("c2-standard-16", "n2-standard-16")
    service_account = "nodes@my-project.iam.gserviceaccount.com"

    def __init__(self, **network):
        discovery()
        self.resources = {}  # templates, images, subnets and reservations, by path
        self.permissions_used = set()  # (permission, resource path)
        self.region_quotas = {}  # what regions.get tells, by metric
        self.absent_types = set()  # (machine or accelerator type, zone)
        self.skus = gce_catalog.usual_skus()
        self.page_size = 500
        self.operation_time = 0.0  # how long a bulk operation runs on after its call
        self.held_label_changes = None  # if a list, each change is put there, to take effect when called
        # Faults.
        self.unreachable_zones = set()
        self.catalog_is_down = False
        self.operations_stall = False
        self.failing_deletes = 0  # this many deletes are accepted, and then their operation fails
        self.rate_quotas = {}  # the most "read", "list" and "write" calls in a clock minute
        self.scripted_errors = []  # (action, HTTP status, reason): each answers one call
        # What Google does not document. Tests try both settings.
        self.remembers_request_ids = True
        self.names_clash_across_zones = True
        self.free_names_proceed = True  # when others in the call are taken
        self.flexible_for_one = False  # a call for one instance falls back to other types
        self.prefers_last_zone = False
        self.refuses_at_once = False  # a shortage is an HTTP error, not an operation's
        self.bulk_errors_name_cause = True  # else only the instances' own operations do
        self.reports_counts = True
        self.wait_returns_early = False
        self.gets_lag = False  # listing_lag hides an instance from a get too
        self.records_preemptions = True
        self._operations, self._by_request_id, self._running_bulk = {}, {}, []
        self._launching = threading.Lock()
        self._rates = Counter()
        self._home = tempfile.TemporaryDirectory(prefix="gce-standin-")
        super().__init__(**network)
        self._furnish()

    def _furnish(self):
        project = f"projects/{self.project}"
        for name, architecture in (("slurm-node", "X86_64"), ("slurm-node-arm", "ARM64")):
            for path in (name, f"family/{name}"):
                self.store(f"{project}/global/images/{path}", architecture=architecture, diskSizeGb="20")
        subnet = f"{project}/regions/{self.region}/subnetworks/default"
        self.store(subnet, ipCidrRange="10.128.0.0/16", privateIpGoogleAccess=True)
        self.add_template("prebuilt")

    def add_template(self, name, place="global", **properties):
        """A pre-built template, whose image is taken to start the node script. `place` may be regions/R."""
        project = f"projects/{self.project}"
        image = {"sourceImage": f"{project}/global/images/family/slurm-node"}
        usual = {
            "machineType": self.types[0],
            "disks": [{"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": image}],
            "networkInterfaces": [{"subnetwork": f"{project}/regions/{self.region}/subnetworks/default"}],
            "scheduling": {"onHostMaintenance": "TERMINATE", "automaticRestart": True, "preemptible": False},
        }
        return self.store(f"{project}/{place}/instanceTemplates/{name}", properties={**usual, **properties})

    def source(self, **settings):
        """With `template=`, a source on a managed template. A setting of None is left out."""
        source = {
            "cloud": self.cloud,
            "project": self.project,
            "region": self.region,
            "zones": [f"{settings.get('region', self.region)}-{zone[-1]}" for zone in self.zones],
            "instance_template": None if settings.get("template") else "prebuilt",
            "machine_types": list(self.types),
            "price_per_hour": 0.84,
            "endpoint_url": self.url,
            **settings,
        }
        return {key: value for key, value in source.items() if value is not None}

    def managed_source(self, **template):
        usual = {"image_family": "slurm-node", "service_account": self.service_account}
        return self.source(template={k: v for k, v in {**usual, **template}.items() if v is not None})

    def environment(self):
        path = Path(self._home.name, "key.json")
        if not path.exists():
            key = {
                "type": "service_account",
                "project_id": self.project,
                "client_email": f"controller@{self.project}.iam.gserviceaccount.com",
                "private_key": _private_key(),
                "token_uri": f"{self.guest_url}/token",
            }
            path.write_text(json.dumps(key))
            path.parent.chmod(0o755)  # the daemon may run as SlurmUser
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(path), "NO_GCE_CHECK": "True"}

    def close(self):
        super().close()
        self._home.cleanup()

    def end(self, id, by="hand", state="gone"):
        machine = self.machines[id]
        state = "stopped" if by == "guest" else state  # powering off never deletes a VM
        kind = {
            "hand": "delete" if state == "gone" else "stop",
            "guest": "compute.instances.guestTerminate",
            "reclaim": self.records_preemptions and "compute.instances.preempted",
        }.get(by)
        if kind and machine.state != "gone":
            scope = f"projects/{self.project}/zones/{machine.zone}"
            path = self.path_of(machine.zone, name_of(machine))
            self.operate(scope, kind, path, done=lambda: machine.state != "ending")
        super().end(id, by, state)

    def authorize(self, permission, path, *other_names):
        self.permissions_used.add((permission, path))
        if self.denied & {permission, *other_names}:
            raise Refused(403, "forbidden", f"Required '{permission}' permission for '{path}'")

    def handle_api(self, request, body):
        url = urlsplit(request.path)
        try:
            if not request.headers.get("Authorization", "").startswith("Bearer "):
                raise Refused(401, "required", "Login Required.")
            if (request.command, url.path) == ("GET", gce_catalog.PATH):
                return _json(*self._list_skus(dict(parse_qsl(url.query))))
            reply = self._answer(request.command, unquote(url.path), dict(parse_qsl(url.query)), body)
        except Refused as refusal:
            if isinstance(refusal, Malformed):
                self.errors.append(refusal.message)
            return _json(refusal.status, refusal.body())
        return None if reply is None else _json(200, reply)

    def _answer(self, verb, path, query, body):
        body = json.loads(body or "{}")
        if re.fullmatch(r"/v1/projects/[^/]+:testIamPermissions", path):
            return self._test_permissions(body["permissions"])
        name, arguments = resolve(_METHODS, verb, path, query, body)
        call = _Call(arguments, path.removeprefix("/compute/v1/"), body)
        action = name.replace("_", ".")
        kind = _KINDS.get(action, "other")
        self.record(action, kind, by_id=call.get("filter", "").startswith("name eq"))
        self._meter("list" if action.endswith((".list", ".wait")) else "read" if verb == "GET" else "write")
        with self.lock:
            if scripted := next((entry for entry in self.scripted_errors if entry[0] == action), None):
                self.scripted_errors.remove(scripted)
                raise Refused(*scripted[1:], "A scripted error.")
        self.authorize(gce_rules.permission_for(action), call.path, action, kind)
        if call["project"] != self.project and not any(call["project"] in known for known in self.resources):
            raise not_found(f"projects/{call['project']}")
        if call.get("zone") in self.unreachable_zones:
            raise Refused(503, "backendError", "The service is currently unavailable.")
        reply = getattr(self, name)(call)
        return masked(reply, parse_mask(call["fields"])) if "fields" in call else reply

    def _test_permissions(self, permissions):
        """Resource Manager's method, which shares this endpoint."""
        self.record("projects.testIamPermissions", "other")
        if "projects.testIamPermissions" in self.denied:
            raise Refused(403, "accessNotConfigured", "Cloud Resource Manager API is disabled.")
        denied = {gce_rules.permission_for(a) for a, kind in _KINDS.items() if self.denied & {a, kind}}
        return {"permissions": [name for name in permissions if name not in denied | self.denied]}

    def _list_skus(self, query):
        """The Cloud Billing API's method, which shares this endpoint. It needs no permission."""
        self.record("services.skus.list", "other")
        if "services.skus.list" in self.denied:
            words = "Cloud Billing API has not been used in project 123456789 before or it is disabled."
            return gce_catalog.error(403, "PERMISSION_DENIED", words)
        if self.catalog_is_down:
            return gce_catalog.error(503, "UNAVAILABLE", "The service is currently unavailable.")
        return gce_catalog.list_skus(self.skus, query, self.page_size)

    def _meter(self, group):
        with self.lock:
            key = (group, time.time() // 60)
            self._rates[key] += 1
            if self._rates[key] > self.rate_quotas.get(group, float("inf")):
                raise Refused(
                    403, "rateLimitExceeded", f"Quota exceeded for {group} requests.", "RATE_LIMIT_EXCEEDED"
                )

    def handle_guest(self, request, body):
        if urlsplit(request.path).path == "/token":
            return _json(200, _TOKEN)
        return super().handle_guest(request, body)

    def handle_secret(self, path, request, body):
        if secret := re.fullmatch(r"v1/((projects/[^/]+/secrets/([^/]+))/versions/[^/]+):access", path):
            return self._access_secret(request, *secret.groups())
        return None

    def handle_metadata(self, machine, path, request):
        path, _, query = path.partition("?")
        if not path.startswith("computeMetadata/v1/"):
            return 404, {}, b""
        if request.headers.get("Metadata-Flavor") != "Google":
            return 403, {}, b"Missing Metadata-Flavor:Google header."
        return self._metadata(machine, path.removeprefix("computeMetadata/v1/"), dict(parse_qsl(query)))

    def _metadata(self, machine, key, query):
        def read():
            return {
                "instance/name": name_of(machine),
                "instance/zone": f"projects/123456789/zones/{machine.zone}",
                "instance/machine-type": f"projects/123456789/machineTypes/{machine.type}",
                "instance/network-interfaces/0/ip": machine.address,
                "instance/attributes/startup-script": machine.boot_script or None,
                "instance/preempted": "TRUE" if machine.spot_notice else "FALSE",
                "instance/scheduling/preemptible": "TRUE" if machine.capacity == "spot" else "FALSE",
                "instance/service-accounts/default/token": json.dumps(_TOKEN, separators=(",", ":")),
                "project/project-id": self.project,
            }.get(key)

        if (before := read()) is None:
            return 404, {}, b""
        if query.get("wait_for_change") == "true":
            deadline = time.monotonic() + float(query.get("timeout_sec", "inf"))
            while read() == before and time.monotonic() < deadline and not self._closed.wait(0.05):
                pass
        return 200, {"Metadata-Flavor": "Google"}, read().encode()

    def _access_secret(self, request, *names):
        """`secrets` may name one by its version's path, its own path or its id."""
        if request.headers.get("Authorization") != f"Bearer {_TOKEN['access_token']}":
            return _json(
                401, {"error": {"code": 401, "message": "Invalid credentials.", "status": "UNAUTHENTICATED"}}
            )
        value = next((self.secrets[name] for name in names if name in self.secrets), None)
        if value is None:
            words = f"Secret [{names[1]}] not found or has no versions."
            return _json(404, {"error": {"code": 404, "message": words, "status": "NOT_FOUND"}})
        data = base64.b64encode(value if isinstance(value, bytes) else value.encode()).decode()
        reply = {"name": names[0], "payload": {"data": data}}
        return 200, {"Content-Type": "application/json"}, json.dumps(reply, indent=2).encode()
