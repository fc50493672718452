"""A host that is a container: systemd in namespaces of its own, on this machine's kernel."""

import os
import re
import select
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.harness.users import CHECKOUT
from tests.machines.harness.host import Host
from tests.machines.harness.network import mac_address

_POWER_BUTTON = signal.SIGRTMIN + 4
# These would act on the shared kernel, or take the console away from its reader.
_MASKED = (
    "console-getty.service",
    "systemd-binfmt.service",
    "proc-sys-fs-binfmt_misc.automount",
    "lvm2-monitor.service",
    "blk-availability.service",
    "nfs-client.target",
)
# A new network namespace at every boot, so that firewall rules do not outlive one.
_LAUNCH = """
echo $$ >"$CGROUP/cgroup.procs"
exec 3</proc/self/ns/net
exec unshare --net sh -ec '
    nsenter --net=/proc/self/fd/3 \\
        ip link add $VETH up master $BRIDGE type veth peer eth0 address $MAC netns $$
    exec "$@" 3<&-' sh "$@"
"""


class Container(Host):
    """`home` is this machine's directory to mount on /home, and `cgroups` the cgroup to make its own in."""

    def __init__(self, *arguments, home, cgroups):
        super().__init__(*arguments)
        self._home, self._cgroups = home, cgroups
        units = self.directory / "changes/etc/systemd/system"
        units.mkdir(parents=True, exist_ok=True)
        for unit in _MASKED:
            (units / unit).symlink_to("/dev/null")

    def as_image(self):
        """An image of its disk as it is now, as when an admin makes one from a running node."""
        layer = Path(tempfile.mkdtemp(prefix="layer-", dir=self.image.workspace))
        # A file may vanish during the copy, so the exit code tells nothing.
        subprocess.run(["cp", "--archive", "--no-target-directory", self.directory / "changes", layer])
        return self.image.under(layer)

    def _start(self):
        self._cgroup = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=self._cgroups))
        self._cgroup.chmod(0o755)
        self._terminal = os.openpty()
        # Its clocks start at zero, since Slurm tells a new instance by its uptime.
        clocks = {"monotonic": time.CLOCK_MONOTONIC, "boottime": time.CLOCK_BOOTTIME}
        namespaces = ["--pid", "--mount", "--uts", "--ipc", "--cgroup", "--time"]
        namespaces += [f"--{name}=-{int(time.clock_gettime(clock))}" for name, clock in clocks.items()]
        init = [CHECKOUT / "scripts/container-init", self.image.mount_options(self.directory), self._home]
        init.append(os.ttyname(self._terminal[1]))
        self._process = subprocess.Popen(
            ["sh", "-ec", _LAUNCH, "sh", "unshare", *namespaces, "--fork", *init],
            env={
                "PATH": os.environ["PATH"],
                "CGROUP": self._cgroup,
                "BRIDGE": self.network.bridge,
                "VETH": f"v{os.urandom(6).hex()}",
                "MAC": mac_address(self.address),
            },
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stdout=self._terminal[1],
            stderr=self._terminal[1],
            start_new_session=True,
        )

    def _wait(self):
        while True:
            if select.select(self._terminal[:1], [], [], 0.1)[0]:
                self._add_to_console(os.read(self._terminal[0], 65536))
            elif self._process.poll() is not None:
                break
        for descriptor in self._terminal:
            os.close(descriptor)
        _remove_cgroup(self._cgroup)
        # This is how the kernel reports a reboot inside a pid namespace.
        return self._process.returncode == -signal.SIGHUP

    def _init(self):
        """The pid of its systemd, or None before that has started and after it has ended."""
        with suppress(OSError, ValueError):
            pid = int(Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children").read_text())
            return pid if Path(f"/proc/{pid}/root/run/systemd/private").exists() else None
        return None

    def _press_power_button(self):
        def press(process):
            while not (pid := self._init()) and process.poll() is None:
                time.sleep(0.1)
            if pid:
                with suppress(ProcessLookupError):
                    os.kill(pid, _POWER_BUTTON)

        threading.Thread(target=press, args=(self._process,), daemon=True).start()

    def _kill(self):
        self._process.kill()  # it may not have joined its cgroup yet
        with suppress(OSError):
            (self._cgroup / "cgroup.kill").write_text("1")

    def _enter(self, command):
        if pid := self._init():
            return ["nsenter", f"--target={pid}", "--all", "--root", "--wd", *command]
        return ["sh", "-c", "echo 'The host is not up.' >&2; exit 255"]


@contextmanager
def own_cgroup(mount_point):
    """A new cgroup below this process's, for containers to make theirs in."""
    mount_point.mkdir()
    subprocess.run(["mount", "-t", "cgroup2", "none", mount_point], check=True)
    own = re.search(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())[1]
    cgroup = Path(tempfile.mkdtemp(prefix="slurm-burst-bed-", dir=mount_point / own))
    try:
        yield cgroup
    finally:
        _remove_cgroup(cgroup)


def _remove_cgroup(cgroup):
    """Kills what is left in it, and removes it with those below it."""
    (cgroup / "cgroup.kill").write_text("1")
    while "populated 1" in (cgroup / "cgroup.events").read_text():
        time.sleep(0.02)
    for directory, _, _ in os.walk(cgroup, topdown=False):
        Path(directory).rmdir()
