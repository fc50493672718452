"""What can be said of a Compute Engine source without asking the cloud."""

from collections.abc import Iterator, Sequence

from slurm_burst.backends.gce import names, properties
from slurm_burst.backends.gce.properties import Json
from slurm_burst.backends.gce.settings import GceSource
from slurm_burst.backends.interface import Finding, KeyPath, Use
from slurm_burst.backends.tagging import room_findings
from slurm_burst.backends.tags import OUR_TAGS, PREFIX

_OUR_LABELS = len(OUR_TAGS)
MOST_LABELS = 64
_LONGEST_VALUE = 256 * 1024
_MOST_METADATA = 512_000
_NEVER_COMPACT = {"e2", "n1", "t2a", "t2d"}


def check(use: Use) -> list[Finding]:
    source = GceSource.narrow(use.source)
    findings = [*_labels(use), *check_types(use, source.machine_types)]
    if source.template:
        given = properties.build("cluster", source, use.node_script)
        findings += [*check_properties(use, given, source.machine_types), *_metadata(given)]
    return findings


def _labels(use: Use) -> Iterator[Finding]:
    tags = use.source.tags
    if len(tags) > MOST_LABELS - _OUR_LABELS:
        problem = f"{len(tags)} tags and slurm-burst's own exceed the limit of {MOST_LABELS} labels"
        yield Finding("error", ("tags",), problem, f"keep at most {MOST_LABELS - _OUR_LABELS}")
    yield from room_findings(len(tags), MOST_LABELS)
    seen: dict[str, str] = {}
    for key, value in tags.items():
        label = names.label_key(key), names.label_value(value)
        if label[0].startswith(PREFIX):
            yield Finding("error", ("tags", key), f"labels that start with {PREFIX} are ours", "rename it")
        elif (other := seen.setdefault(label[0], key)) != key:
            yield Finding("error", ("tags", key), f"{key} and {other} are the same label", "rename one")
        elif label != (key, value):
            fix = "labels hold only lower case, digits, _ and -"
            yield Finding("note", ("tags", key), f"this tag becomes the label {'='.join(label)}", fix)


def check_types(use: Use, types: Sequence[str]) -> Iterator[Finding]:
    source = GceSource.narrow(use.source)
    if use.grouped and (unfit := [name for name in types if names.family(name) in _NEVER_COMPACT]):
        problem = f"{', '.join(unfit)} cannot be in a compact placement policy"
        yield Finding("error", ("machine_types",), problem, "use another family, or placement: none")
    if use.grouped and use.max_nodes > (most := source.limits().group_size or 0):
        problem = f"a compact placement policy holds at most {most} instances"
        yield Finding("note", (), problem, f"limit jobs with MaxNodes={most} on the partition")
    if source.reservation and len(types) > 1:
        yield Finding(
            "error", ("machine_types",), "a reservation is for one machine type", "list only that one"
        )


def check_properties(use: Use, given: Json, types: Sequence[str]) -> Iterator[Finding]:
    """For a template block and a pre-built template alike."""
    source = GceSource.narrow(use.source)

    def at(setting: str) -> KeyPath:
        return ("template", setting) if source.template else ("instance_template",)

    # A pre-built template of an A or G type may spell out the GPUs that come with it.
    takes_gpus = ("n1",) if source.template and source.template.gpus else ("n1", "a", "g")
    unfit = [name for name in types if not names.family(name).startswith(takes_gpus)]
    if given.get("guestAccelerators") and unfit:
        problem = f"GPUs attach only to N1 types, not to {', '.join(unfit)}"
        yield Finding("error", at("gpus"), problem, "leave GPUs out: the A and G families bring their own")
    has_gpus = given.get("guestAccelerators") or all(name[0] in "ag" for name in types)
    if (
        source.capacity == "flex-start"
        and not has_gpus
        and not all(name.startswith("h4d-") for name in types)
    ):
        yield Finding(
            "warning", ("capacity",), "flex-start is for GPU and H4D types", "use on-demand or spot"
        )
    if use.grouped and given.get("resourcePolicies"):
        problem = "a job's compact policy replaces the template's resource policies"
        yield Finding("warning", at("overrides"), problem, "drop them, or use placement: none")
    if source.capacity != "flex-start" and "maxRunDuration" in (given.get("scheduling") or {}):
        problem = "instances have a maximum run duration, whose end counts as maintenance"
        yield Finding("warning", at("overrides"), problem, "keep jobs shorter than half of it")
    if use.secrets:
        scopes = [
            scope for account in given.get("serviceAccounts") or () for scope in account.get("scopes", ())
        ]
        if properties.CLOUD_PLATFORM not in scopes:
            fix = "give them a service account with the cloud-platform scope"
            yield Finding("error", at("service_account"), "instances cannot read the munge key's secret", fix)
    yield from _interfaces(use, given.get("networkInterfaces") or [{}], at("subnet"))
    yield from _disks(given.get("disks") or (), at("overrides"))


def _interfaces(use: Use, interfaces: list[Json], key: KeyPath) -> Iterator[Finding]:
    source = GceSource.narrow(use.source)
    if source.address == "public" and not interfaces[0].get("accessConfigs"):
        problem = "instances get no external address"
        yield Finding("error", ("address",), problem, "give the template one (external_ip), or use private")
    if source.address == "ipv6" and "IPV6" not in str(interfaces[0].get("stackType")):
        problem = "instances get no IPv6 address"
        yield Finding("error", ("address",), problem, "give the template one (ipv6), or use private")
    for interface in interfaces:
        if (region := names.part_after("regions", str(interface.get("subnetwork")))) not in (
            None,
            source.region,
        ):
            yield Finding("error", key, f"the subnet is in {region}", f"use one in {source.region}")
        if interface.get("networkIP"):
            yield Finding("error", key, "instances cannot share a fixed address", "leave networkIP out")


def _disks(disks: Sequence[Json], key: KeyPath) -> Iterator[Finding]:
    for disk in disks:
        new = disk.get("initializeParams")
        if not isinstance(new, dict):
            if disk.get("mode") != "READ_ONLY":
                problem = "instances cannot share an existing disk for writing"
                yield Finding("error", key, problem, "attach it READ_ONLY")
        elif disk.get("boot") and "sourceSnapshot" in new:
            yield Finding("error", key, "bulk creation cannot boot from a snapshot", "make an image of it")
        elif "diskName" in new:
            problem = f"every instance would get the one disk {new['diskName']}"
            yield Finding("error", key, problem, "leave diskName out")
        elif not disk.get("autoDelete") and disk.get("type") != "SCRATCH":
            yield Finding(
                "warning", key, "each instance leaves a disk behind, which bills on", "set autoDelete"
            )


def _metadata(given: Json) -> Iterator[Finding]:
    sizes = {key: len(value.encode()) for key, value in properties.metadata_of(given).items()}
    largest = max(sizes, key=sizes.__getitem__)
    if sizes[largest] > _LONGEST_VALUE or sum(sizes.values()) > _MOST_METADATA:
        problem = f"{largest} has {sizes[largest]} bytes; metadata holds 256 KiB a value and 512 KB in all"
        yield Finding("error", ("template", "metadata"), problem, "move long scripts into the image")
