"""A real Slurm cluster in a temporary directory, beside any other on this host."""

import os
import pwd
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from slurm_burst import hostlist
from slurm_burst.backends.local.tree import ProcessTree
from slurm_burst.demo.ports import Ports
from slurm_burst.errors import BurstError

PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/local/sbin:/usr/sbin:/sbin"
PROGRAMS = ("munged", "slurmctld", "slurmd", "scontrol", "sbatch")
# Both controllers of a pair have one port, so each binds the address that its host name spells.
PAIR = ("127.0.0.2", "127.0.0.3")
CONTROLLERS = ("slurmctld", "slurmctld-backup")
TIMEOUT = 60


@cache
def slurm_version() -> tuple[int, int]:
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        raise BurstError(
            f"cannot find {', '.join(missing)}. Install Slurm and munge; no service needs to run. "
            "On Debian and Ubuntu the packages are slurmctld, slurmd, slurm-client and munge."
        )
    major, minor = re.findall(r"\d+", subprocess.check_output(["slurmd", "-V"], env={"PATH": PATH}).decode())[
        :2
    ]
    return int(major), int(minor)


class PrivateSlurm:
    """A Slurm cluster of its own: munged, slurmctld, and optionally a backup and nodes `local[1-N]`.

    Making one only writes its files. `include` adds cloud nodes, `start` runs it, `close` removes it all.
    `user` is SlurmUser, and needs root. `settings` add to slurm.conf; None takes a line out.
    """

    def __init__(
        self,
        on_premises: int = 0,
        backup: bool = False,
        user: str | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.version = slurm_version()
        self.user = user
        self.hosts = PAIR if backup else (socket.gethostname().partition(".")[0],)
        self.on_premises = [f"local{number}" for number in range(1, on_premises + 1)]
        self.before_controllers: list[Callable[[], None]] = []  # start servers that slurmctld needs
        self._cleanup = ExitStack()
        self.ports = Ports()
        self._cleanup.callback(self.ports.release)
        self.directory = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-burst-")))
        self.directory.chmod(0o755)
        self.conf = self.directory / "slurm.conf"
        self.include_file = self.directory / "slurm-burst.conf"
        self.environment = {"PATH": PATH, "SLURM_CONF": str(self.conf), "LANG": "C.UTF-8"}
        for name in ("log", "run", "spool", "state"):
            self.make_directory(name)
        # The v2 plugin needs root and systemd. Where plugins cannot be disabled, v1 does nothing unasked.
        cgroups = "disabled" if self.version >= (24, 5) else "cgroup/v1"
        (self.directory / "cgroup.conf").write_text(f"CgroupPlugin={cgroups}\n")
        self.settings = self._default_settings()
        self.configure(settings or {})
        self.include("# No cloud nodes.\n")

    def __enter__(self) -> "PrivateSlurm":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def make_directory(self, name: str) -> Path:
        """Returns a new directory that SlurmUser can write."""
        path = self.directory / name
        path.mkdir(exist_ok=True)
        if self.user:
            shutil.chown(path, self.user)
        return path

    def configure(self, settings: Mapping[str, object]) -> None:
        """Change slurm.conf. A running controller needs `scontrol reconfigure` or a restart."""
        self.settings.update(settings)
        addresses = PAIR if len(self.hosts) > 1 else ("127.0.0.1",)
        lines = [f"SlurmctldHost={host}({at})" for host, at in zip(self.hosts, addresses, strict=True)]
        lines += [f"{key}={value}" for key, value in self.settings.items() if value is not None]
        for name in self.on_premises:
            lines.append(f"NodeName={name} NodeAddr=127.0.0.1 Port={self.ports.of(name)} CPUs=1")
        if self.on_premises:
            lines.append(f"PartitionName=local Nodes={hostlist.fold(self.on_premises)}")
        lines.append(f"Include {self.include_file}")
        # A slurmctld kills the process that its pid file names, so a pair on one host cannot share one.
        for index, name in enumerate(CONTROLLERS[: len(self.hosts)]):
            pid_file = f"SlurmctldPidFile={self.directory}/run/{name}.pid"
            log_file = f"SlurmctldLogFile={self.directory}/log/{name}.log"
            self._conf_of(index).write_text("\n".join([pid_file, log_file, *lines, ""]))

    def include(self, text: str) -> None:
        """Replace the include file. Its nodes share this host, so each gets a port of its own."""

        def with_ports(match: re.Match[str]) -> str:
            ports = hostlist.fold(str(self.ports.of(name)) for name in hostlist.expand(match[1]))
            return f"{match[0]} Port={ports}"

        self.include_file.write_text(re.sub(r"(?m)^NodeName=(?!DEFAULT\b)(\S+)", with_ports, text))

    def start(self) -> None:
        key = self.directory / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = {"key-file": key, "socket": self.munge_socket}
        files |= {f"{kind}-file": self.directory / f"run/munged.{kind}" for kind in ("pid", "seed")}
        options = [f"--{option}={path}" for option, path in files.items()]
        options += ["--foreground", "--force", "--origin=127.0.0.1"]
        self.start_server("munged", ["munged", *options], self.munge_socket.exists)
        for start in self.before_controllers:
            start()
        for index in range(len(self.hosts)):
            self.start_controller(index)
        for name in self.on_premises:
            self.start_server(f"slurmd-{name}", ["slurmd", "-D", "-N", name], partial(self._registered, name))

    def start_controller(self, index: int = 0) -> None:
        command = self.as_slurm_user(["env", f"SLURM_CONF={self._conf_of(index)}", "slurmctld", "-D"], index)
        self.start_server(CONTROLLERS[index], command, partial(self._answers, index))

    def stop_controller(self, index: int = 0, how: int = signal.SIGTERM) -> None:
        """Stop a slurmctld. Processes that its hooks started keep running."""
        # A reconfigure may have replaced the process that was started.
        process = os.pidfd_open(int((self.directory / f"run/{CONTROLLERS[index]}.pid").read_text()))
        try:
            signal.pidfd_send_signal(process, how)
            if not select.select([process], [], [], TIMEOUT)[0]:
                raise BurstError(f"slurmctld did not stop\n{self.logs()}")
        finally:
            os.close(process)

    def as_slurm_user(self, command: Sequence[str], index: int = 0) -> list[str]:
        """The command as SlurmUser would run it on the host of that controller."""
        prefix = []
        if len(self.hosts) > 1:
            privilege = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
            rename = ["sh", "-c", 'hostname "$0" && exec "$@"', self.hosts[index]]
            prefix += ["unshare", "--uts", *privilege, *rename]
        if self.user:
            group = pwd.getpwnam(self.user).pw_gid
            prefix += ["setpriv", f"--reuid={self.user}", f"--regid={group}", "--init-groups"]
        return [*prefix, *command]

    def spawn(
        self, log: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> ProcessTree:
        """Start a process that writes to this file in log/ and ends with the cluster, its descendants too."""
        tree = ProcessTree(command, {**self.environment, **(environment or {})}, self.directory / "log" / log)
        self._cleanup.callback(tree.kill)
        return tree

    def start_server(self, name: str, command: Sequence[str], ready: Callable[[], bool]) -> ProcessTree:
        """Start a process as `spawn` does, and wait until it is ready."""
        tree = self.spawn(f"{name}.out", command)
        deadline = time.monotonic() + TIMEOUT
        while not ready():
            if tree.wait(0.02) is not None or time.monotonic() > deadline:
                raise BurstError(f"{name} did not start\n{self.logs(pattern=f'{name}.out')}")
        return tree

    def run(
        self, *command: str, check: bool = True, environment: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            command,
            env={**self.environment, **(environment or {})},
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3 * TIMEOUT,
        )
        if check and result.returncode:
            raise BurstError(
                f"{' '.join(command)} exited {result.returncode}: {result.stderr}{result.stdout}"
            )
        return result

    def logs(self, lines: int = 30, pattern: str = "*.log") -> str:
        """The end of each log."""
        return "\n".join(
            "\n".join([f"--- {path.name}", *path.read_text(errors="replace").splitlines()[-lines:]])
            for path in sorted(self.directory.glob(f"log/{pattern}"))
        )

    def close(self) -> None:
        self._cleanup.close()

    @property
    def munge_socket(self) -> Path:
        return self.directory / "run/munge.sock"

    def _default_settings(self) -> dict[str, object]:
        here, srun_ports, me = self.directory, self.ports.block(), pwd.getpwuid(os.geteuid()).pw_name
        pair = {"CommunicationParameters": "NoCtldInAddrAny", "SlurmctldTimeout": 6}
        return {
            "ClusterName": "private",
            "SlurmctldPort": self.ports.of("(controller)"),
            "SrunPortRange": f"{srun_ports[0]}-{srun_ports[-1]}",
            "SlurmUser": self.user or me,
            "SlurmdUser": me,
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={self.munge_socket}",
            "StateSaveLocation": here / "state",
            "SlurmdSpoolDir": here / "spool/%n",
            "SlurmdPidFile": here / "run/slurmd-%n.pid",
            "SlurmdLogFile": here / "log/slurmd-%n.log",
            "ProctrackType": "proctrack/pgid",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            # A node has the hardware that it is declared to have, whatever this host has.
            "SlurmdParameters": "config_overrides",
            "SlurmctldParameters": "power_save_interval=1",
            "DebugFlags": "Power,NO_CONF_HASH",
            **(pair if len(self.hosts) > 1 else {}),
        }

    def _conf_of(self, index: int) -> Path:
        return self.conf.with_name("backup.conf") if index else self.conf

    def _registered(self, node: str) -> bool:
        return "SlurmdStartTime=None" not in self.run("scontrol", "show", "node", node).stdout

    def _answers(self, index: int) -> bool:
        address = PAIR[index] if len(self.hosts) > 1 else "127.0.0.1"
        with socket.socket() as probe:
            # First, because Slurm's own clients pause for a second when they are refused.
            if probe.connect_ex((address, self.ports.of("(controller)"))):
                return False
        # A ping would wait for the other controller of a pair.
        return len(self.hosts) > 1 or " is UP" in self.run("scontrol", "ping", check=False).stdout
