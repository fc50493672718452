"""A private network: a bridge with no route out, and a name server that knows only the site's hosts."""

import itertools
import subprocess

SITE_HOSTS = ("controller", "login")
DOMAIN = "example.org"


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network:
    """10.N.0.0/16 and fd00:N::/64, for the first N that is free.

    `resolver`, `api`, `secrets`, `metadata` and `metadata6` are addresses of the bridge itself.
    """

    def __init__(self, directory):
        self._number = next(number for number in range(1, 255) if self._add_bridge(f"bed{number}"))
        self.bridge = f"bed{self._number}"
        self._hosts = itertools.count(256)
        self.resolver, self.api, self.secrets = (self._addresses(number)[0] for number in (2, 3, 4))
        self.metadata, self.metadata6 = self._addresses(254)
        for address in (self.resolver, self.api, self.secrets, self.metadata):
            ip("address", "add", f"{address}/16", "dev", self.bridge)
        ip("address", "add", f"{self.metadata6}/64", "dev", self.bridge, "nodad")
        self.known = {name: self.next_addresses() for name in SITE_HOSTS}
        # On Compute Engine the metadata server's address is the name server's too.
        options = [f"--listen-address={self.resolver},{self.metadata}", "--bind-interfaces"]
        options += ["--conf-file=/dev/null", "--no-daemon", "--no-resolv", "--no-hosts", "--address=/#/"]
        options += [f"--host-record={name}.{DOMAIN},{','.join(both)}" for name, both in self.known.items()]
        with (directory / "dnsmasq.log").open("w") as log:
            self._dnsmasq = subprocess.Popen(["dnsmasq", *options], stdout=log, stderr=log)

    def next_addresses(self):
        """The IPv4 and the IPv6 address of a new host."""
        return self._addresses(next(self._hosts))

    def host_files(self, address, ipv6, resolver=None):
        """The files that put a host on this network."""
        # Without these three settings, IPv6 would add seconds to each boot.
        interface = "[Match]\nType=ether\nName=e*\n[Network]\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n"
        interface += f"Address={address}/16\n[Address]\nAddress={ipv6}/64\nDuplicateAddressDetection=none\n"
        return {
            "/etc/systemd/network/10-bed.network": interface,
            "/etc/resolv.conf": f"nameserver {resolver or self.resolver}\nsearch {DOMAIN}\n",
            **self._environment_files(),
        }

    @property
    def environment(self):
        """What every process on a host gets, so that none turns to a real metadata server."""
        return {
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{self.metadata}",
            "GCE_METADATA_HOST": self.metadata,
            "SLURM_BURST_METADATA_URL": f"http://{self.metadata}",  # for the node script of 0.1.1
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "True",
        }

    def close(self):
        self._dnsmasq.kill()
        self._dnsmasq.wait()
        ip("link", "delete", self.bridge)

    def _environment_files(self):
        pairs = [f"{name}={value}" for name, value in self.environment.items()]
        return {
            "/etc/systemd/system.conf.d/bed.conf": f"[Manager]\nDefaultEnvironment={' '.join(pairs)}\n",
            "/etc/environment": "\n".join([*pairs, ""]),
        }

    def _addresses(self, host):
        return f"10.{self._number}.{host // 256}.{host % 256}", f"fd00:{self._number}::{host:x}"

    @staticmethod
    def _add_bridge(name):
        # Without an address of its own, a bridge takes that of a port, and changes it as hosts come and go.
        command = ["ip", "link", "add", name, "up", "address", "02:00:00:00:00:01", "type", "bridge"]
        return subprocess.run(command, capture_output=True).returncode == 0


def mac_address(address):
    """The same at every boot, since neighbours remember it."""
    return "02:00:" + ":".join(f"{int(part):02x}" for part in address.split("."))
