"""The hardware to declare for a resource: what every one of its instance types can deliver."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from slurm_burst.backends.interface import Backend, Finding
from slurm_burst.backends.registry import open_backend
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import CloudError, OwnerTags, Shape
from slurm_burst.config.model import Resource
from slurm_burst.text import counted

T = TypeVar("T")

# Reading shapes and prices touches no instance, so it needs no real owner and no running Slurm.
NO_OWNER = "0" * 12

# The image decides what /tmp is, and no cloud tells: the boot disk, a partition of its own, or a tmpfs of
# half the memory. So we declare only this much, and only where such a tmpfs would hold it.
_TMP_MIB = 1024
_MEMORY_FOR_TMP_MIB = 2304

Shapes = Mapping[str, Sequence[Shape] | CloudError]  # by source key


@dataclass(frozen=True, slots=True)
class Declared:
    """The nodes of one resource, with the hardware that slurm.conf declares for them."""

    resource: Resource
    nodes: tuple[str, ...]
    cpus: int
    threads_per_core: int
    memory_mib: int
    gpus: int
    gpu_model: str
    gpu_maker: str
    sockets: int
    gpu_sockets: tuple[int, ...]  # the socket of each GPU, or empty
    tmp_mib: int  # what to count on in /tmp
    scratch_mib: int  # what to count on in `node.scratch`

    @property
    def cores(self) -> int:
        return self.cpus // self.threads_per_core


def usable_memory(nominal_mib: int) -> int:
    """What slurmd is sure to find of a type's advertised memory.

    The hypervisor and the kernel's page tables take a share, of up to about 7%. The crash kernel, bounce
    buffers and the kernel's own image take a few hundred MiB at any size, which counts most on small types.
    """
    return int(nominal_mib * 0.925) - min(384, nominal_mib // 4)


def needs_shapes(resource: Resource) -> bool:
    return resource.cpus is None or resource.memory is None


def ask_about_each(
    cluster: str, sources: Iterable[Source], ask: Callable[[Backend, Source], T]
) -> list[T | CloudError]:
    """The answers in the order of the sources. Those of one location share a backend, and so its caches."""
    backend_in = cache(lambda location: open_backend(location, OwnerTags(cluster, NO_OWNER)))
    opening = threading.Lock()

    def answer(source: Source) -> T | CloudError:
        try:
            with opening:
                backend = backend_in(source.location)
            return ask(backend, source)
        except CloudError as error:
            return error

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(answer, sources))


def read_shapes(cluster: str, sources: Iterable[Source]) -> Shapes:
    by_key = {source.key: source for source in sources}
    answers = ask_about_each(cluster, by_key.values(), lambda backend, source: backend.shapes(source))
    return dict(zip(by_key, answers, strict=True))


def unknown_shapes(resource: Resource, shapes: Shapes) -> list[Finding]:
    fix = "Correct the source or its credentials. If you set `cpus` and `memory`, `conf` asks no cloud."
    findings = []
    for index, source in enumerate(resource.sources):
        found = shapes.get(source.key)
        if found is not None and (isinstance(found, CloudError) or not found):
            problem = f"Cannot read its types from {source.location}: {found or 'it has none'}"
            findings.append(Finding("error", ("sources", index), problem, fix))
    return findings


def shapes_of(resource: Resource, shapes: Shapes) -> list[Shape]:
    found = (shapes.get(source.key, ()) for source in resource.sources)
    return [shape for each in found if not isinstance(each, CloudError) for shape in each]


def declare(resource: Resource, shapes: Sequence[Shape]) -> Declared:
    """The hardware to declare. If the resource gives `cpus` and `memory`, only the config counts."""
    shapes = shapes if needs_shapes(resource) else ()
    cpus = resource.cpus or min(shape.cpus for shape in shapes)
    threads = resource.threads_per_core or min((shape.threads_per_core for shape in shapes), default=1)
    threads = 1 if cpus % threads else threads
    gpus = min((shape.gpus for shape in shapes), default=0) if resource.gpus is None else resource.gpus
    sockets = resource.sockets or _common_sockets(shapes, cpus, threads)
    gpu_sockets = _common_gpu_sockets(shapes, (cpus, threads, sockets, gpus))
    models = {shape.gpu_model for shape in shapes}
    largest = max((shape.cpus for shape in shapes), default=cpus)
    return Declared(
        resource=resource,
        nodes=resource.node_names[: resource.max_vcpus // largest if resource.max_vcpus else None],
        cpus=cpus,
        threads_per_core=threads,
        memory_mib=resource.memory or usable_memory(min(shape.memory_mib for shape in shapes)),
        gpus=gpus,
        gpu_model=resource.gpu_model or (models.pop() if len(models) == 1 else ""),
        gpu_maker=resource.gpu_maker or next((shape.gpu_maker for shape in shapes), ""),
        sockets=sockets,
        gpu_sockets=gpu_sockets if resource.gpu_sockets is None else resource.gpu_sockets,
        tmp_mib=_TMP_MIB if _has_room_in_tmp(resource, shapes) else 0,
        # The image may have taken some of the disks, so only one counts, less the file system's own share.
        # Without any, it is a directory on the boot disk.
        scratch_mib=min((int(shape.local_disk_mib * 0.9) or _TMP_MIB for shape in shapes), default=_TMP_MIB),
    )


def _common_sockets(shapes: Sequence[Shape], cpus: int, threads: int) -> int:
    """The types' sockets, if all are the same and all their CPUs are declared. Otherwise 1."""
    counts = {shape.sockets if shape.cpus == cpus else 1 for shape in shapes}
    sockets = counts.pop() if len(counts) == 1 else 1
    return 1 if cpus // threads % sockets else sockets


