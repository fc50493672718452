"""Works out in memory what `--install` and `--uninstall` would change, and whether that is safe."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from slurm_burst import hostlist
from slurm_burst.backends.interface import Finding
from slurm_burst.config.load import ConfigError
from slurm_burst.config.locate import find_slurm_conf
from slurm_burst.config.model import SlurmAccess
from slurm_burst.errors import BurstError
from slurm_burst.gate.script import GATE_NAME
from slurm_burst.setup import include
from slurm_burst.setup.conf import (
    declare_all,
    generate_for,
    gres_text,
    holds,
    hooks_find_config,
    needed_shapes,
)
from slurm_burst.setup.conf_files import ConfFiles, Release
from slurm_burst.setup.config_file import ConfigFile
from slurm_burst.setup.findings import any_error, error, note, warning
from slurm_burst.setup.install import merges
from slurm_burst.setup.install.commit import FileChange
from slurm_burst.setup.install.includes import Include
from slurm_burst.setup.install.parser import parser_findings
from slurm_burst.setup.install.removals import removal_findings
from slurm_burst.setup.install.topology_yaml import YamlEntry
from slurm_burst.setup.installation import HOOKS, slurm_release
from slurm_burst.setup.settings import gres, partitions, power
from slurm_burst.setup.settings.cluster import Cluster
from slurm_burst.setup.slurm_conf import (
    BEGIN,
    END,
    GRES_BEGIN,
    TOPOLOGY_BEGIN,
    SlurmConf,
    read_slurm_conf,
)
from slurm_burst.setup.topology import switches
from slurm_burst.setup.topology.files import OUR_INCLUDE, read_topology

# Each of Slurm's files that can hold lines of ours, with the name of our file and its first line.
_INCLUDES = {
    "slurm.conf": ("slurm-burst.conf", BEGIN),
    "gres.conf": ("slurm-burst-gres.conf", GRES_BEGIN),
    "topology.conf": (OUR_INCLUDE, TOPOLOGY_BEGIN),
    "topology.yaml": ("topology.yaml", TOPOLOGY_BEGIN),
}
_COPY = (
    "Copy the changed files to each host that has its own slurm.conf. A node keeps its own gres.conf.\n"
    "Then restart slurmctld and slurmd. On older releases, `scontrol reconfigure` cannot add or remove nodes."
)


@dataclass(frozen=True, slots=True)
class Plan:
    """The changes to Slurm's files, in the order to make them. There are none if a finding is an error."""

    slurm_conf: Path
    findings: list[Finding]
    changes: list[FileChange] = field(default_factory=list)
    next_steps: str = ""


class _Draft:
    """Slurm's files in memory, while they are being changed."""

    def __init__(self, config_path: str, access: SlurmAccess) -> None:
        if not (path := find_slurm_conf(config_path, access.conf)):
            raise BurstError(f"There is no slurm.conf beside {config_path}. Set SLURM_CONF to it.")
        self.top, self.access, self.files = Path(path).absolute(), access, ConfFiles()
        self.release: Release = slurm_release(access)
        if self.release is None:
            raise BurstError(
                "Cannot run scontrol, which checks the result. Set `slurm.bin_dir` to its directory."
            )
        self.before = self.read(skip_ours=False)

    def undo_merges(self, keys: Container[str] | None = None) -> None:
        for name in ("slurm.conf", "gres.conf"):
            for path in {line.path for line in self.include(name).lines()}:
                merges.undo(self.files, path, keys)

    def relist(self, nodes: str | None) -> None:
        """Writes these nodes, or ALL again, wherever we have replaced an ALL."""
        for path in {line.path for line in self.include("slurm.conf").lines()}:
            merges.relist(self.files, path, nodes)

    def read(self, skip_ours: bool = True) -> SlurmConf:
        return read_slurm_conf(str(self.top), skip_ours=skip_ours, release=self.release, files=self.files)

    def include(self, name: str, configless: bool = True) -> Include:
        top = self.top if name == "slurm.conf" else self.top.with_name(name)
        ours, begin = _INCLUDES[name]
        if ours == name:
            return YamlEntry(self.files, top, ours, begin, self.release)
        # Other hosts may link to the same file, and would look for a bare name in their own directory.
        if _links_elsewhere(top) and not configless:
            ours = str(top.resolve().with_name(ours))
        return Include(self.files, top, ours, begin, self.release, self.before.value("ClusterName"))

    def removals(self) -> list[Finding]:
        return removal_findings(self.files, self.before, self.release)

    def finish(self, findings: list[Finding], next_steps: str, programs: Sequence[FileChange] = ()) -> Plan:
        for included in self.read().unreadable:
            fix = "Create the file, or remove this line."
            findings.append(error(included.place, f"Cannot read {included.value}.", fix))
        if not any_error(findings):
            findings += parser_findings(self.files, self.top, self.access, self.release)
        if any_error(findings):
            return Plan(self.top, findings)
        changes = [
            FileChange(path, self.files.on_disk[path], new) for path, new in self.files.changes().items()
        ]
        changes.sort(key=self._turn)
        return Plan(self.top, findings, [*programs, *changes], next_steps)

    def _turn(self, change: FileChange) -> tuple[bool, ...]:
        """An order in which no Include ever names a missing file, even if the host dies halfway."""
        includes_ours = change.path.name in _INCLUDES
        if change.path == self.top.with_name("topology.yaml").resolve():
            # Nor may a partition name a missing topology.
            return (TOPOLOGY_BEGIN not in (change.new or ""),)
        if change.new is None:
            return True, not includes_ours
        return False, change.old is not None, change.path == self.top.resolve(), includes_ours


