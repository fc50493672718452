"""The template exists, and lets its instances join and leave."""

from collections.abc import Iterator

from slurm_burst.backends.ec2 import template, user_data
from slurm_burst.backends.ec2.api import filters
from slurm_burst.backends.ec2.checks.checked_source import CheckedSource
from slurm_burst.backends.ec2.offline import MOST_TAGS
from slurm_burst.backends.interface import Finding
from slurm_burst.backends.tagging import template_findings


def _lifecycle(checked: CheckedSource) -> Iterator[Finding]:
    data, key = checked.data, checked.template_key("overrides")
    if data.get("InstanceInitiatedShutdownBehavior") != "terminate":
        problem = "an instance that powers itself off only stops, and its disks bill on"
        yield Finding("warning", key, problem, "set the template's shutdown behaviour to terminate")
    for setting, kind in {"DisableApiTermination": "termination", "DisableApiStop": "stop"}.items():
        if data.get(setting):
            problem = f"the template has {kind} protection, so no instance could be ended"
            yield Finding("error", key, problem, f"turn {setting} off")
    if data.get("MetadataOptions", {}).get("HttpEndpoint") == "disabled":
        problem = "the template turns instance metadata off, where a node reads its instance id"
        yield Finding("error", key, problem, "set MetadataOptions.HttpEndpoint to enabled")


def _node_script(checked: CheckedSource) -> Iterator[Finding]:
    if not checked.source.template and "slurm-burst" not in user_data.decode(
        checked.data.get("UserData", "")
    ):
        problem = "the template's user data does not hold the node script"
        fix = "unless the image runs it, use the output of `slurm-burst node-script` as user data"
        yield Finding("note", ("launch_template",), problem, fix)


def _market(checked: CheckedSource) -> Iterator[Finding]:
    source, key = checked.source, checked.template_key("overrides")
    market = checked.data.get("InstanceMarketOptions", {}).get("MarketType")
    if source.windowed and market != "capacity-block":
        problem = "a capacity block needs the market type capacity-block in the template"
        yield Finding("error", key, problem, "set InstanceMarketOptions.MarketType")
    elif market not in (None, source.capacity):
        problem = f"the template buys {market} instances, and the source {source.capacity} ones"
        yield Finding("error", key, problem, "remove InstanceMarketOptions from the template")
    wanted = template.reservation_target(source) or {}
    if not wanted.items() <= checked.data.get("CapacityReservationSpecification", {}).items():
        problem = f"the template does not target {source.capacity_reservation}"
        yield Finding("error", key, problem, "make it the template's capacity reservation target")


def _root_volume(checked: CheckedSource) -> Iterator[Finding]:
    image = checked.facts.image
    if not image:
        return
    root = image.get("RootDeviceName")
    wanted, least = (
        max(
            (m.get("Ebs", {}).get("VolumeSize", 0) for m in mappings if m.get("DeviceName") == root),
            default=0,
        )
        for mappings in (checked.data.get("BlockDeviceMappings", ()), image.get("BlockDeviceMappings", ()))
    )
    if 0 < wanted < least:
        problem = f"a root volume of {wanted} GiB cannot hold the image's {least} GiB"
        yield Finding(
            "error", checked.template_key("root_volume", "size"), problem, f"make it {least} or more"
        )


def _kept_volumes(checked: CheckedSource) -> Iterator[Finding]:
    """The image decides for each device that the template says nothing of."""
    deleted: dict[str, bool] = {}
    for holder in (checked.facts.image or {}, checked.data):
        for mapping in holder.get("BlockDeviceMappings", ()):
            device = mapping.get("DeviceName", "")
            given = mapping.get("Ebs", {}).get("DeleteOnTermination", deleted.get(device, True))
            deleted[device] = given or "NoDevice" in mapping
    if kept := [device for device in deleted if not deleted[device]]:
        problem = f"each instance leaves its volume {', '.join(kept)} behind, which bills on"
        fix = "set DeleteOnTermination for it in the template's BlockDeviceMappings"
        yield Finding("warning", checked.template_key("overrides"), problem, fix)


def _key_pair(checked: CheckedSource) -> Iterator[Finding]:
    api, name = checked.facts.api, checked.data.get("KeyName")
    if name and not api.call("describe_key_pairs", Filters=filters({"key-name": [name]})).get("KeyPairs"):
        problem = f"no key pair {name} in {api.region}"
        yield Finding("error", checked.template_key("key_pair"), problem, "import it there, or leave it out")


def _tags(checked: CheckedSource) -> list[Finding]:
    keys = {
        tag.get("Key", "")
        for specification in checked.data.get("TagSpecifications", ())
        if specification.get("ResourceType") == "instance"
        for tag in specification.get("Tags", ())
    }
    return template_findings(keys, checked.source.tags, MOST_TAGS, checked.template_key("overrides"))


CHECKS = (_lifecycle, _node_script, _market, _root_volume, _kept_volumes, _key_pair, _tags)
