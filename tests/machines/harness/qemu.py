"""A host that is a virtual machine, with Debian's cloud kernel under qemu's software emulation."""

import os
import shlex
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from tests.machines.harness.host import Host
from tests.machines.harness.network import ip, mac_address

_MAKE_DISK = """
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
cp root/root/.ssh/id_ed25519 key
mkfs.ext4 -q -d root root.disk 2G
"""
_SSH_OPTIONS = (
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "BatchMode=yes",
    "LogLevel=ERROR",
    "ConnectTimeout=60",
    "ServerAliveInterval=15",
    # A login takes seconds, so commands share one.
    "ControlMaster=auto",
    "ControlPersist=60",
)
# qemu's NVMe disks have a fixed model name, so udev gives them the links that each cloud's disks have.
_DISK_LINKS = {
    "aws": "nvme-Amazon_EC2_NVMe_Instance_Storage_AWS$env{ID_SERIAL_SHORT}",
    "gcp": "google-local-nvme-ssd-$env{ID_SERIAL_SHORT}",
}


@dataclass(frozen=True)
class Hardware:
    """`local_disks` are blank NVMe disks. The last of `consoles` is the kernel's /dev/console."""

    local_disks: int = 0
    consoles: tuple = ("tty0", "ttyS0")


def local_disk_files(cloud):
    rule = f'KERNEL=="nvme*n1", SUBSYSTEM=="block", SYMLINK+="disk/by-id/{_DISK_LINKS[cloud]}"\n'
    return {"/etc/udev/rules.d/65-local-disks.rules": rule}


class VirtualMachine(Host):
    """Its console is its serial port. Commands reach it by ssh, and it has no home until it mounts one."""

    def __init__(self, *arguments, hardware):
        super().__init__(*arguments)
        self._hardware = hardware
        self.image.run_beside(self.directory, _MAKE_DISK)
        for number in range(hardware.local_disks):
            with (self.directory / f"local{number}.disk").open("w") as disk:
                disk.truncate(256 << 20)

    def _start(self):
        self._tap = f"t{os.urandom(6).hex()}"
        ip("tuntap", "add", self._tap, "mode", "tap")
        ip("link", "set", self._tap, "up", "master", self.network.bridge)
        consoles = " ".join(f"console={name}" for name in self._hardware.consoles)
        self._monitor, theirs = socket.socketpair()
        options = [
            "-nodefaults -no-reboot -display none -vga std -accel tcg -m 1024 -smp 1 -serial stdio",
            f"-chardev socket,id=monitor,fd={theirs.fileno()} -mon chardev=monitor,mode=control",
            f"-kernel kernel -initrd initrd -append 'root=/dev/vda rw loglevel=4 mitigations=off {consoles}'",
            "-drive file=root.disk,format=raw,if=virtio -device virtio-rng-pci",
            f"-netdev tap,id=net,ifname={self._tap},script=no,downscript=no",
            f"-device virtio-net-pci,netdev=net,mac={mac_address(self.address)},romfile=",
        ]
        for number in range(self._hardware.local_disks):
            options.append(f"-drive file=local{number}.disk,format=raw,if=none,id=local{number}")
            options.append(f"-device nvme,drive=local{number},serial={number}")
        with theirs:
            self._process = subprocess.Popen(
                ["qemu-system-x86_64", *shlex.split(" ".join(options))],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._monitor.sendall(b'{"execute": "qmp_capabilities"}')

    def _wait(self):
        with self._process:
            while data := self._process.stdout.read1():
                self._add_to_console(data)
        events = b""
        with self._monitor, suppress(OSError):
            while data := self._monitor.recv(65536):
                events += data
        ip("link", "delete", self._tap)
        return b'"guest-reset"' in events

    def _press_power_button(self):
        def press(monitor):
            # Again and again, since nothing listens to the button early in a boot.
            with suppress(OSError):
                while True:
                    monitor.sendall(b'{"execute": "system_powerdown"}')
                    time.sleep(5)

        threading.Thread(target=press, args=(self._monitor,), daemon=True).start()

    def _kill(self):
        self._process.kill()

    def _enter(self, command):
        options = [f"-o{option}" for option in (*_SSH_OPTIONS, f"ControlPath=/run/ssh-{self._tap}")]
        key = self.directory / "key"
        return ["ssh", "-Fnone", "-i", key, *options, f"root@{self.address}", shlex.join(command)]