def _common_gpu_sockets(shapes: Sequence[Shape], declared: tuple[int, int, int, int]) -> tuple[int, ...]:
    """The GPUs' sockets, if every type has exactly the declared CPUs, threads, sockets and GPUs.

    Slurm 24.11 drains a node where a GPU's cores are only part of a real socket.
    """
    layouts = {
        shape.gpu_sockets
        if (shape.cpus, shape.threads_per_core, shape.sockets, shape.gpus) == declared
        else ()
        for shape in shapes
    }
    return layouts.pop() if len(layouts) == 1 else ()


def _has_room_in_tmp(resource: Resource, shapes: Sequence[Shape]) -> bool:
    if not shapes:
        return (resource.memory or 0) >= _MEMORY_FOR_TMP_MIB
    return all(
        shape.tmp_mib >= _TMP_MIB or usable_memory(shape.memory_mib) >= _MEMORY_FOR_TMP_MIB
        for shape in shapes
    )


def cap_findings(declared: Declared) -> list[Finding]:
    """The resource's settings that its hardware leaves no room for."""
    return [*_vcpu_findings(declared), *_socket_findings(declared)]


def _socket_findings(declared: Declared) -> Iterator[Finding]:
    if declared.cores % declared.sockets:
        problem = f"{declared.cores} cores cannot be shared equally among {declared.sockets} sockets."
        yield Finding("error", ("sockets",), problem, "Use the count that `slurmd -C` shows on an instance.")
    if not (given := declared.resource.gpu_sockets):
        return
    key = ("gpu_sockets",)
    if declared.gpu_maker == "amd":
        yield Finding("error", key, "slurmd finds the cores of AMD GPUs by itself.", "Remove it.")
    elif not declared.gpus:
        yield Finding("error", key, "The resource has no GPUs.", "Remove it, or set `gpus`.")
    elif len(given) != declared.gpus:
        listed, present = counted(len(given), "GPU"), counted(declared.gpus, "GPU")
        problem = f"It gives the socket of {listed}, but the resource has {present}."
        yield Finding("error", key, problem, "List one socket for each GPU.")
    elif max(given) >= declared.sockets:
        present = f"sockets 0 to {declared.sockets - 1}" if declared.sockets > 1 else "socket 0"
        problem = f"It names socket {max(given)}, but the resource has only {present}."
        yield Finding("error", key, problem, "Count sockets from 0, or set `sockets`.")


