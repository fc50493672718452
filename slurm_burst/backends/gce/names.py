"""Names and labels that Compute Engine accepts, made from the config's freer ones."""

import hashlib
import re
from dataclasses import replace

from slurm_burst.backends.interface import LaunchRequest
from slurm_burst.backends.source import Source
from slurm_burst.backends.tags import distinct_value, launch_tags, source_tags
from slurm_burst.backends.types import OwnerTags


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def last_part(url: str) -> str:
    return url.rpartition("/")[2]


def family(machine_type: str) -> str:
    return "n1" if machine_type.startswith("custom-") else machine_type.partition("-")[0]


def can_migrate(machine_type: str) -> bool:
    """Types with GPUs or TPUs, the HPC ones and bare metal must stop for host maintenance."""
    return not re.match(r"(a|g|h|ct|tpu)\d|.*-metal", machine_type)


def part_after(collection: str, path: str) -> str | None:
    """The project or region in a resource's path or URL."""
    match = re.search(rf"(?:^|/){collection}/([^/]+)/", path)
    return match[1] if match else None


def label_value(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:63]


def label_key(text: str) -> str:
    return label_value(text if re.match(r"[A-Za-z]", text) else f"x{text}")


def distinct_label(name: str) -> str:
    """The name itself where it is a valid label. `HPC.1` and `hpc_1` must not share one."""
    return distinct_value(name, label_value(name), 63)


def _as_labels(tags: dict[str, str]) -> dict[str, str]:
    return {label_key(key): label_value(value) for key, value in tags.items()}


def source_labels(cluster: str, source: Source) -> dict[str, str]:
    return _as_labels(source.tags) | _as_labels(source_tags(distinct_label(cluster), source))


def launch_labels(owner_tags: OwnerTags, request: LaunchRequest) -> dict[str, str]:
    ours = launch_tags(replace(owner_tags, cluster=distinct_label(owner_tags.cluster)), request)
    return _as_labels(request.source.tags) | _as_labels(ours)


def prefix(cluster: str) -> str:
    """Starts the name of each instance and template. The digest keeps `a`'s from covering `a-b`'s."""
    return f"sb-{_slug(cluster, 16)}-{_digest(cluster, 6)}-"


def instance_names(cluster: str, token: str, count: int) -> list[str]:
    stem = prefix(cluster) + _digest(token, 16)
    return [f"{stem}-{index}" for index in range(1, count + 1)]


def launch_stem(instance_name: str) -> str:
    return instance_name.rsplit("-", 1)[0]


def template_name(cluster: str, source: Source) -> str:
    """Each version adds -vN to it."""
    place = f"{source.queue}/{source.resource}/{source.ordinal}"
    return f"{prefix(cluster)}{_slug(place, 22)}-{_digest(place, 6)}"
