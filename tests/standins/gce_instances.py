"""The Compute Engine stand-in's instance and operation methods, named as in the discovery document."""

import base64
import hashlib
import re
import threading
import time
import uuid
from collections import Counter
from itertools import product

from tests.standins import gce_rules
from tests.standins.gce_protocol import (
    LINK,
    Malformed,
    Refused,
    invalid,
    last,
    merge_patch,
    not_found,
    page,
    stamp,
)

_MODELS = {"on-demand": "STANDARD", "spot": "SPOT", "flex-start": "FLEX_START"}
_STATUSES = {"running": "RUNNING", "ending": "STOPPING", "stopped": "TERMINATED"}
_HTTP_STATUSES = {"QUOTA_EXCEEDED": 403, "RESOURCE_ALREADY_EXISTS": 409}


def name_of(machine):
    return machine.details.get("name", machine.id)


def _fingerprint(labels):
    return base64.b64encode(hashlib.sha256(repr(sorted(labels.items())).encode()).digest()[:8]).decode()


class InstanceMethods:
    def operate(self, scope, kind, target, errors=(), done=lambda: True, **fields):
        name = f"operation-{uuid.uuid4()}"
        now = time.time()
        place = "zone" if "/zones/" in scope else "region"
        record = {"name": name, "operationType": kind, "targetLink": LINK + target, place: LINK + scope}
        outcome = {}
        if errors:
            outcome["error"] = {"errors": [{"code": code, "message": message} for code, message in errors]}
            outcome["httpErrorStatusCode"] = _HTTP_STATUSES.get(errors[-1][0], 503)
        record |= {"insertTime": stamp(now), **fields}

        def read():
            if not done():
                return {**record, "status": "RUNNING"}
            outcome.setdefault("endTime", stamp(time.time()))
            return {**record, **outcome, "status": "DONE"}

        self._operations[scope, name] = (record, read)
        return read

    def _operation(self, scope, name):
        if (scope, name) not in self._operations:
            raise not_found(f"{scope}/operations/{name}")
        return self._operations[scope, name][1]

    def regionOperations_wait(self, call):
        read = self._operation(call.scope, call["operation"])
        deadline = time.monotonic() + (0 if self.wait_returns_early else 120)
        while read()["status"] != "DONE" and time.monotonic() < deadline and not self._closed.wait(0.01):
            pass
        return read()

    def zoneOperations_get(self, call):
        return self._operation(call.scope, call["operation"])()

    def zoneOperations_list(self, call):
        here = [entry for (scope, _), entry in list(self._operations.items()) if scope == call.scope]
        return page(here, call, self.page_size, lambda entry: entry[0], lambda entry: entry[1]())

    def regionInstances_bulkInsert(self, call):
        request_id = call.get("requestId", "")
        if request_id and not re.fullmatch(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", request_id):
            raise Malformed(f"requestId {request_id} is no UUID")
        with self._launching:
            if not (self.remembers_request_ids and request_id in self._by_request_id):
                self._running_bulk = [read for read in self._running_bulk if read()["status"] != "DONE"]
                if len(self._running_bulk) >= 10:
                    detail = "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"
                    raise Refused(403, "rateLimitExceeded", "Rate Limit Exceeded", detail)
                self._by_request_id[request_id] = self._bulk_insert(call)
                self._running_bulk.append(self._by_request_id[request_id])
            if self.lost_replies:
                self.lost_replies -= 1
                return None
            return self._by_request_id[request_id]()

    def _bulk_insert(self, call):
        body = call.body
        count, names = int(body["count"]), list(body["perInstanceProperties"])
        minimum = int(body.get("minCount", count))
        if not 0 < minimum <= count == len(names) <= 5000:
            raise Malformed("count, minCount and the names disagree")
        if not all(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name) for name in names):
            raise Malformed(f"invalid instance name among {names[:3]}")
        template = self.stored(body["sourceInstanceTemplate"].removeprefix(LINK))
        properties = merge_patch(template["properties"], body.get("instanceProperties", {}))
        for permission in gce_rules.permissions_to_create(properties):
            self.authorize(permission, call.scope)
        zones, types = self._zones_for(call), self._types_for(body, properties)
        self._check_launch(call, properties, zones, types)
        model = properties.get("scheduling", {}).get("provisioningModel")
        capacity = next((word for word, value in _MODELS.items() if value == model), "on-demand")

        scope = self.zones_of(call["region"]) if self.names_clash_across_zones else zones[:1]
        taken = {name: zone for name in names for zone in scope if self._named(name, zone)}
        errors = [
            ("RESOURCE_ALREADY_EXISTS", f"The resource '{self.path_of(zone, name)}' already exists")
            for name, zone in taken.items()
        ]
        free = [name for name in names if name not in taken] if self.free_names_proceed or not taken else []
        places, shortage = self._allot(len(free), properties, zones, types, capacity)
        if shortage and self.refuses_at_once and len(places) < minimum:
            over_quota = shortage[0] == "QUOTA_EXCEEDED"
            raise Refused(
                *((403, "quotaExceeded") if over_quota else (503, "insufficientCapacity")), shortage[1]
            )
        group = str(uuid.uuid4())
        if shortage:
            zone = f"projects/{call['project']}/zones/{zones[0]}"
            self.operate(zone, "insert", self.path_of(zones[0], free[-1]), [shortage], operationGroupId=group)
            errors += [shortage] if self.bulk_errors_name_cause else []
        kept = len(places) >= minimum
        if not kept:
            errors.insert(
                0, ("VM_MIN_COUNT_NOT_REACHED", f"Requested minimum count of {minimum} VMs was missed.")
            )
        script = {item["key"]: item["value"] for item in properties.get("metadata", {}).get("items", ())}
        for name, (type, zone) in zip(free, places if kept else (), strict=False):
            self.create(
                f"{name}.{zone}" if name in self.machines else name,
                type,
                zone,
                capacity,
                properties.get("labels", {}),
                boot_script=script.get("startup-script", ""),
                details={"name": name, "properties": properties, "template": template["name"]},
            )
        counts = {
            f"zones/{zone}": {
                "status": "DONE",
                "createdVmCount": made,
                **({} if kept else {"deletedVmCount": made}),
            }
            for zone, made in Counter(zone for _, zone in places).items()
        }
        ends_at = time.time() + self.operation_time
        return self.operate(
            call.scope,
            "bulkInsert",
            f"projects/{call['project']}",
            errors,
            lambda: time.time() >= ends_at and not self.operations_stall,
            operationGroupId=group,
            clientOperationId=call.get("requestId", ""),
            instancesBulkInsertOperationMetadata={"perLocationStatus": counts} if self.reports_counts else {},
        )

    def _zones_for(self, call):
        policy = call.body.get("locationPolicy", {})
        denied = {
            last(key) for key, zone in policy.get("locations", {}).items() if zone.get("preference") == "DENY"
        }
        zones = [zone for zone in self.zones_of(call["region"]) if zone not in denied]
        if not zones:
            raise invalid("No zone is allowed.")
        zones = zones[::-1] if self.prefers_last_zone else zones
        return zones if policy.get("targetShape") in ("ANY", "BALANCED") else zones[:1]

    def _types_for(self, body, properties):
        selections = body.get("instanceFlexibilityPolicy", {}).get("instanceSelections", {}).values()
        ranked = sorted(selections, key=lambda selection: int(selection.get("rank", 0)))
        types = [type for selection in ranked for type in selection["machineTypes"]] or [
            properties["machineType"]
        ]
        return types if int(body["count"]) > 1 or self.flexible_for_one else types[:1]

    def _check_launch(self, call, properties, zones, types):
        for type, zone in product(types, zones):
            if not self.machine_type(type, zone):
                raise invalid(f"Machine type with name '{type}' does not exist in zone '{zone}'.")
            gce_rules.check_properties({**properties, "machineType": type})
        for policy in properties.get("resourcePolicies", ()):
            if policy not in self.groups:
                raise not_found(f"{call.scope}/resourcePolicies/{policy}")
            if not all(map(gce_rules.can_be_compact, types)):
                raise invalid("This machine type does not support a compact placement policy.")

    def _allot(self, wanted, properties, zones, types, capacity):
        """A (type, zone) for each instance that can be had, and the error for the rest."""
        allowed = wanted if self.quota is None else min(wanted, max(0, self.quota - len(self.live())))
        most = min(allowed, self._reserved_room(properties, zones[0]))
        places = []
        for type, zone in product(types, zones):
            if zone not in self.unreachable_zones:
                planned = [(*place, count) for place, count in Counter(places).items()]
                places += [(type, zone)] * min(self.room(type, zone, capacity, planned), most - len(places))
        if len(places) == wanted:
            return places, None
        if len(places) == allowed:
            return places, (
                "QUOTA_EXCEEDED",
                f"Quota 'CPUS' exceeded. Limit: {self.quota} in region {zones[0][:-2]}.",
            )
        words = (
            f"The zone 'projects/{self.project}/zones/{zones[0]}' does not have enough resources available."
        )
        return places, ("ZONE_RESOURCE_POOL_EXHAUSTED", words)

    def _reserved_room(self, properties, zone):
        affinity = properties.get("reservationAffinity", {})
        if affinity.get("consumeReservationType") != "SPECIFIC_RESERVATION":
            return 10**9
        [value] = affinity["values"]
        owner = value.split("/")[1] if "/" in value else self.project
        reservation = self.stored(f"projects/{owner}/zones/{zone}/reservations/{last(value)}")
        bound = properties.get("scheduling", {}).get("provisioningModel") == "RESERVATION_BOUND"
        if bound != (reservation.get("deploymentType") == "DENSE"):
            raise invalid("The provisioning model does not match the reservation.")
        in_use = sum(
            m.details.get("properties", {}).get("reservationAffinity") == affinity for m in self.live()
        )
        return int(reservation["specificReservation"]["count"]) - in_use

    def path_of(self, zone, name):
        return f"projects/{self.project}/zones/{zone}/instances/{name}"

    def _named(self, name, zone):
        for machine in (self.machines.get(name), self.machines.get(f"{name}.{zone}")):
            if machine and machine.zone == zone and machine.state != "gone":
                return machine
        return None

    def _machine(self, call):
        if not (machine := self._named(call["instance"], call["zone"])):
            raise not_found(self.path_of(call["zone"], call["instance"]))
        return machine

    def _render(self, machine):
        properties = machine.details.get("properties", {})
        zone = f"{LINK}projects/{self.project}/zones/{machine.zone}"
        scheduling = {"provisioningModel": _MODELS[machine.capacity], **properties.get("scheduling", {})}
        status, interface, resource_status = _STATUSES.get(machine.state, "STOPPING"), {"name": "nic0"}, {}
        if status == "RUNNING" and time.time() - machine.created_at < self.address_lag:
            status = "PROVISIONING"
        else:
            asked = properties.get("networkInterfaces", [{}])[0]
            interface["networkIP"] = machine.address
            if "accessConfigs" in asked:
                interface["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", "natIP": machine.address}]
            if asked.get("stackType") == "IPV4_IPV6":
                interface["ipv6Address"] = machine.ipv6 or f"::ffff:{machine.address}"
        if machine.maintenance_at:
            resource_status["upcomingMaintenance"] = {"windowStartTime": stamp(machine.maintenance_at)}
        if duration := scheduling.get("maxRunDuration"):
            ends_at = machine.created_at + int(duration["seconds"])
            resource_status["scheduling"] = {"terminationTimestamp": stamp(ends_at)}
        return {
            "name": name_of(machine),
            "zone": zone,
            "machineType": f"{zone}/machineTypes/{machine.type}",
            "status": "REPAIRING" if machine.impaired and status == "RUNNING" else status,
            "creationTimestamp": stamp(machine.created_at),
            **({"lastStopTimestamp": stamp(machine.ended_at)} if machine.state == "stopped" else {}),
            "labels": machine.tags,
            "labelFingerprint": _fingerprint(machine.tags),
            "metadata": properties.get("metadata", {}),
            "scheduling": scheduling,
            "networkInterfaces": [interface],
            "resourceStatus": resource_status,
            "deletionProtection": machine.protected,
        }

    def instances_list(self, call):
        zone, born_by = call["zone"], time.time() - self.listing_lag

        def summary(machine):
            shown = machine.zone == zone and machine.state != "gone" and machine.created_at <= born_by
            return shown and {"name": name_of(machine), "labels": machine.tags}

        with self.lock:
            machines = [] if self.empty_listings else list(self.machines.values())
        return page(machines, call, self.page_size, summary, self._render)

    def instances_get(self, call):
        machine = self._machine(call)
        if self.gets_lag and time.time() - machine.created_at < self.listing_lag:
            raise not_found(self.path_of(machine.zone, machine.id))
        return self._render(machine)

    def instances_getSerialPortOutput(self, call):
        return {"contents": self._machine(call).console[int(call.get("start", 0)) :]}

    def instances_setLabels(self, call):
        """It replaces all labels, and needs their latest fingerprint, as the discovery document says."""
        machine, labels, done = self._machine(call), call.body.get("labels", {}), threading.Event()
        gce_rules.check_labels(labels)
        if call.body.get("labelFingerprint") != _fingerprint(machine.tags):
            words = "Labels fingerprint either invalid or resource labels have changed"
            raise Refused(412, "conditionNotMet", words)

        def apply():
            machine.tags = labels
            done.set()

        if self.held_label_changes is None:
            apply()
        else:
            self.held_label_changes.append(apply)
        path = self.path_of(machine.zone, name_of(machine))
        return self.operate(call.scope, "setLabels", path, done=done.is_set)()

    def instances_delete(self, call):
        machine = self._machine(call)
        path = self.path_of(machine.zone, name_of(machine))
        if machine.protected:
            raise invalid(
                "Invalid resource usage: 'Resource cannot be deleted if it's protected against deletion.'."
            )
        if self.failing_deletes:
            self.failing_deletes -= 1
            failed = self.operate(
                call.scope, "delete", path, [("INTERNAL_ERROR", "Internal error. Please try again.")]
            )
            return {key: failed()[key] for key in ("name", "zone", "operationType")} | {"status": "RUNNING"}
        read = self.operate(call.scope, "delete", path, done=lambda: machine.state == "gone")
        started = read()
        self.end(machine.id, by="api")
        return started
