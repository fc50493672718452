"""Boots the stand-ins' instances as hosts, and serves them their metadata and secrets."""

import threading
import time

from tests.standins.server import Server

# Slurm ignores a host that seems to have booted before it asked for one, and counts in whole seconds.
SHORTEST_LAUNCH = 2
# How long each cloud waits for a shutdown before it cuts the power. EC2 documents no figure.
SHUTDOWN_LIMITS = {"aws": 180, "gcp": 120}
SPOT_SHUTDOWN_LIMITS = {"aws": 180, "gcp": 30}
SPOT_NOTICES = {"aws": 120, "gcp": 0}

# The name, type and order of google-startup-scripts.service in GoogleCloudPlatform/guest-agent at 24e667f.
_STARTUP_UNIT = """\
[Unit]
Description=Stand-in for Compute Engine's runner of startup scripts
Wants=network-online.target
After=network-online.target google-guest-agent.service

[Service]
Type=oneshot
ExecStart=/usr/local/sbin/run-startup-script
KillMode=process
StandardOutput=journal+console
StandardError=journal+console
"""
_STARTUP_RUNNER = """\
#!/bin/bash
script=$(mktemp -d)/startup-script
url=http://$GCE_METADATA_HOST/computeMetadata/v1/instance/attributes/startup-script
curl -fsS -H 'Metadata-Flavor: Google' -o "$script" "$url" || exit 0
chmod 755 "$script"
bash -c "$script" 2>&1 | sed -u 's/^/startup-script: /'
rm -r "${script%/*}"
"""
_WANT_STARTUP_UNIT = "[Unit]\nWants=google-startup-scripts.service\n"


def _ec2_files(machine, network):
    name = f"ip-{machine.address.replace('.', '-')}"
    seed = "/var/lib/cloud/seed/nocloud"
    return network.host_files(machine.address, machine.ipv6) | {
        f"{seed}/meta-data": f"instance-id: {machine.id}\nlocal-hostname: {name}.ec2.internal\n",
        f"{seed}/user-data": machine.user_data,
    }


def _gce_files(machine, network):
    name = machine.details["name"]
    return network.host_files(machine.address, machine.ipv6, resolver=network.metadata) | {
        "/etc/cloud/cloud-init.disabled": "",
        "/etc/hostname": f"{name}\n",
        "/etc/systemd/system/google-startup-scripts.service": _STARTUP_UNIT,
        "/etc/systemd/system/multi-user.target.d/google.conf": _WANT_STARTUP_UNIT,
        "/usr/local/sbin/run-startup-script": _STARTUP_RUNNER,
    }


class Instances:
    """Both clouds' `hosts`, by instance id. `make_host(cloud, machine, files)` returns one that is off."""

    def __init__(self, standins, network, make_host):
        self.hosts = {}
        self.errors = []
        self.slowness = 1  # stretches the time that a shutdown gets
        self._standins, self._network, self._make_host = standins, network, make_host
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._servers = [
            Server(network.metadata, 80, self._answer_metadata, self.errors),
            Server(network.metadata6, 80, self._answer_metadata, self.errors),
            Server(network.secrets, 80, self._answer_secret, self.errors),
        ]
        for standin in standins:
            standin.on_boot = lambda machine: self._in_background(self._boot, machine)
            standin.on_halt = self._shut_down
            # With any such time, the API answers first and the instance is ending until `on_halt` returns.
            standin.ending_time = 0.01

    def standin_of(self, machine):
        return next(standin for standin in self._standins if machine.id in standin.machines)

    def reclaim(self, machine, notice=None):
        """A spot notice, and the shutdown `notice` seconds later: by default, as on that cloud."""
        standin = self.standin_of(machine)
        machine.spot_notice = True

        def end():
            if not self._closed.wait(SPOT_NOTICES[standin.cloud] if notice is None else notice):
                standin.end(machine.id, by="reclaim")

        self._in_background(end)

    def close(self):
        with self._lock:
            self._closed.set()
        for host in self.hosts.values():
            host.cut_power()
        for server in self._servers:
            server.stop()

    def _boot(self, machine):
        standin = self.standin_of(machine)
        self._closed.wait(machine.created_at + SHORTEST_LAUNCH - time.time())
        files = {"aws": _ec2_files, "gcp": _gce_files}[standin.cloud](machine, self._network)
        with self._lock:
            if machine.state != "running" or self._closed.is_set():
                return
            host = self._make_host(standin.cloud, machine, files)
            host.on_console = lambda text: setattr(machine, "console", text)
            host.on_off = lambda: self._note_power_off(machine)
            self.hosts[machine.id] = host.power_on()

    def _shut_down(self, machine):
        limits = SPOT_SHUTDOWN_LIMITS if machine.ended_by == "reclaim" else SHUTDOWN_LIMITS
        with self._lock:
            host = self.hosts.get(machine.id)
        if host:
            host.shut_down(limits[self.standin_of(machine).cloud] * self.slowness)

    def _note_power_off(self, machine):
        """The cloud sees a host stop that it did not stop itself."""
        if machine.state == "running" and not self._closed.is_set():
            standin = self.standin_of(machine)
            template = machine.details["template"] if standin.cloud == "aws" else {}
            terminates = template.get("InstanceInitiatedShutdownBehavior") == "terminate"
            standin.end(machine.id, by="guest", state="gone" if terminates else "stopped")

    def _caller(self, request):
        """The stand-in and the machine that a request comes from."""
        for standin in self._standins:
            for machine in standin.live():
                if request.client_address[0] in (machine.address, machine.ipv6):
                    return standin, machine
        return None, None

    def _answer_metadata(self, request, body):
        standin, machine = self._caller(request)
        return standin.handle_metadata(machine, request.path[1:], request) if machine else (404, {}, b"")

    def _answer_secret(self, request, body):
        standin, _ = self._caller(request)
        return (standin and standin.handle_secret(request.path[1:], request, body)) or (404, {}, b"")

    def _in_background(self, function, *arguments):
        def run():
            try:
                function(*arguments)
            except Exception as error:
                self.errors.append(repr(error))
                raise

        threading.Thread(target=run, daemon=True).start()
