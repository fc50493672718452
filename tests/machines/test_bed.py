"""The bed itself behaves as the scenarios take for granted."""

import gzip

from tests.machines.harness.image import USER

COUNT_BOOTS = "echo booted >>/var/lib/boots\n"


def launch(bed, cloud, script):
    """An instance that runs this script at every boot, with no Slurm site around it."""
    bed.image = bed.image.changed(script="systemctl disable slurmd")  # it would hold up the boot for 90 s
    standin = bed.cloud(cloud)
    if cloud == "aws":
        user_data = gzip.compress(f"#cloud-boothook\n#!/bin/sh\n{script}".encode())
        own = {"user_data": user_data, "details": {"template": {}}}
    else:
        own = {"boot_script": f"#!/bin/sh\n{script}", "details": {"name": "one"}}
    machine = standin.create("one", standin.types[0], standin.zones[0], "on-demand", {}, **own)
    host = bed.wait_until(lambda: bed.instances.hosts.get("one"))
    host.wait_for_boot()
    return machine, host


def test_an_instance_runs_its_script_at_every_boot_and_stops_when_it_powers_off(bed, cloud):
    machine, host = launch(bed, cloud, COUNT_BOOTS + "echo 'to the console' >/dev/console")
    assert "to the console" in machine.console
    assert host.run("ip route show default; ip -6 route show default").stdout == ""
    host.run("iptables -A OUTPUT -p udp --dport 9 -j DROP")

    host.run("reboot", check=False)
    bed.wait_until(lambda: host.boots == 2)
    host.wait_for_boot()
    assert host.read("/var/lib/boots") == "booted\n" * 2
    assert "DROP" not in host.run("iptables -S").stdout

    host.run("poweroff", check=False)
    bed.wait_until(lambda: machine.state == "stopped")
    assert machine.ended_by == "guest"


def test_an_instance_is_ending_until_its_host_has_stopped(bed):
    wait = "sh -c 'echo waiting >/dev/console; until [ -e /run/go ]; do sleep 0.1; done'"
    machine, host = launch(bed, "aws", "")
    host.run(f"systemd-run --remain-after-exit --property=ExecStop={wait!r} true")
    for _ in range(2):
        bed.ec2.end(machine.id, by="api")
    bed.wait_until(lambda: "waiting" in machine.console)
    assert machine.state == "ending"
    host.run("touch /run/go", check=False)
    bed.wait_until(lambda: machine.state == "gone")
    assert not host.is_on


def test_the_site_works_before_any_cloud_node(bed):
    bed.start_site(on_premises=1)
    assert bed.login.run("srun", "hostname", user=USER).stdout == "own1\n"
    assert bed.login.run("ssh controller 'echo $XDG_RUNTIME_DIR'", user=USER).stdout == "/run/user/2000\n"
    assert bed.login.run("getent hosts own1", check=False).returncode == 2
