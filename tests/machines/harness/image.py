"""What hosts boot from: a Debian root under layers of changes."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.harness.users import CHECKOUT
from tests.machines.harness import guide

USER = "alice"
HOME = f"/home/{USER}"
CLONE = "/root/slurm-burst"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

_CLOUD_INIT = """\
# With no other source in the list, cloud-init looks for no metadata server.
datasource_list: [NoCloud]
network: {config: disabled}
ssh_genkeytypes: [ed25519]
growpart: {mode: "off"}
resize_rootfs: false
locale: false
"""
_SSH_CLIENT = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n"
_COMMON_FILES = {
    "/etc/hosts": "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n",
    "/etc/hostname": "localhost\n",
    "/etc/cloud/cloud.cfg.d/90-bed.cfg": _CLOUD_INIT,
    "/etc/ssh/ssh_config.d/bed.conf": _SSH_CLIENT,
    "/etc/pip.conf": "[global]\nno-index = true\nfind-links = /var/cache/wheels\n",
}
# slurmd.service and munge.service stay enabled, as their packages leave them.
_COMMON_SETUP = f"""
useradd --uid 2000 --shell /bin/bash {USER}
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
systemctl enable systemd-networkd
systemctl disable slurmctld nfs-ganesha rpcbind.service rpcbind.socket
[ ! -e /usr/sbin/sackd ] || systemctl disable sackd
# Or every boot would rebuild caches, as after an upgrade.
touch /etc/.updated /var/.updated
rm -f /etc/systemd/system/timers.target.wants/*
"""
# A daemon that a hook starts has no environment.
_SWITCH_OFF_PROBES = """
cd /opt/slurm-burst/lib/python3*/site-packages
echo 'import os; os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="True")' >bed.pth
"""


def write_files(root, files):
    """`files` maps absolute paths to text or bytes. One that starts with `#!` is made executable."""
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)


@dataclass(frozen=True)
class Image:
    """An image never changes. `layers` are overlayfs' lower directories, the topmost first."""

    layers: tuple
    workspace: Path  # for new layers

    def changed(self, files=None, script=""):
        """A new image, which has these files and in which this script has run as root, with no network."""
        directory = Path(tempfile.mkdtemp(prefix="layer-", dir=self.workspace))
        write_files(directory / "changes", files or {})
        (directory / "changes").mkdir(exist_ok=True)
        if script:
            prepare = 'mount -t proc proc root/proc; exec chroot root env -i PATH="$0" HOME=/root "$@"'
            self.run_beside(directory, prepare, PATH, "bash", "-ec", script)
        return self.under(directory / "changes")

    def under(self, layer):
        return Image((layer, *self.layers), self.workspace)

    def mount_options(self, directory):
        """Options for an overlay that keeps its changes in `directory`/changes."""
        for name in ("changes", "work", "root"):
            (directory / name).mkdir(exist_ok=True)
        lower = ":".join(map(str, self.layers))
        # With these features off, the changes can serve as a layer of another image.
        features = "index=off,metacopy=off,redirect_dir=off"
        return f"lowerdir={lower},upperdir={directory}/changes,workdir={directory}/work,{features}"

    def run_beside(self, directory, script, *arguments):
        """Runs a script of this machine in `directory`, where the image is mounted on `root`."""
        mount = f"mount -t overlay -o {self.mount_options(directory)} overlay root"
        command = ["unshare", "--mount", "--net", "--pid", "--fork", "sh", "-ec", f"{mount}; {script}"]
        done = subprocess.run([*command, *arguments], cwd=directory, capture_output=True, text=True)
        assert done.returncode == 0, f"changing an image failed:\n{done.stdout}{done.stderr}"


class Images:
    """The images that all tests of a run share, each made on first use."""

    def __init__(self, workspace):
        self.release = os.environ["BED_RELEASE"]
        self._wheels = Path(os.environ["BED_WHEELS"])
        self._root = Image((Path(os.environ["BED_ROOT"]),), workspace)

    @cached_property
    def debian(self):
        """Debian with Slurm, cloud-init, MPI and the ordinary user."""
        return self._root.changed(_COMMON_FILES, _COMMON_SETUP)

    @cached_property
    def with_clone(self):
        """`debian` with a copy of this checkout, and the wheels that pip needs to install it."""
        image = self.debian.under(self._wheels).changed()
        clone = image.layers[0] / CLONE.lstrip("/")
        shutil.copytree(CHECKOUT / "slurm_burst", clone / "slurm_burst", ignore=lambda *_: ["__pycache__"])
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(CHECKOUT / name, clone)
        clone.parent.chmod(0o700)
        return image

    @cached_property
    def with_package(self):
        """`with_clone` after the guide's first step, which finds the dependencies installed already."""
        script = f"cd {CLONE}\n{guide.script(1, without='_COMPLETE')}"
        return self.with_clone.under(self._dependencies()).changed(script=script + _SWITCH_OFF_PROBES)

    def _dependencies(self):
        """A layer that is kept from run to run, since pip takes long over the clouds' SDKs."""
        layer = Path(f"{self._wheels}-installed")
        with Path(f"{layer}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not layer.exists():
                script = "python3 -m venv /opt/slurm-burst\n"
                script += "/opt/slurm-burst/bin/pip install --no-index /var/cache/wheels/*.whl"
                image = self._root.under(self._wheels).changed(script=script)
                draft = Path(f"{layer}.new")
                shutil.rmtree(draft, ignore_errors=True)
                shutil.copytree(image.layers[0] / "opt", draft / "opt", symlinks=True)
                draft.rename(layer)
        return layer


def switch_off_probes(host):
    """Keeps the SDKs of a new installation from looking for a metadata server."""
    host.run(_SWITCH_OFF_PROBES)
