"""The Compute Engine stand-in's methods for everything but instances."""

import re

from tests.standins import gce_rules
from tests.standins.gce_protocol import LINK, Refused, invalid, not_found, page


class ResourceMethods:
    def stored(self, path):
        if path not in self.resources:
            raise not_found(path)
        return self.resources[path]

    def store(self, path, **fields):
        """Add a template, image, subnet or reservation at its API path, from `projects/` on."""
        self.resources[path] = {"name": path.rpartition("/")[2], "selfLink": LINK + path, **fields}
        return self.resources[path]

    def zones_of(self, region):
        return [f"{region}-{letter}" for letter in "abc"]

    def machine_type(self, name, zone):
        return None if (name, zone) in self.absent_types else gce_rules.machine_type(name)

    def _get(self, call):
        return self.stored(call.path)

    instanceTemplates_get = regionInstanceTemplates_get = reservations_get = subnetworks_get = _get
    images_get = images_getFromFamily = _get

    def regions_get(self, call):
        zones = [f"{LINK}projects/{self.project}/zones/{zone}" for zone in self.zones_of(call["region"])]
        quotas = [
            {"metric": metric, "limit": limit, "usage": 0} for metric, limit in self.region_quotas.items()
        ]
        return {"name": call["region"], "zones": zones, "quotas": quotas}

    def machineTypes_get(self, call):
        if not (found := self.machine_type(call["machineType"], call["zone"])):
            raise not_found(call.path)
        return found

    def acceleratorTypes_get(self, call):
        name = call["acceleratorType"]
        if name not in gce_rules.ATTACHABLE_GPUS or (name, call["zone"]) in self.absent_types:
            raise not_found(call.path)
        return {"name": name, "maximumCardsPerInstance": gce_rules.ATTACHABLE_GPUS[name]}

    def regionInstanceTemplates_list(self, call):
        here = [found for path, found in list(self.resources.items()) if path.startswith(f"{call.path}/")]
        return page(here, call, self.page_size)

    def regionInstanceTemplates_insert(self, call):
        path = f"{call.path}/{call.body['name']}"
        if path in self.resources:
            raise Refused(409, "alreadyExists", f"The resource '{path}' already exists")
        properties = call.body["properties"]
        gce_rules.check_properties(properties)
        for disk in properties["disks"]:
            if image := disk.get("initializeParams", {}).get("sourceImage"):
                self.stored(image.removeprefix(LINK))
        # Google fills in defaults and full URLs, so a template never reads back as it was sent.
        interfaces = [
            {**interface, "name": f"nic{n}", "subnetwork": self.stored(interface["subnetwork"])["selfLink"]}
            for n, interface in enumerate(properties["networkInterfaces"])
        ]
        filled = {
            **properties,
            "disks": [
                {"mode": "READ_WRITE", "index": n, **disk} for n, disk in enumerate(properties["disks"])
            ],
            "networkInterfaces": interfaces,
            "scheduling": {
                "onHostMaintenance": "MIGRATE",
                "preemptible": properties.get("scheduling", {}).get("provisioningModel") == "SPOT",
                **properties.get("scheduling", {}),
            },
        }
        self.store(path, description=call.body.get("description", ""), properties=filled)
        return self.operate(call.scope, "compute.regionInstanceTemplates.insert", path)()

    def regionInstanceTemplates_delete(self, call):
        self.stored(call.path)
        del self.resources[call.path]
        return self.operate(call.scope, "compute.regionInstanceTemplates.delete", call.path)()

    def resourcePolicies_get(self, call):
        policy = self.groups.get(call["resourcePolicy"])
        if not policy or policy.get("region", LINK + call.scope) != LINK + call.scope:
            raise not_found(call.path)
        return policy

    def resourcePolicies_list(self, call):
        here = [
            p for p in list(self.groups.values()) if p.get("region", LINK + call.scope) == LINK + call.scope
        ]
        return page(here, call, self.page_size)

    def resourcePolicies_insert(self, call):
        name = call.body["name"]
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise invalid(f"Invalid value for field 'resource.name': '{name}'")
        policy = {**call.body, "region": LINK + call.scope, "status": "READY"}
        if self.groups.setdefault(name, policy) is not policy:
            raise Refused(409, "alreadyExists", f"The resource '{call.path}/{name}' already exists")
        return self.operate(call.scope, "insert", f"{call.path}/{name}")()

    def resourcePolicies_delete(self, call):
        name = self.resourcePolicies_get(call)["name"]
        for machine in self.live():
            if name in machine.details.get("properties", {}).get("resourcePolicies", ()):
                words = f"The resource_policy resource '{call.path}' is already being used by '{machine.id}'"
                raise Refused(400, "resourceInUseByAnotherResource", words)
        del self.groups[name]
        return self.operate(call.scope, "delete", call.path)()
