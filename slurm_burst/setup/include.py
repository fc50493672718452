"""The text of the slurm.conf include, and of gres.conf."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from itertools import groupby
from math import ceil

from slurm_burst import hostlist
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Location
from slurm_burst.config.model import Config, Resource
from slurm_burst.core.instances.record import REPLACEMENT_TIME
from slurm_burst.core.launches.allowed import features_of, own_features
from slurm_burst.setup.shapes import Declared
from slurm_burst.setup.slurm_conf import BEGIN, END, GRES_BEGIN

# The most that Slurm's 16-bit settings hold.
SLURM_MAXIMUM = 65533
# Only a bound: the daemon frees a node as soon as its instance is gone.
SUSPEND_TIMEOUT = 300


def resume_timeouts(config: Config) -> dict[str, int]:
    """The ResumeTimeout of each queue: two boots, after the wait for all nodes that share a launch rate."""
    sharing: Counter[Location] = Counter()
    for resource in config.resources.values():
        sharing.update({source.location: len(resource.node_names) for source in resource.sources})

    def wait(source: Source) -> float:
        return max(0, sharing[source.location] - source.limits().burst) / source.limits().per_second

    needs = {
        name: max(2 * r.boot_timeout + wait(source) for r in queue.resources.values() for source in r.sources)
        for name, queue in config.queues.items()
    }
    return {name: min(ceil(seconds) + REPLACEMENT_TIME, SLURM_MAXIMUM) for name, seconds in needs.items()}


def reboot_timeout(config: Config) -> int:
    """The longest boot_timeout, and never less than Slurm's default for ResumeTimeout."""
    slowest = max(resource.boot_timeout for resource in config.resources.values())
    return min(max(ceil(slowest), 60), SLURM_MAXIMUM)


def static_nodes(config: Config) -> list[str]:
    return [name for r in config.resources.values() for name in r.node_names[: r.static_nodes]]


def features(resource: Resource) -> list[str]:
    """Those that its nodes have whatever their source."""
    return own_features(resource)


def source_features(resource: Resource) -> list[str]:
    """The clouds and capacities of its sources, by which a job chooses among them."""
    return list(dict.fromkeys(name for source in resource.sources for name in features_of(source)))


def render(
    config: Config,
    declared: Sequence[Declared],
    settings: Mapping[str, str],
    for_nodes: Callable[[Declared], Mapping[str, str]],
    for_queue: Callable[[str], Mapping[str, str]],
    taken_features: Set[str],
) -> str:
    """The include. The two functions give each line the settings that depend on the site.

    The `taken_features` mean something else at this site, so no node gets them for its sources.
    """
    lines = [BEGIN, *(_pairs({key: value}) for key, value in settings.items())]
    timeouts = resume_timeouts(config)
    for name, queue in config.queues.items():
        members = [each for each in declared if each.resource.queue == name]
        # On the partition, because a global SuspendTime would power down the site's own nodes too.
        partition = {
            "PartitionName": name,
            "Nodes": ",".join(hostlist.fold(each.nodes) for each in members),
            "SuspendTime": ceil(queue.idle_time),
            "ResumeTimeout": timeouts[name],
        }
        if "suspendtimeout" not in map(str.lower, queue.partition):
            partition["SuspendTimeout"] = SUSPEND_TIMEOUT
        lines += ["", *(_node_line(each, for_nodes(each), taken_features) for each in members)]
        lines.append(_pairs({**partition, **for_queue(name), **queue.partition}))
    return "\n".join([*lines, END, ""])


def render_gres(declared: Sequence[Declared], without_autodetect: Sequence[str] = ()) -> str:
    """Lines for each resource that has GPUs, and one that turns AutoDetect off for these nodes."""
    lines, detected = [GRES_BEGIN], set[str]()
    for each in (each for each in declared if each.gpus):
        pairs = {"NodeName": hostlist.fold(each.nodes), "Name": "gpu"}
        pairs |= {"Type": each.gpu_model} if each.gpu_model else {}
        if each.gpu_maker == "amd":
            # AMD's device files are numbered differently from one model to the next.
            pairs["AutoDetect"] = "rsmi"
            detected.update(each.nodes)
            lines.append(_pairs(pairs))
        else:
            lines += (_pairs(pairs | devices) for devices in _nvidia_devices(each))
    if names := hostlist.fold(name for name in without_autodetect if name not in detected):
        lines.append(_pairs({"NodeName": names, "AutoDetect": "off"}))
    return "\n".join([*lines, END, ""])


def _nvidia_devices(declared: Declared) -> Iterator[dict[str, str]]:
    """The device files in order, in one group for each run of GPUs on the same socket."""
    size, sockets = declared.cores // declared.sockets, declared.gpu_sockets
    for socket, numbers in groupby(range(declared.gpus), lambda number: sockets[number] if sockets else None):
        files = {"File": hostlist.fold(f"/dev/nvidia{number}" for number in numbers)}
        yield files if socket is None else files | {"Cores": f"{socket * size}-{(socket + 1) * size - 1}"}


def _node_line(declared: Declared, for_site: Mapping[str, str], taken_features: Set[str]) -> str:
    chosen_by = [name for name in source_features(declared.resource) if name not in taken_features]
    gres = ":".join(filter(None, ["gpu", declared.gpu_model, str(declared.gpus)]))
    # The whole topology is spelt out, so that a `NodeName=DEFAULT` of the site's fills in none of it.
    return _pairs(
        {
            "NodeName": hostlist.fold(declared.nodes),
            "State": "CLOUD",
            "CPUs": declared.cpus,
            "Boards": 1,
            "CoresPerSocket": declared.cores // declared.sockets,
            "ThreadsPerCore": declared.threads_per_core,
            "RealMemory": declared.memory_mib,
            **({"Gres": gres} if declared.gpus else {}),
            "Features": ",".join([*features(declared.resource), *chosen_by]),
            **for_site,
        }
    )


def _pairs(pairs: Mapping[str, object]) -> str:
    return " ".join(f"{key}={_quote(str(value))}" for key, value in pairs.items())


def _quote(value: str) -> str:
    value = value.replace("\\", "\\\\").replace("#", "\\#")
    return f'"{value}"' if " " in value or not value else value
