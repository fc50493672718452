"""`slurm-burst conf`: the include for slurm.conf, made without a running slurmctld."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from slurm_burst.backends.interface import Finding
from slurm_burst.config.locate import CONFIG_NAME, find_slurm_conf
from slurm_burst.config.model import Config
from slurm_burst.files import write_atomically
from slurm_burst.gate.script import GATE_NAME
from slurm_burst.gate.script import render as render_gate
from slurm_burst.setup import include
from slurm_burst.setup.config_file import ConfigFile, key_of
from slurm_burst.setup.findings import Level, any_error, at, warning
from slurm_burst.setup.installation import same_file, slurm_release
from slurm_burst.setup.settings import defaults, features, gres, power, references
from slurm_burst.setup.settings.cluster import Cluster
from slurm_burst.setup.settings.nodes import clashes
from slurm_burst.setup.settings.table import queue_settings, site_findings
from slurm_burst.setup.shapes import (
    Declared,
    Shapes,
    cap_findings,
    declare,
    needs_shapes,
    read_shapes,
    shapes_of,
    unknown_shapes,
)
from slurm_burst.setup.slurm_conf import SlurmConf, read_slurm_conf
from slurm_burst.setup.topology import switches
from slurm_burst.setup.topology.files import read_topology


@dataclass(frozen=True, slots=True)
class Generated:
    """The text of an include file, and what was found while making it."""

    text: str  # empty if any finding is an error
    findings: list[Finding]


def declare_all(file: ConfigFile, shapes: Shapes) -> tuple[list[Declared], list[Finding]]:
    """The resources whose hardware is known, and what is wrong with the others."""
    declared: list[Declared] = []
    findings: list[Finding] = []
    for resource in file.config.resources.values():
        found = unknown_shapes(resource, shapes)
        known = not found and all(source.key in shapes for source in resource.sources)
        if known or not needs_shapes(resource):
            declared.append(declare(resource, shapes_of(resource, shapes)))
            found += cap_findings(declared[-1])
        findings += (file.locate(finding, key_of(resource)) for finding in found)
    return declared, findings


def generate_gres(file: ConfigFile) -> Generated:
    """Our part of gres.conf."""
    cluster, findings = _cluster_on_disk(file)
    return Generated("" if any_error(findings) else gres_text(cluster), findings)


def generate_topology(file: ConfigFile) -> Generated:
    """Our part of topology.conf or topology.yaml."""
    cluster, findings = _cluster_on_disk(file)
    findings += references.dropped_switches(cluster)
    return Generated("" if any_error(findings) else _topology_text(cluster), findings)


def _cluster_on_disk(file: ConfigFile) -> tuple[Cluster, list[Finding]]:
    """The cluster with slurm.conf as it is, and what is wrong with the resources' hardware."""
    config = file.config
    declared, findings = declare_all(file, needed_shapes(config))
    release, path = slurm_release(config.slurm), find_slurm_conf(file.path, config.slurm.conf)
    site = read_slurm_conf(path, release=release) if path else _no_slurm_conf(file)
    return Cluster(config, declared, site, release), findings


def gres_text(cluster: Cluster) -> str:
    return include.render_gres(gres.undescribed(cluster), gres.inheriting_autodetect(cluster))


def _topology_text(cluster: Cluster) -> str:
    file = read_topology(cluster)
    return switches.render(file, switches.wanted_switches(cluster, file))


def generate(file: ConfigFile, output: Path | None, emptied: os.stat_result | None) -> Generated:
    """The include for slurm.conf. This also writes the gate.

    The text will go to `output`, or to the file that the shell has `emptied`.
    """
    config = file.config
    declared, findings = declare_all(file, needed_shapes(config))
    release = slurm_release(config.slurm)
    if release is None:
        fix = "Set `slurm.bin_dir` to its directory. On Slurm 22.05 the result would lack PrivateData=cloud."
        findings.append(warning(file.place("slurm"), "Cannot run scontrol to read Slurm's release.", fix))
    if path := find_slurm_conf(file.path, config.slurm.conf):
        site = read_slurm_conf(path, emptied, skip_ours=True, release=release)
        findings += hooks_find_config(file, site, "warning")
        findings += _unread(site, output)
    else:
        site = _no_slurm_conf(file)
        problem = "There is no slurm.conf beside it. The hooks will not find it, and nothing was compared."
        findings.append(warning(file.path, problem, "Move it beside slurm.conf, or set SLURM_CONF."))
    return generate_for(file, Cluster(config, declared, site, release), findings, _write_gate)


