"""Serves the shared home by NFS, from the controller, for hosts that cannot have a bind mount."""

import subprocess

from tests.machines.harness.cluster import CONTROLLER

HOME_MOUNT = {"source": f"{CONTROLLER}:/home", "path": "/home"}
# A server in user space, since a container has no say over the kernel's.
_CONFIG = """\
NFS_CORE_PARAM { Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; allow_set_io_flusher_fail = true; }
NFSV4 { Graceless = true; Only_Numeric_Owners = true; Allow_Numeric_Owners = true; }
EXPORT {
    Export_Id = 1; Path = /home; Pseudo = /home; Access_Type = RW; Squash = No_Root_Squash; SecType = sys;
    # The site's hosts write to the same directory behind the server's back.
    Attr_Expiration_Time = 0;
    FSAL { Name = VFS; }
}
MDCACHE { Dir_Chunk = 0; }
"""


def mount_disk(home):
    """Puts ext4 under the home, since the server cannot export tmpfs. Returns what undoes that."""
    disk = home.with_suffix(".disk")
    subprocess.run(["mkfs.ext4", "-q", disk, "256M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", disk, home], check=True)
    return lambda: subprocess.run(["umount", "--lazy", home], check=True)


def serve(controller):
    controller.write("/etc/ganesha/ganesha.conf", _CONFIG)
    controller.run("systemd-run --unit=nfs ganesha.nfsd -F -L SYSLOG -p /run/ganesha.pid")
