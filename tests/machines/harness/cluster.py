"""The Slurm site as it is before slurm-burst: a controller, a login host and any on-premises nodes."""

import os
import re

from tests.machines.harness.image import HOME, USER
from tests.machines.harness.network import DOMAIN

CONTROLLER = f"controller.{DOMAIN}"
_SETTINGS = {
    "ClusterName": "bed",
    "SlurmctldHost": "controller",
    "SlurmUser": "slurm",
    "SlurmctldParameters": "enable_configless,power_save_interval=1",
    "SrunPortRange": "60001-60100",
    "StateSaveLocation": "/var/lib/slurm/slurmctld",
    "SlurmdSpoolDir": "/var/lib/slurm/slurmd",
    "SlurmctldPidFile": "/run/slurmctld/slurmctld.pid",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "MailProg": "/bin/true",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    # A node has the hardware that it is declared to have, whatever this machine has.
    "SlurmdParameters": "config_overrides",
}
_CONFIGLESS = {
    "/etc/default/slurmd": f"SLURMD_OPTIONS='--conf-server {CONTROLLER}'\n",
    # Debian 12's unit does not start without a slurm.conf.
    "/etc/systemd/system/slurmd.service.d/configless.conf": "[Unit]\nConditionPathExists=\n",
}
_KEYS = {"munge": ("/etc/munge/munge.key", "munge"), "slurm": ("/etc/slurm/slurm.key", "slurm")}


class Cluster:
    """`auth` is munge or slurm. `settings` add to slurm.conf, where None takes a line out.

    `lines` go at the end of slurm.conf. `files` are more files for the site's hosts, by absolute path.
    """

    def __init__(self, network, release, on_premises=0, auth="munge", settings=None, lines=(), files=None):
        self.key = os.urandom(128)
        self.auth = auth
        self._network = network
        self._nodes = {f"own{number}": network.next_addresses() for number in range(1, on_premises + 1)}
        settings = _SETTINGS | {"AuthType": f"auth/{auth}", "CredType": f"cred/{auth}"} | (settings or {})
        text = [f"{key}={value}" for key, value in settings.items() if value is not None]
        text += [f"NodeName={name} NodeAddr={address} CPUs=2" for name, (address, _) in self._nodes.items()]
        if release == "22.05" and not self._nodes:
            text.append("NodeName=own1 State=FUTURE")  # its slurmctld does not start with no node at all
        members = f" Nodes={','.join(self._nodes)}" if self._nodes else ""
        text.append(f"PartitionName=own Default=YES{members}")
        # A container has no cgroup controllers. Where plugins cannot be disabled, v1 does nothing unasked.
        plugin = "cgroup/v1" if release == "22.05" else "disabled"
        plugin = "cgroup/v2" if settings["ProctrackType"] == "proctrack/cgroup" else plugin
        self._files = {
            "/etc/slurm/slurm.conf": "\n".join([*text, *lines, ""]),
            "/etc/slurm/cgroup.conf": f"CgroupPlugin={plugin}\n",
            **(files or {}),
        }

    def start(self, make_host, controller_image, image):
        """Boots the hosts, and returns once the controller and the login host are up."""
        sackd = ["sackd"] if self.auth == "slurm" else []
        self.controller = self._boot(make_host, "controller", controller_image, self._files, ["slurmctld"])
        self.login = self._boot(make_host, "login", image, self._files, sackd)
        self.controller.wait_for_boot()
        self.wait_for_slurmctld()
        # A node fetches Slurm's own files from the controller.
        fetched = re.compile(r"/etc/slurm/\w+\.conf")
        files = _CONFIGLESS | {
            path: text for path, text in self._files.items() if not fetched.fullmatch(path)
        }
        self.on_premises = {
            name: self._boot(make_host, name, image, files, ["slurmd"]) for name in self._nodes
        }
        for host in (self.login, *self.on_premises.values()):
            host.wait_for_boot()
        self.controller.run(f"install -d -m 700 -o {USER} -g {USER} {HOME} {HOME}/.ssh")
        keys = "cd .ssh; ssh-keygen -q -t ed25519 -N '' -f id_ed25519; cp id_ed25519.pub authorized_keys"
        self.login.run(keys, user=USER)

    def copy_config(self):
        """Copies the controller's *.conf to the login host, the only other one that has its own."""
        for path in self.controller.run("ls /etc/slurm/*.conf").stdout.split():
            self.login.write(path, self.controller.read(path))

    def wait_for_slurmctld(self):
        """On 22.05, systemd calls it started before it listens."""
        self.controller.run("until scontrol ping | grep -q ' is UP'; do sleep 0.2; done", timeout=120)

    def restart_slurmd(self):
        self.wait_for_slurmctld()
        for host in self.on_premises.values():
            host.run("systemctl restart slurmd")

    def _boot(self, make_host, name, image, files, services):
        addresses = (self._network.known | self._nodes)[name]
        path, owner = _KEYS[self.auth]
        script = f"chown {owner}: {path}; chmod 600 {path}; systemctl disable slurmd\n"
        script += "".join(f"systemctl enable {service}\n" for service in services)
        script += "" if self.auth == "munge" else "systemctl disable munge\n"
        script += f"echo {addresses[0]} {name} >>/etc/hosts"
        own = {path: self.key, "/etc/hostname": f"{name}\n", "/etc/cloud/cloud-init.disabled": ""}
        image = image.changed(files | own, script)
        return make_host(name, addresses, self._network.host_files(*addresses), image).power_on()