def plan_install(config_path: str) -> Plan:
    file = ConfigFile(config_path)
    with _reading():
        draft = _Draft(config_path, file.config.slurm)
        declared, findings = declare_all(file, needed_shapes(file.config))

        def cluster() -> Cluster:
            # The draft's part of ours is only a placeholder, so the rules are told what is on disk.
            site = replace(
                draft.read(),
                has_ours=draft.before.has_ours,
                our_nodes=draft.before.our_nodes,
                our_partitions=draft.before.our_partitions,
            )
            return Cluster(file.config, declared, site, draft.release, draft.files)

        # Lists of nodes are made afresh. So is a setting that the admin has since added a second time.
        draft.undo_merges({"suspendexcnodes", "nodename", *draft.read().overridden})
        draft.relist(hostlist.fold(cluster().own_nodes) or None)
        start = cluster()
        configless = (
            start.configless or "enable_configless" in start.site.value("SlurmctldParameters").lower()
        )
        our_nodes, our_gres = draft.include("slurm.conf", configless), draft.include("gres.conf", configless)
        findings += _shared_link(our_nodes)
        # An empty part comes first, because the DEFAULT lines above it decide what ours must say.
        our_nodes.put(f"{BEGIN}\n{END}\n")
        _merge_lists(cluster)
        findings += _limit_devices(cluster())
        findings += _limit_default_partition(cluster())
        if (text := gres_text(cluster())) != include.render_gres([]) or our_gres.exists():
            findings += _shared_link(our_gres)
            our_gres.put(text)
        findings += _put_topology(draft, cluster(), configless)
        findings += hooks_find_config(file, start.site, "error")
        gates: dict[Path, str] = {}
        generated = generate_for(file, cluster(), findings, gates.__setitem__)
        if not generated.text:
            return Plan(draft.top, generated.findings)
        our_nodes.put(generated.text)
        programs = [
            FileChange(path.resolve(), draft.files.get(path), text, program=True)
            for path, text in gates.items()
            if not holds(path, text)
        ]
        findings = [*generated.findings, *draft.removals()]
        return draft.finish(findings, f"Nothing was restarted. {_COPY}", programs)


def plan_uninstall(config_path: str) -> Plan:
    try:
        config = ConfigFile(config_path).config
    except ConfigError:
        # An admin must be able to back out while the config is broken or gone.
        config = None
    with _reading():
        draft = _Draft(config_path, config.slurm if config else SlurmAccess())
        draft.relist(None)
        draft.undo_merges()
        for name in _INCLUDES:
            draft.include(name).remove()
        findings = [*draft.removals(), *_remaining_programs(draft.read())]
        for kind, program in config.site_programs if config and draft.before.has_ours else ():
            if program:
                problem = f"Slurm will no longer run {program}, which is `site_programs.{kind}`."
                findings.append(warning(config_path, problem, "Name it in slurm.conf again."))
        gate = f"Keep {GATE_NAME} and the package until then, because the running slurmctld still calls them."
        return draft.finish(findings, f"{_COPY}\n{gate}")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise BurstError(
            f"Cannot read {failure.filename}: {failure.strerror}. Nothing was changed."
        ) from failure


