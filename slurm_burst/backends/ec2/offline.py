"""What can be said of a source on EC2 without calling it."""

from collections.abc import Iterator

from slurm_burst.backends.ec2 import user_data
from slurm_burst.backends.ec2.settings import Ec2Source, Ec2Template, RootVolume
from slurm_burst.backends.interface import Finding, Use
from slurm_burst.backends.tagging import room_findings
from slurm_burst.backends.tags import OUR_TAGS, PREFIX

_ON_DEMAND_STRATEGIES = ("prioritized", "lowest-price")
_SPOT_STRATEGIES = (
    "price-capacity-optimized",
    "capacity-optimized",
    "capacity-optimized-prioritized",
    "diversified",
    "lowest-price",
)
MOST_TAGS = 50
_FREE_TAGS = MOST_TAGS - len(OUR_TAGS)


def check(use: Use) -> list[Finding]:
    source = Ec2Source.narrow(use.source)
    findings = [*_buying(source), *_tags(source)]
    if source.template:
        findings += [*_template(use, source, source.template), *_root_volume(source.template.root_volume)]
    return findings


def _buying(source: Ec2Source) -> Iterator[Finding]:
    is_spot, key = source.capacity == "spot", ("allocation_strategy",)
    fitting = _SPOT_STRATEGIES if is_spot else _ON_DEMAND_STRATEGIES
    if source.strategy not in fitting:
        problem = f"{source.strategy} is not a strategy for {source.capacity} capacity"
        yield Finding("error", key, problem, f"use one of: {', '.join(fitting)}")
    elif is_spot and source.strategy == "lowest-price":
        problem = "the cheapest spot pools are the ones most often reclaimed"
        yield Finding("warning", key, problem, "use price-capacity-optimized")
    if source.max_price and not is_spot:
        yield Finding(
            "warning", ("max_price",), "a price cap applies only to spot", "remove it, or set a `budget`"
        )
    if source.capacity_reservation and is_spot:
        problem = "spot instances cannot use a reservation"
        yield Finding("error", ("capacity_reservation",), problem, "set `capacity: on-demand`")
    if source.vcpus and not source.families:
        problem = "`vcpus` only picks sizes from families, and there is none"
        yield Finding("warning", ("vcpus",), problem, "remove it, or name a family such as c6i")


def _tags(source: Ec2Source) -> Iterator[Finding]:
    if len(source.tags) > _FREE_TAGS:
        problem = f"{len(source.tags)} tags leave no room for slurm-burst's own"
        yield Finding("error", ("tags",), problem, f"keep at most {_FREE_TAGS}")
    yield from room_findings(len(source.tags), MOST_TAGS)
    for key, value in source.tags.items():
        if key.lower().startswith(("aws:", PREFIX)):
            yield Finding("error", ("tags", key), f"the tag {key} has a reserved prefix", "rename it")
        elif not 0 < len(key) <= 127 or len(value) > 256:
            fix = "give it a name of 1 to 127 characters and a value of at most 256"
            yield Finding("error", ("tags", key), f"EC2 does not take the tag {key[:40]!r}", fix)


def _template(use: Use, source: Ec2Source, template: Ec2Template) -> Iterator[Finding]:
    if (size := len(user_data.pack(use.node_script))) > user_data.LIMIT:
        problem = f"the node script is {size} bytes even compressed, and EC2 takes {user_data.LIMIT}"
        yield Finding("error", ("template",), problem, "move long scripts into the image or onto a mount")
    if "UserData" in template.overrides:
        problem = "UserData would replace the node script"
        yield Finding("error", ("template", "overrides", "UserData"), problem, "use `node.boot_scripts`")
    if use.secrets and not (template.instance_profile or template.overrides.get("IamInstanceProfile")):
        problem = f"instances have no role with which to read {', '.join(use.secrets)}"
        yield Finding("error", ("template", "instance_profile"), problem, "set an instance profile that may")
    if source.launch_template_version != "default":
        problem = "a managed template is always used at its latest version"
        yield Finding("warning", ("launch_template_version",), problem, "remove the setting")


def _root_volume(volume: RootVolume) -> Iterator[Finding]:
    def error(setting: str, problem: str, fix: str) -> Finding:
        return Finding("error", ("template", "root_volume", setting), problem, fix)

    if volume.iops and volume.type not in ("gp3", "io1", "io2"):
        yield error("iops", f"{volume.type} volumes have no IOPS setting", "use gp3, or remove it")
    if not volume.iops and volume.type in ("io1", "io2"):
        yield error("iops", f"{volume.type} volumes need their IOPS given", "set `iops`")
    if volume.throughput and volume.type != "gp3":
        yield error(
            "throughput", f"{volume.type} volumes have no throughput setting", "use gp3, or remove it"
        )
    if volume.kms_key and not volume.encrypted:
        yield error(
            "kms_key", "a key is named for a volume that is not encrypted", "remove `encrypted: false`"
        )


def for_own_template(node_script: str) -> tuple[str, str]:
    text = user_data.self_extracting(node_script)
    if len(text) <= user_data.LIMIT:
        return text, ""
    return text, (
        f"{len(text):,} bytes is more than the {user_data.LIMIT:,} that a launch template takes as user "
        "data. Put long scripts on the image or on a mount, and name them by path."
    )