def _vcpu_findings(declared: Declared) -> list[Finding]:
    resource, count = declared.resource, len(declared.nodes)
    if count < max(1, resource.static_nodes):
        needed = f"the {resource.static_nodes} static nodes" if count else "one instance of the largest type"
        problem = f"{resource.max_vcpus} vCPUs are too few for {needed}."
        return [Finding("error", ("max_vcpus",), problem, "Raise `max_vcpus`.")]
    if count < len(resource.node_names):
        problem = f"It allows {count} of the {len(resource.node_names)} nodes, so only those are declared."
        return [Finding("note", ("max_vcpus",), problem, "")]
    return []


def shape_findings(resource: Resource, shapes: Sequence[Shape]) -> list[Finding]:
    """Whether the types are alike, and deliver what the resource declares by hand."""

    def spread(attribute: str) -> str:
        examples = {getattr(shape, attribute): shape.type for shape in reversed(shapes)}
        listed = ", ".join(f"{name} has {value or 'none'}" for value, name in sorted(examples.items()))
        return listed if len(examples) > 1 else ""

    split = "Give each kind of type a resource of its own."
    findings = []
    for attribute, what, chosen in (
        ("cpus", "CPUs", resource.cpus),
        ("gpus", "GPU count", resource.gpus),
        ("gpu_maker", "GPU maker", None),
        ("architecture", "architecture", None),
    ):
        if listed := spread(attribute):
            problem = f"The types differ in {what}: {listed}."
            findings.append(Finding("error" if chosen is None else "note", ("sources",), problem, split))
    if (listed := spread("gpu_model")) and all(shape.gpus for shape in shapes):
        findings.append(Finding("warning", ("sources",), f"The types differ in GPU model: {listed}.", split))
    least, most = (pick(shapes, key=lambda shape: shape.memory_mib) for pick in (min, max))
    if most.memory_mib > 1.25 * least.memory_mib:
        problem = f"Jobs get only the {least.memory_mib} MiB of {least.type}, even on {most.type}"
        findings.append(Finding("warning", ("sources",), f"{problem} with {most.memory_mib} MiB.", split))
    for name, given in (("cpus", resource.cpus), ("gpus", resource.gpus)):
        if short := next((shape for shape in shapes if getattr(shape, name) < (given or 0)), None):
            problem = f"{short.type} has only {getattr(short, name)}, so Slurm would refuse its registration."
            findings.append(Finding("error", (name,), problem, f"Lower `{name}`, or remove it."))
    if resource.memory and resource.memory > usable_memory(least.memory_mib):
        problem = f"{least.type} has {least.memory_mib} MiB before the kernel and hypervisor take some."
        fix = f"Lower it to {usable_memory(least.memory_mib)}, or to what `slurmd -C` shows on that type."
        hopeless = resource.memory >= least.memory_mib
        findings.append(Finding("error" if hopeless else "warning", ("memory",), problem, fix))
    if other := next(
        (s for s in shapes if resource.sockets and s.sockets not in (1, resource.sockets)), None
    ):
        problem = f"{other.type} has {other.sockets} sockets, so tasks may be bound to the wrong cores."
        findings.append(Finding("warning", ("sockets",), problem, "Compare it with what `slurmd -C` shows."))
    if resource.gpus is None and not needs_shapes(resource) and all(shape.gpus for shape in shapes):
        problem = "With both `cpus` and `memory` set, `conf` asks no cloud and does not see the types' GPUs."
        findings.append(Finding("warning", ("cpus",), problem, f"Add `gpus: {shapes[0].gpus}`."))
    return findings
