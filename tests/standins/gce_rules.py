"""What Google documents of machine types, valid instances and the permissions that calls need."""

import re

from tests.standins.gce_protocol import invalid, last

# vCPUs, MiB, and built-in GPUs.
_MACHINE_TYPES = {
    "c2-standard-16": (16, 65536),
    "n2-standard-16": (16, 65536),
    "n2d-standard-16": (16, 65536),
    "c2-standard-4": (4, 16384),
    "n2-standard-2": (2, 8192),
    "n2d-standard-2": (2, 8192),
    "n2-standard-4": (4, 16384),
    "n2-highmem-16": (16, 131072),
    "n1-standard-8": (8, 30720),
    "e2-standard-4": (4, 16384),
    "e2-medium": (2, 4096),
    "m2-ultramem-208": (208, 6029312),
    "c4d-standard-8-lssd": (8, 31744),
    "t2a-standard-16": (16, 65536),
    "t2d-standard-16": (16, 65536),
    "h3-standard-88": (88, 360448),
    "h4d-standard-192": (192, 737280),
    "c3-standard-192-metal": (192, 786432),
    "g2-standard-16": (16, 65536, "nvidia-l4", 1),
    "a2-highgpu-2g": (24, 174080, "nvidia-tesla-a100", 2),
    "a3-highgpu-8g": (208, 1916928, "nvidia-h100-80gb", 8),
}
_BUNDLED_SSDS = {"a3-highgpu-8g": 16, "c4d-standard-8-lssd": 1}
ATTACHABLE_GPUS = {"nvidia-tesla-t4": 4, "nvidia-tesla-v100": 8}

_PERMISSIONS = {
    "regionInstances.bulkInsert": "instances.create",
    "regionOperations.wait": "regionOperations.get",
    "images.getFromFamily": "images.getFromFamily",
}


def machine_type(name):
    custom = re.fullmatch(r"(?:n2-|n2d-|e2-)?custom-(\d+)-(\d+)(?:-ext)?", name)
    if not (row := tuple(map(int, custom.groups())) if custom else _MACHINE_TYPES.get(name)):
        return None
    gpus = (
        {"accelerators": [{"guestAcceleratorType": row[2], "guestAcceleratorCount": row[3]}]}
        if row[2:]
        else {}
    )
    architecture = "ARM64" if name.startswith("t2a") else "X86_64"
    ssds = {"bundledLocalSsds": {"partitionCount": _BUNDLED_SSDS[name]}} if name in _BUNDLED_SSDS else {}
    return {"name": name, "guestCpus": row[0], "memoryMb": row[1], "architecture": architecture} | gpus | ssds


def check_labels(labels):
    pairs = [f"{key}={value}" for key, value in labels.items()]
    if len(pairs) > 64 or not all(re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", p) for p in pairs):
        raise invalid(f"Invalid value for field 'resource.labels': {labels}")


def check_properties(properties):
    disks, scheduling = properties.get("disks", ()), properties.get("scheduling", {})
    if not any(disk.get("boot") for disk in disks) or not properties.get("networkInterfaces"):
        raise invalid("An instance needs a boot disk and a network interface.")
    for labels in [
        properties.get("labels", {}),
        *(d.get("initializeParams", {}).get("labels", {}) for d in disks),
    ]:
        check_labels(labels)
    if any(len(item.get("value", "")) > 2**18 for item in properties.get("metadata", {}).get("items", ())):
        raise invalid("A metadata value is too large.")
    model = scheduling.get("provisioningModel", "STANDARD")
    has_gpus = properties.get("guestAccelerators") or "accelerators" in (
        machine_type(properties["machineType"]) or {}
    )
    is_pinned = properties["machineType"].startswith("h4d-") or properties["machineType"].endswith("-metal")
    if (has_gpus or is_pinned or model != "STANDARD") and scheduling.get("onHostMaintenance") != "TERMINATE":
        raise invalid("These instances do not support live migration.")
    if model == "SPOT" and scheduling.get("automaticRestart", True):
        raise invalid("Scheduling must have preemptible be false when AutomaticRestart is true.")
    if model == "SPOT" and scheduling.get("preemptible") is False:
        raise invalid("preemptible=false and provisioning_model=SPOT is contradicting.")
    if model != "SPOT" and "provisioningModel" in scheduling and scheduling.get("preemptible"):
        raise invalid("A preemptible instance cannot have this provisioning model.")
    acts = scheduling.get("instanceTerminationAction") in ("STOP", "DELETE")
    timed = scheduling.keys() & {"maxRunDuration", "terminationTime"}
    if (timed and not acts) or (acts and not timed and model == "STANDARD"):
        raise invalid("A termination action goes with a run duration or a provisioning model that ends.")
    affinity = properties.get("reservationAffinity", {}).get("consumeReservationType")
    if model == "FLEX_START" and not (timed and affinity == "NO_RESERVATION"):
        raise invalid("Flex-start needs a maximum run duration and no reservation.")


def permission_for(method):
    """The regional and global collections of a resource share their permissions."""
    name = _PERMISSIONS.get(method, method).replace("regionInstanceTemplates", "instanceTemplates")
    return "compute." + re.sub(r"\.insert$", ".create", name)


def permissions_to_create(properties):
    disks = [disk.get("initializeParams", {}) for disk in properties["disks"]]
    needs = {
        "compute.instanceTemplates.useReadOnly": True,
        "compute.disks.create": True,
        "compute.subnetworks.use": True,
        "compute.images.useReadOnly": any("sourceImage" in disk for disk in disks),
        "compute.disks.setLabels": any("labels" in disk for disk in disks),
        "compute.instances.setLabels": properties.get("labels"),
        "compute.instances.setMetadata": properties.get("metadata"),
        "compute.instances.setTags": properties.get("tags"),
        "compute.instances.setServiceAccount": properties.get("serviceAccounts"),
        "iam.serviceAccounts.actAs": properties.get("serviceAccounts"),
        "compute.resourcePolicies.use": properties.get("resourcePolicies"),
        "compute.subnetworks.useExternalIp": any(
            "accessConfigs" in i for i in properties["networkInterfaces"]
        ),
    }
    return {permission for permission, needed in needs.items() if needed}


def can_be_compact(type):
    return last(type).split("-")[0] not in {"e2", "n1", "custom", "t2a", "t2d"}
