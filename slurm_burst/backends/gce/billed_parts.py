"""What Compute Engine bills an instance for, as products of its catalogue. Needs no call.

The products are the SKUs' descriptions as `catalog.py` shortens them. Only what is listed here has a price,
because a series that looks alike may be billed in another way: M2 has a premium, and G4 shares GPUs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from slurm_burst.backends.gce.api import Json
from slurm_burst.backends.gce.names import family
from slurm_burst.backends.gce.region_facts import LOCAL_SSD_GIB, accelerators

_PLAIN = "(standard|highmem|highcpu)"
# By a pattern for the start of a predefined type's name, the start of its products for cores and memory.
_PREDEFINED = {
    **{
        f"{s}-{_PLAIN}": s
        for s in ("c3", "c3d", "c4", "c4d", "e2", "g2", "h3", "h4d", "n2", "n4", "n4a", "n4d")
    },
    **{f"{s}-{_PLAIN}": f"{s} amd" for s in ("c2d", "n2d", "t2d")},
    **{f"{s}-{_PLAIN}": f"{s} arm" for s in ("c4a", "t2a")},
    f"n1-{_PLAIN}": "n1 predefined",
    "c2-standard": "compute optimized",
    "m1-(megamem|ultramem)": "memory-optimized",
    "m3-(megamem|ultramem)": "m3 memory-optimized",
    "a2-(highgpu|megagpu|ultragpu)": "a2",
    "a3-highgpu": "a3",
    "a3-megagpu": "a3plus",
}
_CUSTOM = {
    "n1": "custom",
    "n2d": "n2d amd custom",
    **{s: f"{s} custom" for s in ("e2", "g2", "n2", "n4", "n4a", "n4d")},
}
# The GiB for each vCPU above which a custom type's memory is extended.
_EXTENDED_ABOVE = {"n1": 6.5, "n2": 8, "n2d": 8}
_GPUS = {
    **{f"nvidia-tesla-{m}": (f"nvidia tesla {m} gpu",) for m in ("a100", "p100", "p4", "t4", "v100")},
    "nvidia-a100-80gb": ("nvidia tesla a100 80gb gpu",),
    "nvidia-l4": ("nvidia l4 gpu",),
    "nvidia-h100-80gb": ("nvidia h100 80gb gpu",),
    "nvidia-h100-mega-80gb": ("nvidia h100 80gb plus gpu", "nvidia h100 80gb mega gpu"),
}
# Later series each have a product of their own for local SSDs, at a higher price.
_WITH_COMMON_SSD = {"a2", "a3", "c2", "c2d", "c3", "c3d", "g2", "m1", "m3", "n1", "n2", "n2d"}


class NoPrice(Exception):
    """It is not known how an instance is billed. The message says which part of it."""


@dataclass(frozen=True, slots=True)
class Part:
    """An amount of one product: vCPUs, GPUs, or GiB of memory or disk."""

    amount: float
    products: tuple[str, ...]  # its names, of which the first that the region has counts


def billed_parts(machine_type: Json, properties: Json) -> list[Part]:
    """For an instance of this type from a template with these properties. Raises NoPrice."""
    confidential = properties.get("confidentialInstanceConfig", {})
    if confidential.get("enableConfidentialCompute") or confidential.get("confidentialInstanceType"):
        raise NoPrice("the surcharge of a Confidential VM is not looked up")
    return [
        *_cores_and_memory(machine_type),
        *_gpus(machine_type, properties),
        *_local_ssds(machine_type, properties),
    ]


def _cores_and_memory(machine_type: Json) -> Iterator[Part]:
    name, vcpus, gib = machine_type["name"], machine_type["guestCpus"], machine_type["memoryMb"] / 1024
    series = family(name)
    if re.fullmatch(r"(\w+-)?custom-\d+-\d+(-ext)?", name):
        stem = _CUSTOM.get(series)
    else:
        stem = next((stem for start, stem in _PREDEFINED.items() if re.match(f"{start}-", name)), None)
    if not stem or (name.endswith("-ext") and series not in _EXTENDED_ABOVE):
        raise NoPrice("it is not known which of Google's SKUs are for this type")
    extended = max(0, gib - vcpus * _EXTENDED_ABOVE[series]) if name.endswith("-ext") else 0
    yield Part(vcpus, (f"{stem} core",))
    yield Part(gib - extended, (f"{stem} ram",))
    if extended:
        yield Part(extended, (f"{stem} extended ram",))


def _gpus(machine_type: Json, properties: Json) -> Iterator[Part]:
    for kind, count in accelerators(machine_type, properties):
        if kind not in _GPUS:
            raise NoPrice(f"it is not known which of Google's SKUs is for {kind}")
        yield Part(count, _GPUS[kind])


def _local_ssds(machine_type: Json, properties: Json) -> Iterator[Part]:
    name, series = machine_type["name"], family(machine_type["name"])
    bundled = machine_type.get("bundledLocalSsds", {}).get("partitionCount", 0)
    # The disks of bare metal are larger.
    if re.search(r"lssd|^a2-ultragpu|^a3-", name) and (not bundled or name.endswith("-metal")):
        raise NoPrice("the size of this type's local SSDs is not known")
    # A template may spell out the disks that come with its type.
    if count := bundled or sum(disk.get("type") == "SCRATCH" for disk in properties.get("disks", ())):
        common = ("ssd backed local storage",) if series in _WITH_COMMON_SSD else ()
        yield Part(count * LOCAL_SSD_GIB, (f"{series} local ssd", *common))
