"""What needs a kernel of the instance's own: NFS, local disks and the serial port."""

import pytest

from tests.harness.site import one_queue

pytestmark = pytest.mark.qemu

# Deep Learning AMIs have a service that does this at boot, with these names.
LVM_IMAGE = {
    "/usr/local/sbin/mount-local-disks": """\
#!/bin/sh -e
udevadm settle
vgcreate vg.01 /dev/nvme?n1
lvcreate --yes --stripes 2 --extents 100%FREE --name lv_ephemeral vg.01
mkfs.ext4 -q /dev/vg.01/lv_ephemeral
mount --mkdir /dev/vg.01/lv_ephemeral /opt/dlami/nvme
""",
    "/etc/systemd/system/dlami-nvme.service": """\
[Service]
Type=oneshot
ExecStart=/usr/local/sbin/mount-local-disks
[Install]
WantedBy=multi-user.target
""",
}


def start(bed, cloud, settings=None, **node):
    config = one_queue(bed.source(cloud), max_nodes=1) | {"node": node}
    config["queues"]["q"]["idle_time"] = 3600
    bed.start(config, settings=settings)


def words_from(bed, script):
    job = bed.sbatch(f"set -e\n{script}")
    bed.wait_for_job(job)
    return bed.output(job).split()


def test_a_job_has_nfs_and_striped_scratch_that_outlives_a_reboot(bed, cloud):
    bed.use_qemu(local_disks=2)
    start(bed, cloud, {"RebootProgram": "/usr/sbin/reboot"}, scratch="/scratch")
    assert words_from(bed, "findmnt -no FSTYPE /home") == ["nfs4"]
    below = "lsblk --inverse -lno TYPE $(findmnt -no SOURCE /scratch)"
    assert words_from(bed, below) == ["raid0", "disk", "disk"]
    assert words_from(bed, "echo kept | tee /scratch/file") == ["kept"]

    host = bed.host_of("q-r-1")
    bed.scontrol("reboot", "q-r-1")
    bed.wait_until(lambda: host.boots == 2)
    assert words_from(bed, "cat /scratch/file") == ["kept"]
    assert bed.host_of("q-r-1") is host


def test_scratch_uses_disks_that_the_image_has_mounted(bed):
    bed.use_qemu(local_disks=2)
    bed.image = bed.image.changed(LVM_IMAGE, "systemctl enable dlami-nvme")
    start(bed, "aws", scratch="/scratch")
    device, *_ = words_from(bed, "touch /scratch/file; df --output=source /scratch | tail -n 1")
    assert device == "/dev/mapper/vg.01-lv_ephemeral"


def test_a_failure_reaches_the_serial_port_when_the_console_is_the_screen(bed, cloud):
    bed.use_qemu(consoles=("ttyS0", "tty0"))
    start(bed, cloud, boot_scripts=["echo no licence; exit 1"])
    bed.sbatch("true")
    machine = bed.machine_of("q-r-1")
    bed.wait_until(lambda: "no licence" in bed.daemon_log())
    (line,) = [line for line in machine.console.splitlines() if line.startswith("slurm-burst: FAILED: ")]
    assert line.endswith(": no licence")
