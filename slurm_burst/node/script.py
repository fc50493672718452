"""Puts the node script together from the parts in sh/ that the settings use."""

from collections.abc import Iterable, Iterator
from importlib.resources import files
from math import ceil
from shlex import join, quote

from slurm_burst.node.settings import Mount, NodeSetup

USER_DATA_LIMIT = 16384

_NFS = ("nfs", "hard")
_LUSTRE = ("lustre", "relatime,flock")
_FILE_SYSTEMS = {
    "nfs": _NFS,
    "filestore": _NFS,
    "fsx-ontap": _NFS,
    "fsx-openzfs": ("nfs", "hard,nfsvers=4.1,rsize=1048576,wsize=1048576,timeo=600"),
    "efs": ("efs", "noresvport"),
    "lustre": _LUSTRE,
    "fsx-lustre": _LUSTRE,
}
# Restarting the unit to restart slurmd is not a shutdown.
_UNLESS_RESTARTING = "{ has_systemd && systemctl is-system-running; } | grep -qE 'running|degraded' ||"


def render(setup: NodeSetup) -> str:
    """The whole node script, for user data or a startup script."""
    slurmd = [*(["--conf-server", setup.conf_server] if setup.conf_server else []), *setup.slurmd_options]
    spot = [_site_step("spot script", setup.spot_script)] if setup.spot_script else []
    shutdown = [setup.shutdown_script] if setup.shutdown_script else []
    agent = "\n".join(
        [
            "#!/bin/sh",
            *_variables(setup),
            *(_part(name) for name, used in _parts(setup).items() if used),
            _function("before_name", _steps_before_name(setup)),
            _function("after_name", _steps_after_name(setup)),
            _function("start_slurmd", [join(["run_slurmd", *slurmd])]),
            _function("on_spot_notice", spot),
            _function(
                "on_shutdown", (f"{_UNLESS_RESTARTING} {_site_step('shutdown script', s)}" for s in shutdown)
            ),
            _part("main"),
        ]
    )
    end = "END_OF_AGENT"
    while end in agent:
        end += "_"
    return _part("install").replace("@END@", end).replace("@AGENT@", agent) + "\n"


def _parts(setup: NodeSetup) -> dict[str, object]:
    key = setup.munge_key
    scripts = setup.boot_scripts or setup.start_scripts or setup.spot_script or setup.shutdown_script
    return {
        "base": True,
        "join": True,
        "spot": True,
        "peers": True,
        "hostname": setup.hostname == "node",
        "guard": setup.guards_metadata,
        "munge": key.aws or key.gcp,
        "munge_aws": key.aws,
        "munge_gcp": key.gcp,
        "limit": scripts or setup.mounts,
        "site": scripts,
        "mount": setup.mounts,
        "scratch": setup.scratch,
    }


def _part(name: str) -> str:
    """User data is scarce, so indentation goes, and every comment that does not start with ##."""
    lines = map(str.strip, (files(__package__) / "sh" / f"{name}.sh").read_text().splitlines())
    return "\n".join(line.replace("## ", "# ", 1) for line in lines if line and not line.startswith("# "))


def _variables(setup: NodeSetup) -> Iterator[str]:
    yield f"abandoned_after={ceil(setup.abandoned_after)}"
    yield f"spot_signal={setup.spot_signal}"
    if _parts(setup)["limit"]:
        yield f"script_timeout={ceil(setup.script_timeout)}"
    if setup.slurm_prefix:
        yield f"PATH={quote(f'{setup.slurm_prefix}/bin:{setup.slurm_prefix}/sbin')}:$PATH"
    if setup.slurm_conf:
        yield f"export SLURM_CONF={quote(setup.slurm_conf)}"
    if setup.conf_server:
        yield f"export SLURM_CONF_SERVER={quote(setup.conf_server)}"


def _steps_before_name(setup: NodeSetup) -> Iterator[str]:
    key = setup.munge_key
    if setup.guards_metadata:
        yield _step("guard metadata", "guard_metadata")
    if key.aws:
        yield _step("munge key", "munge_key", "aws_secret", key.aws, key.aws_endpoint_url or "", only="aws")
    if key.gcp:
        version = key.gcp if key.gcp.count("/") > 3 else f"{key.gcp}/versions/latest"
        yield _step("munge key", "munge_key", "gcp_secret", version, key.gcp_endpoint_url or "", only="gcp")
    for mount in setup.mounts:
        yield _mount_step(mount)
    if setup.scratch:
        yield _step("scratch disks", "scratch", setup.scratch)
    for number, text in enumerate(setup.boot_scripts, 1):
        yield _site_step(f"boot script {number}", text)


def _steps_after_name(setup: NodeSetup) -> Iterator[str]:
    if setup.hostname == "node":
        yield _step("host name", "set_hostname")
    for number, text in enumerate(setup.start_scripts, 1):
        yield _site_step(f"start script {number}", text)


def _mount_step(mount: Mount) -> str:
    kind, defaults = _FILE_SYSTEMS[mount.type]
    options = [mount.options or defaults]
    if mount.type == "efs":
        options += ["tls"] * mount.tls + ["iam"] * mount.iam
        options += [f"accesspoint={mount.access_point}"] if mount.access_point else []
    arguments = (kind, ",".join(options), mount.source, mount.path)
    return _step(f"mount {mount.path}", "attach", *arguments, only=mount.cloud)


def _site_step(title: str, text: str) -> str:
    # As the kernel reads a #! line: a program, and at most one argument.
    interpreter = text.partition("\n")[0][2:].strip().split(None, 1) if text.startswith("#!") else []
    return _step(title, "site_script", text, *(interpreter or ["sh", "-e"]))


def _step(title: str, *command: str, only: str | None = None) -> str:
    step = join(["step", title, *command])
    return f"[ $cloud != {only} ] || {step}" if only else step


def _function(name: str, commands: Iterable[str]) -> str:
    """Stops at the first command that fails."""
    body = " || return\n".join(commands) or ":"
    return f"{name}() {{\n{body}\n}}"
