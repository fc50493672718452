"""Gives a stand-in's machines a life: each boots the real node script, which starts a real slurmd."""

import re
import shutil
import threading

from slurm_burst.backends.local.machine import Machine, on_disk
from slurm_burst.backends.registry import node_script
from slurm_burst.node.settings import NodeSetup

FAILING_SCRIPT = "echo 'slurm-burst: FAILED: mount /home: mount.nfs: Connection timed out'; exit 1"
# The node script's own addresses for them, which no test may reach.
_SECRET_STORES = re.compile(r"https://secrets?manager\.[\w.$]+")

# An /etc in which only `hosts` is the machine's own. A mount of that one file would miss its replacement.
_WITH_OWN_HOSTS = """exec unshare --mount sh -ec '
    mkdir -p host-etc view
    /bin/mount --rbind /etc host-etc
    ln -sf "$PWD"/host-etc/* view
    ln -sf "$PWD/etc/hosts" view
    /bin/mount --bind view /etc
    exec sh user-data'
"""


class Machines:
    """The attributes apply to machines that boot from then on."""

    def __init__(self, standin, slurm, setup=None, environment=None):
        self.setup = setup or NodeSetup()  # for a machine that has no boot script of its own
        self.environment = dict(environment or {})
        self.boot_delay = 0.0
        self.hanging = False  # the image never gets as far as its boot script
        self.failing = False  # the boot script reports a failure on the console
        self.own_hosts = False  # its programs resolve names by the hosts file that it writes; needs root
        self._standin, self._slurm = standin, slurm
        self._on = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        standin.on_boot, standin.on_halt = self.boot, self.halt

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def guest(self, machine):
        """Its directory (`home`), `console`, and the `calls` that it made to programs such as poweroff."""
        return Machine(self._slurm.directory / "machines" / machine.id)

    def boot(self, machine):
        script = machine.boot_script or node_script(self._standin.cloud, self.setup)
        script = "" if self.hanging else FAILING_SCRIPT if self.failing else script
        url = self._standin.metadata_url(machine)
        script = _SECRET_STORES.sub(url, script)
        environment = {
            **self._slurm.environment,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
            "GCE_METADATA_HOST": url.removeprefix("http://"),
            **self.environment,
        }
        with self._lock:
            if not self._closed.is_set():
                home = self.guest(machine).home
                (home / "etc/munge").mkdir(parents=True, exist_ok=True)
                if self.own_hosts:
                    shutil.copy("/etc/hosts", home / "etc")
                    (home / "user-data").write_text(on_disk(script, home))
                    script = _WITH_OWN_HOSTS
                self.guest(machine).boot(script, environment, self.boot_delay)
                self._on[machine.id] = machine

    def halt(self, machine):
        """A power cut. Called by a test, the cloud still shows the machine as running."""
        with self._lock:
            self._on.pop(machine.id, None)
        self.guest(machine).halt()
        self._copy_console(machine)

    def reboot(self, machine):
        self.halt(machine)
        self.boot(machine)

    def logs(self):
        machines = list(self._standin.machines.values())[-6:]
        return "\n".join(f"--- console of {m.id} ({m.state})\n{m.console[-1500:]}" for m in machines)

    def close(self):
        with self._lock:
            self._closed.set()
        self._watcher.join()
        for machine in list(self._on.values()):
            self.halt(machine)

    def _watch(self):
        while not self._closed.wait(0.1):
            with self._lock:
                for machine in self._on.values():
                    self._copy_console(machine)
                powered_off = [machine for machine in self._on.values() if not self.guest(machine).on]
            for machine in powered_off:
                self._standin.end(machine.id, by="guest", state=self._state_after_poweroff(machine))

    def _state_after_poweroff(self, machine):
        template = machine.details["template"] if self._standin.cloud == "aws" else {}
        return "gone" if template.get("InstanceInitiatedShutdownBehavior") == "terminate" else "stopped"

    def _copy_console(self, machine):
        machine.console = self.guest(machine).console or machine.console