def _merge_lists(read: Callable[[], Cluster]) -> None:
    """Adds our items to the site's lists. `read` gives the cluster as it is after the changes so far."""
    cluster = read()
    items = [(key, cluster.wanted.get(key)) for key in ("PrivateData", "GresTypes")]
    items += [
        ("SuspendExcNodes", power.missing_static_nodes(cluster)),
        ("SlurmctldParameters", "power_save_interval=1"),
        ("SlurmctldParameters", "enable_configless" if cluster.configless else ""),
    ]
    for key, item in items:
        theirs = cluster.site.settings.get(key.lower())
        if not item or (
            theirs and item.partition("=")[0] in (word.partition("=")[0] for word in theirs.words)
        ):
            continue
        if theirs and theirs.line:
            merges.add_to_list(cluster.files, theirs.line, key, item)
        elif key not in cluster.wanted:
            # In our file, this would silently win over a line that the admin adds to slurm.conf later.
            merges.add_setting(cluster.files, Path(cluster.site.path), key, item)
            cluster = read()


def _limit_devices(cluster: Cluster) -> list[Finding]:
    """Limits each line of gres.conf that names devices for all nodes to the site's own nodes."""
    if cluster.may_have_dynamic_nodes or not (own := hostlist.fold(cluster.own_nodes)):
        return []
    lines = gres.devices_of_all_nodes(cluster)
    for line in lines:
        merges.add_in_front(cluster.files, line, "NodeName", own)
    problem = "This line is limited to your own nodes, because cloud nodes lack these devices."
    return [note(line.place, problem, "Run this command again whenever you add nodes.") for line in lines]


def _limit_default_partition(cluster: Cluster) -> list[Finding]:
    """Keeps cloud nodes out of a default partition that has Nodes=ALL. Later, an ALL there is a choice."""
    site, own = cluster.site, hostlist.fold(cluster.own_nodes)
    if site.has_ours or cluster.may_have_dynamic_nodes or not own:
        return []
    problem = "This line is limited to your own nodes, so that a plain `sbatch` launches no instance."
    return [
        note(nodes.place, problem, "Run this command again whenever you add or remove nodes.")
        for nodes in partitions.node_lists(site, partitions.default_partition(site))
        if nodes.line and merges.replace_all(cluster.files, nodes.line, own)
    ]


def _put_topology(draft: _Draft, cluster: Cluster, configless: bool) -> list[Finding]:
    """Writes our switches to the file that Slurm reads, and takes them out where they are not needed."""
    file, findings = read_topology(cluster), list[Finding]()
    wanted = switches.wanted_switches(cluster, file)
    for name in ("topology.conf", "topology.yaml"):
        part = draft.include(name, configless)
        if wanted and name == file.path.name:
            findings += () if file.is_yaml else _shared_link(part)
            part.put(switches.render(file, wanted))
        elif part.exists():
            part.remove()
    return findings


def _links_elsewhere(path: Path) -> bool:
    return path.is_symlink() and path.resolve().parent != path.parent.resolve()


def _shared_link(part: Include) -> Iterator[Finding]:
    if _links_elsewhere(part.top) and not Path(part.name).is_absolute() and not part.exists():
        problem = f"It links to {part.top.resolve()}, but configless Slurm needs {part.name} beside the link."
        fix = (
            f"On each other host that links to that file, first create an empty {part.name} beside the link."
        )
        yield warning(part.top, problem, fix)


def _remaining_programs(site: SlurmConf) -> Iterator[Finding]:
    for key in (*HOOKS, "PrologSlurmctld"):
        if Path(site.value(key)).name.startswith("slurm-burst-"):
            problem = f"{key} still names a program of slurm-burst."
            yield warning(
                site.settings[key.lower()].place, problem, "Remove this line before you delete that."
            )