def generate_for(
    file: ConfigFile, cluster: Cluster, findings: list[Finding], write_gate: Callable[[Path, str], None]
) -> Generated:
    """The include for a slurm.conf that was read without our part. `findings` are those made so far."""
    findings = [*findings, *clashes(cluster), *site_findings(cluster)]
    if any_error(findings):
        return Generated("", findings)
    prolog, prolog_findings = _prolog(file, cluster.site, write_gate)
    wanted = cluster.wanted | ({"PrologSlurmctld": str(prolog)} if prolog else {})
    taken = features.taken(cluster)
    text = include.render(
        file.config,
        cluster.declared,
        {key: value for key, value in wanted.items() if key.lower() not in cluster.site.settings},
        partial(defaults.node_settings, cluster),
        partial(queue_settings, cluster),
        taken,
    )
    return Generated(text, [*findings, *prolog_findings, *features.findings(file, taken)])


def hooks_find_config(file: ConfigFile, site: SlurmConf, level: Level) -> Iterator[Finding]:
    beside = Path(site.path).absolute().with_name(CONFIG_NAME)
    if not same_file(beside, file.path):
        problem = f"The programs that Slurm runs will not find this config. They look only at {beside}."
        yield at(level, file.path, problem, f"Move it there, or run `ln -s {file.path} {beside}`.")


def gate_of(file: ConfigFile) -> tuple[Path, str]:
    """Where the gate belongs, and what it should hold."""
    text = render_gate(file.config.state_dir, file.config.site_programs.prolog)
    return Path(file.path).with_name(GATE_NAME), text


def holds(path: Path, text: str) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.read_text(errors="replace") == text


def needed_shapes(config: Config) -> Shapes:
    resources = filter(needs_shapes, config.resources.values())
    return read_shapes(config.cluster, (source for resource in resources for source in resource.sources))


def _no_slurm_conf(file: ConfigFile) -> SlurmConf:
    return SlurmConf(str(Path(file.path).with_name("slurm.conf")))


def _unread(site: SlurmConf, output: Path | None) -> Iterator[Finding]:
    for included in site.unreadable:
        if output and same_file(included.value, output):
            continue
        problem = f"Cannot read {included.value}, so its settings were not checked."
        yield warning(included.place, problem, "Ignore this if you are writing that file now.")


def _write_gate(path: Path, text: str) -> None:
    if not holds(path, text):
        write_atomically(path, text.encode(), 0o755)


def _prolog(
    file: ConfigFile, site: SlurmConf, write_gate: Callable[[Path, str], None]
) -> tuple[Path | None, Sequence[Finding]]:
    """The PrologSlurmctld to name. Without the gate, a prolog that was moved behind it must still run."""
    config, (path, text) = file.config, gate_of(file)
    if not config.gate:
        return config.site_programs.prolog, ()
    without = "the gate is left out. Cloud jobs will start up to 30 s later."
    theirs = site.settings.get("prologslurmctld")
    if theirs and not same_file(theirs.value, path):
        fix = power.move_to_site_programs(config, "prolog", theirs)
        return None, [warning(theirs.place, f"PrologSlurmctld is already set, so {without}", fix)]
    try:
        write_gate(path, text)
    except OSError as failure:
        problem = f"Cannot write this file ({failure.strerror}), so {without}"
        fix = f"Run this as a user who can write to {path.parent}, or set `gate: false`."
        return config.site_programs.prolog, [warning(str(path), problem, fix)]
    return path, ()
