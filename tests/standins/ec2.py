"""A stateful EC2, for real boto3 to talk to."""

import base64
import json
import os
import re
import threading
import time
from urllib.parse import parse_qsl

from tests.standins import ec2_account, ec2_guest, ec2_instance_xml, ec2_wire
from tests.standins.cloud import StandIn
from tests.standins.ec2_fleet import create_fleet
from tests.standins.ec2_wire import Refused, matching, page

_KINDS = {"CreateFleet": "launch", "DescribeInstances": "list", "TerminateInstances": "terminate"}
_JSON = {"Content-Type": "application/x-amz-json-1.1"}


class Ec2StandIn(StandIn):
    """Methods in CamelCase are the API; `account` has the rest of it."""

    cloud = "aws"
    region = ec2_account.REGION
    zones = ("us-east-1a", "us-east-1b")
    types = ("c6i.large", "c5.large")
    subnets = ec2_account.SUBNETS
    image = ec2_account.IMAGE

    def __init__(self, **network):
        self.account = ec2_account.Account()
        self.requests = []  # pairs of action and parameters
        self.access_keys = []  # that signed each call of the controller
        self.spot_price, self.on_demand_price = 0.03, 0.085
        self.vcpu_quotas = {}  # by quota code; the others are ample
        self.throttled = 0  # how often a bucket has said no
        # Faults.
        self.fleet_errors = {}  # by (type, zone): (code, message), inside every fleet's reply
        self.replies = {}  # by action: a list of Refused, raw replies or None (no fault), one per call
        self.ignores_status_filters = False
        self._buckets = None
        self._fleets = {}
        self._launching = threading.Lock()
        super().__init__(**network)

    def source(self, **settings):
        """A setting given as None is left out, and `template` replaces the pre-built one."""
        source = {
            "cloud": "aws",
            "region": self.region,
            "endpoint_url": self.url,
            "launch_template": None if settings.get("template") else ec2_account.TEMPLATE,
            "instance_types": list(self.types),
            "subnets": list(self.subnets),
            "price_per_hour": 0.1,
        }
        return {key: value for key, value in (source | settings).items() if value is not None}

    def managed_source(self):
        return self.source(template={"image": self.image})

    def environment(self):
        return {
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def enable_buckets(self, **buckets):
        """Throttle as EC2 does. Change one with ACTION=(size, refill), or launched= or terminated=."""
        defaults = {
            "TerminateInstances": (100, 5),
            "CreateTags": (100, 10),
            "launched": (1000, 2),
            "terminated": (1000, 20),
        }
        self._levels, self._buckets = {}, defaults | buckets

    def take(self, bucket, count=1):
        if self._buckets is None:
            return True
        size, refill = self._buckets.get(bucket) or (
            (100, 20) if bucket.startswith(("Describe", "Get")) else (50, 5)
        )
        with self.lock:
            now = time.monotonic()
            level, then = self._levels.get(bucket, (size, now))
            level = min(size, level + (now - then) * refill)
            granted = level >= count
            self._levels[bucket] = (level - count * granted, now)
            self.throttled += not granted
            return granted

    def handle_api(self, request, body):
        self.access_keys += re.findall(r"Credential=(\w+)", request.headers.get("Authorization", ""))
        if "X-Amz-Target" in request.headers:
            return self._handle_json(request, body)
        fields = dict(parse_qsl(body.decode(), keep_blank_values=True))
        action, _ = fields.pop("Action"), fields.pop("Version")
        parameters = ec2_wire.read_request(action, fields)
        kind, is_dry_run = _KINDS.get(action, "other"), parameters.get("DryRun")
        admitted = self.take(action)
        self.requests.append((action, parameters))
        by_id = any(each.get("Name") == "instance-id" for each in parameters.get("Filters", ()))
        self.record(action, "other" if is_dry_run else kind, by_id)
        try:
            if not admitted:
                raise Refused("RequestLimitExceeded", "Request limit exceeded.", 503)
            if self.replies.get(action) and (reply := self.replies[action].pop(0)):
                return reply.reply() if isinstance(reply, Refused) else reply
            if self.denied & {action, kind}:
                message = f"You are not authorized to perform this operation. No policy allows ec2:{action}."
                raise Refused("UnauthorizedOperation", message, 403)
            if is_dry_run:
                if action == "CreateFleet":
                    create_fleet(self, parameters)
                raise Refused("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
            result = (getattr(self, action, None) or getattr(self.account, action))(parameters)
        except Refused as refusal:
            return refusal.reply()
        with self.lock:
            if kind == "launch" and self.lost_replies:
                self.lost_replies -= 1
                return None
        return ec2_wire.reply(action, result)

    def handle_metadata(self, machine, path, request):
        return ec2_guest.answer(machine, request.command, path, request.headers)

    def handle_secret(self, path, request, body):
        if "X-Amz-Target" in request.headers:
            return self._handle_json(request, body, by_controller=False)
        return None

    def _handle_json(self, request, body, by_controller=True):
        """The other services: prices, quotas and secrets."""
        action, parameters = request.headers["X-Amz-Target"].rpartition(".")[2], json.loads(body)
        if by_controller:
            self.requests.append((action, parameters))
            self.record(action, "other")
        try:
            if not by_controller:
                ec2_guest.check_signature(request, body)
            if action in self.denied:
                raise Refused("AccessDeniedException", f"User is not authorized to perform {action}")
            return 200, _JSON, json.dumps(getattr(self, action)(parameters)).encode()
        except Refused as refusal:
            return 400, _JSON, json.dumps({"__type": refusal.code, "message": refusal.message}).encode()

    def _known(self, machine):
        now = time.time()
        is_forgotten = machine.state == "gone" and now - machine.ended_at > 3600
        return now - machine.created_at >= self.listing_lag and not is_forgotten

    def _by_id(self, ids):
        if unknown := [id for id in ids if id not in self.machines or not self._known(self.machines[id])]:
            words = "IDs '{}' do" if len(unknown) > 1 else "ID '{}' does"
            raise Refused(
                "InvalidInstanceID.NotFound", f"The instance {words.format(', '.join(unknown))} not exist"
            )
        return [self.machines[id] for id in ids]

    def _selected(self, request):
        if "InstanceIds" not in request:
            with self.lock:
                return list(self.machines.values())
        if "MaxResults" in request:
            raise Refused(
                "InvalidParameterCombination", "The parameter instancesSet cannot be used with maxResults"
            )
        return self._by_id(request["InstanceIds"])

    def CreateFleet(self, request):
        with self._launching:
            token = request["ClientToken"]
            if token not in self._fleets:
                self._fleets[token] = request, create_fleet(self, request)
            first, result = self._fleets[token]
        if first != request:
            raise Refused(
                "IdempotentParameterMismatch", "The client token was used with different parameters."
            )
        return result

    def DescribeInstances(self, request):
        fields = {
            "instance-id": lambda m: m.id,
            "instance-state-name": lambda m: ec2_instance_xml.state(m)[1],
        }
        found = (
            []
            if self.empty_listings
            else matching(self._selected(request), request, fields, lambda m: m.tags)
        )
        found, token = page(found, request, 1000 if "MaxResults" in request else 10**9)
        settled = time.time() - self.address_lag
        reservations = "".join(
            f"<item><reservationId>r-{machine.id[2:]}</reservationId><ownerId>123456789012</ownerId>"
            f"<instancesSet>{ec2_instance_xml.render(machine, addressed=machine.created_at <= settled)}"
            "</instancesSet></item>"
            for machine in found
            if self._known(machine)
        )
        return f"<reservationSet>{reservations}</reservationSet>" + (
            f"<nextToken>{token}</nextToken>" if token else ""
        )

    def TerminateInstances(self, request):
        if len(request["InstanceIds"]) > 1000:
            raise Refused("InvalidParameterValue", "At most 1000 instance ids are allowed.")
        machines = self._by_id(request["InstanceIds"])
        if not self.take("terminated", len(machines)):
            raise Refused("RequestLimitExceeded", "Request limit exceeded.", 503)
        protected = [machine for machine in machines if machine.protected and machine.state != "gone"]
        blocked_zones = {machine.zone for machine in protected}
        for machine in machines:
            if machine.zone not in blocked_zones:
                self.end(machine.id, by="api")
        if protected:
            advice = "Modify its 'disableApiTermination' instance attribute and try again."
            raise Refused(
                "OperationNotPermitted", f"The instance '{protected[0].id}' may not be terminated. {advice}"
            )
        ending = {"Code": 32, "Name": "shutting-down"}
        return {"TerminatingInstances": [{"InstanceId": m.id, "CurrentState": ending} for m in machines]}

    def CreateTags(self, request):
        """It adds or overwrites. The limits are those of "Tag restrictions" in the EC2 User Guide."""
        tags = {tag["Key"]: tag["Value"] for tag in request["Tags"]}
        if any(key.startswith("aws:") or len(key) > 127 or len(value) > 256 for key, value in tags.items()):
            raise Refused("InvalidParameterValue", "A tag is too long, or its key is reserved.")
        with self.lock:
            machines = self._by_id(request["Resources"])
            if any(sum(not key.startswith("aws:") for key in m.tags | tags) > 50 for m in machines):
                raise Refused(
                    "TagLimitExceeded", "The maximum number of Tags for a resource has been reached."
                )
            for machine in machines:
                machine.tags = machine.tags | tags
        return {}

    def DescribeInstanceStatus(self, request):
        if len(request.get("InstanceIds", ())) > 100:
            raise Refused("InvalidParameterValue", "At most 100 instance ids are allowed.")

        def check(machine):
            return "impaired" if machine.impaired else "ok"

        def reachability(machine):
            if not machine.impaired:
                return {"Name": "reachability", "Status": "passed"}
            since = machine.details.get("impaired_since", time.time() - 600)
            return {"Name": "reachability", "Status": "failed", "ImpairedSince": since}

        def events(machine):
            due = {
                "Code": "instance-retirement",
                "Description": "Degraded hardware",
                "NotBefore": machine.maintenance_at,
            }
            return [due] * (machine.maintenance_at is not None) + machine.details.get("events", [])

        fields = {
            "system-status.status": check,
            "instance-status.status": lambda machine: "ok",
            "attached-ebs-status.status": lambda machine: "ok",
            "event.code": lambda machine: next((event["Code"] for event in events(machine)), None),
        }
        running = [m for m in self._selected(request) if m.state == "running" and self._known(m)]
        found, token = page(
            matching(running, {} if self.ignores_status_filters else request, fields), request, 1000
        )
        statuses = [
            {
                "InstanceId": machine.id,
                "SystemStatus": {"Status": check(machine), "Details": [reachability(machine)]},
                "InstanceStatus": {"Status": "ok"},
                "Events": events(machine) or None,
            }
            for machine in found
        ]
        return {"InstanceStatuses": statuses, "NextToken": token}

    def GetConsoleOutput(self, request):
        [machine] = self._by_id([request["InstanceId"]])
        if request.get("Latest") and ec2_account.instance_types()[machine.type].get("Hypervisor") == "xen":
            raise Refused(
                "UnsupportedOperation", "This instance type does not support retrieving latest output."
            )
        return {
            "InstanceId": machine.id,
            "Output": base64.b64encode(machine.console.encode()[-65536:]).decode() or None,
        }

    def CreatePlacementGroup(self, request):
        name = request["GroupName"]
        with self.lock:
            if name in self.groups:
                raise Refused(
                    "InvalidPlacementGroup.Duplicate", f"The placement group '{name}' already exists."
                )
            if len(self.groups) >= 500:
                raise Refused("PlacementGroupLimitExceeded", "You've reached the limit on placement groups.")
            self.groups[name] = {
                "strategy": request["Strategy"],
                "tags": ec2_wire.tags_for(request, "placement-group"),
            }
        return {"PlacementGroup": {"GroupName": name}}

    def DescribePlacementGroups(self, request):
        groups = dict(self.groups)
        names = matching(groups, request, {"group-name": str}, lambda name: groups[name]["tags"])
        entries = [{"GroupName": n, "State": "available", "Strategy": groups[n]["strategy"]} for n in names]
        return {"PlacementGroups": entries}

    def DeletePlacementGroup(self, request):
        name = request["GroupName"]
        if any(machine.details.get("group") == name for machine in self.live()):
            raise Refused("InvalidPlacementGroup.InUse", f"The placement group '{name}' is in use.")
        if self.groups.pop(name, None) is None:
            raise Refused("InvalidPlacementGroup.Unknown", f"The placement group '{name}' is unknown.")
        return {}

    def DescribeSpotPriceHistory(self, request):
        history = [
            {
                "InstanceType": type,
                "AvailabilityZone": zone,
                "SpotPrice": price,
                "Timestamp": time.time() - age,
            }
            for type, zone in ec2_account.offered()
            if type in request["InstanceTypes"]
            for price, age in ((self.spot_price, 600), (self.spot_price * 2, 90000))
        ]
        return {"SpotPriceHistory": history}

    def GetProducts(self, request):
        attributes = {entry["Field"]: entry["Value"] for entry in request["Filters"]}
        dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{self.on_demand_price:.10f}"}}
        terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}}
        is_sold = attributes["instanceType"] in ec2_account.instance_types()
        return {"PriceList": [json.dumps({"product": {"attributes": attributes}, "terms": terms})] * is_sold}

    def GetServiceQuota(self, request):
        code = request["QuotaCode"]
        return {"Quota": {"QuotaCode": code, "Value": float(self.vcpu_quotas.get(code, 10**6))}}

    def GetSecretValue(self, request):
        if (value := self.secrets.get(request["SecretId"])) is None:
            raise Refused("ResourceNotFoundException", f"{request['SecretId']} was not found.")
        if isinstance(value, bytes):
            return {"Name": request["SecretId"], "SecretBinary": base64.b64encode(value).decode()}
        return {"Name": request["SecretId"], "SecretString": value}
