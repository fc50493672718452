"""The service, `ssh`, `console` and reboots, as an admin meets them."""

import time

import pytest

from tests.harness.site import one_queue
from tests.machines.harness.image import USER

NEVER_IDLE = 3600
# As a user has it, and unlike the bed's own ssh config, which checks no host key.
CHECK_KEYS = ("-F", "/dev/null", "-o", "StrictHostKeyChecking=accept-new", "-o", "BatchMode=yes")


def start(bed, **resource):
    config = one_queue(bed.source("aws"), max_nodes=1, **resource)
    config["queues"]["q"]["idle_time"] = NEVER_IDLE
    return bed.start(config, settings={"RebootProgram": "/usr/sbin/reboot"})


def power_up(bed):
    bed.wait_for_node("q-r-1", "POWERED_DOWN", without=["DOWN"])
    bed.scontrol("update", "NodeName=q-r-1", "State=POWER_UP")
    bed.wait_for_node("q-r-1", "IDLE", without=["POWERED_DOWN", "POWERING_UP", "NOT_RESPONDING"])
    return bed.machine_of("q-r-1"), bed.host_of("q-r-1")


@pytest.fixture(scope="module")
def shared(new_bed):
    with new_bed() as bed:
        yield start(bed)


def test_status_is_healthy_as_soon_as_the_service_has_started(shared):
    shared.controller.run("systemctl disable --now slurm-burst-sync; rm /var/lib/slurm-burst/status.json")
    done = shared.controller.run("systemctl enable --now slurm-burst-sync; slurm-burst status")
    assert done.stdout.startswith("bed: healthy\nDaemon: active")


def test_the_journal_has_each_lines_level(shared):
    def journal(priority):
        return shared.controller.journal("--unit=slurm-burst-sync", "--output=cat", f"--priority={priority}")

    shared.ec2.denied = {"list"}
    shared.controller.run("systemctl restart slurm-burst-sync")
    shared.wait_until(lambda: "\naws us-east-1: cannot list instances" in "\n" + journal("err"))
    shared.ec2.denied = set()
    shared.wait_until(lambda: "\naws us-east-1: recovered" in journal("info"))
    assert "recovered" not in journal("warning")


def test_ssh_and_console_follow_a_node_from_one_instance_to_the_next(shared):
    def ssh(*command):
        program = "/opt/slurm-burst/bin/slurm-burst"
        return shared.login.run(program, "ssh", "q-r-1", "--", *CHECK_KEYS, *command, user=USER).stdout

    # The login host gets the program, without the clouds' large SDKs, and no config.
    shared.controller.run("tar -C /opt -c --exclude={google,botocore} slurm-burst | ssh login tar -C /opt -x")
    first, host = power_up(shared)
    assert ssh("hostname") == "q-r-1\n"
    host.run(r"echo -e '\e[31mthe disk is on fire\e[0m' >/dev/console")
    shared.wait_until(lambda: "the disk is on fire" in first.console)
    live = shared.burst("console", "q-r-1")
    assert "live console" in live.stderr and "the disk is on fire" in live.stdout
    assert "\x1b" not in live.stdout

    first.impaired = True
    shared.wait_for_zero()
    second, _ = power_up(shared)
    shared.scontrol("update", "NodeName=q-r-1", f"NodeAddr={second.ipv6}")
    assert second.ipv6 in ssh("printenv", "SSH_CONNECTION")
    for machine in (first, second):
        shared.login.run("ssh-keygen", "-F", machine.id, user=USER)
    saved = shared.burst("console", first.id)
    assert "saved console" in saved.stderr and "the disk is on fire" in saved.stdout


@pytest.mark.long
def test_the_service_starts_and_says_why_when_slurmctld_is_down(bed):
    start(bed).controller.run("systemctl stop slurmctld slurm-burst-sync")
    began = time.monotonic()
    bed.controller.run("systemctl start slurm-burst-sync")
    assert time.monotonic() - began < 30
    assert (bed.status()["daemon"]["running"], list(bed.status()["problems"])) == (True, ["Slurm"])

    # The daemon says why it cannot start before it has set up its log.
    bed.controller.run("systemctl stop slurm-burst-sync; rm /var/lib/slurm-burst/*.yaml")
    bed.controller.run("echo 'no_such: key' >>/etc/slurm/slurm-burst.yaml")
    bed.controller.run("systemctl start --no-block slurm-burst-sync")
    bed.wait_until(lambda: "no_such: unknown key" in bed.controller.journal("--priority=err"))


@pytest.mark.long
def test_a_node_that_takes_over_a_minute_to_reboot_keeps_its_instance(bed):
    machine, host = power_up(start(bed))
    # Slurm's default is 60 s, and it looks for overdue reboots only every 30 s.
    host.run("systemd-run --remain-after-exit -p TimeoutStopSec=200 -p ExecStop='sleep 100' true")
    bed.scontrol("reboot", "q-r-1")
    bed.wait_until(lambda: host.boots == 2, patience=180)
    bed.wait_for_node("q-r-1", "IDLE", without=["REBOOT_ISSUED", "NOT_RESPONDING", "POWERED_DOWN"])
    assert bed.srun("hostname").stdout == "q-r-1\n"
    assert (list(bed.ec2.machines.values()), bed.status()["health"]) == ([machine], "healthy")


@pytest.mark.long
def test_a_node_that_never_returns_from_a_reboot_loses_its_instance(bed):
    if bed.release == "26.05":
        pytest.skip("there a reboot has the partition's ResumeTimeout, which is over 10 minutes")
    machine, host = power_up(start(bed, boot_timeout=60))
    host.run("ln -sf /usr/lib/systemd/system/rescue.target /etc/systemd/system/default.target")
    bed.scontrol("reboot", "q-r-1")
    bed.wait_for_zero(patience=180)
    assert "reboot timed out" in bed.burst("why", "q-r-1").stdout
    assert "saved console" in bed.burst("console", machine.id).stderr
