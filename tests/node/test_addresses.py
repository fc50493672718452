"""The daemon's address list, and what instances make of it."""

import re
import subprocess

import pytest

from slurm_burst.backends.local.machine import on_disk
from slurm_burst.daemon.address_list import LABEL
from tests.harness.site import one_queue
from tests.harness.users import CHECKOUT


def update_hosts(root, addresses):
    script = on_disk((CHECKOUT / "slurm_burst/node/sh/addresses.sh").read_text(), root) + "update_hosts"
    subprocess.run(["sh", "-c", script], input=addresses, text=True, check=True)


def listed(site):
    shown = site.slurm.run("strigger", "--get", "--noheader").stdout
    return sorted(entry for line in re.findall(f"{LABEL}(.*)", shown) for entry in line.split())


def test_a_job_finds_its_nodes_in_the_hosts_file_from_its_first_line(site):
    config = one_queue(site.ec2.source(), nodes="q_[1-3]")
    config["queues"]["q"]["idle_time"] = 600
    site.start(config)
    site.wait_for_job(site.sbatch("true", "--nodelist=q_1"))
    warm = site.machine_of("q_1")
    hosts = site.machines().guest(warm).home / "etc/hosts"
    job = site.sbatch(f"cat {hosts}", "--nodelist=q_[1-2]")
    site.wait_for_job(job)
    address = site.node("q_2", "NodeAddr")
    assert f"{address} q_2 q-2 #slurm-burst-peer\n" in site.output(job)
    assert f"q_2,{address},{site.machine_of('q_2').id}" in listed(site)

    # The list outlasts a restart with no daemon to write it again, and follows a power-down.
    before = listed(site)
    site.stop_daemon()
    site.restart_slurmctld()
    assert listed(site) == before
    site.start_daemon()
    site.scontrol("update", "NodeName=q_2", "State=POWER_DOWN")
    site.wait_until(lambda: len(listed(site)) == 1)
    assert "q_2" not in site.srun("--nodelist=q_1", "cat", str(hosts)).stdout


def test_an_instance_that_is_listed_does_not_read_every_node(cluster, new_guest):
    guest, name = new_guest("aws", cluster), cluster.booting_node()
    cluster.bind(name, guest.id)
    with cluster.address_list(f"c24,10.0.0.9,i-other {name},127.0.0.1,{guest.id} own1,10.0.0.1"):
        guest.boot().until(lambda: cluster.is_up(name))
        hosts = cluster.run("srun", "-w", name, "cat", str(guest.root / "etc/hosts")).stdout
    assert not guest.calls("scontrol -a show nodes")
    assert sorted(hosts.splitlines()) == [
        "10.0.0.1 own1 #slurm-burst-peer",
        f"10.0.0.7 {name} #slurm-burst",
        "10.0.0.9 c24 #slurm-burst-peer",
        "127.0.0.1 localhost",
    ]


def test_an_out_of_date_list_does_not_bring_a_powered_down_node_to_life(cluster, new_guest):
    guest, name = new_guest("aws", cluster), cluster.booting_node()
    cluster.update(name, "State=POWER_DOWN_FORCE", "Reason=over")
    guest.until(lambda: "powering_down" in cluster.node(name, "StateComplete"))
    with cluster.address_list(f"{name},127.0.0.1,{guest.id}"):
        guest.boot().until(lambda: len(guest.calls("sinfo")) >= 2)
    assert not guest.calls("slurmd")


@pytest.mark.parametrize(
    "own",
    [
        "",
        "127.0.0.1 localhost",
        "# comment\n\n127.0.0.1\tlocalhost\n10.9.9.9\tlogin  # n1\n",
        "127.0.0.1 localhost\r\n10.9.9.9 login\r\n",
    ],
    ids=["empty", "no final newline", "comments and tabs", "CRLF"],
)
def test_the_sites_own_lines_stay_in_the_hosts_file_however_it_was_saved(tmp_path, own):
    (tmp_path / "etc").mkdir()
    (tmp_path / "target").write_bytes(own.encode())
    (tmp_path / "etc/hosts").symlink_to(tmp_path / "target")

    def update(addresses):
        update_hosts(tmp_path, addresses)
        return sorted(filter(None, (tmp_path / "target").read_text().splitlines()))

    lines = sorted(filter(None, own.splitlines()))
    listed = "n1 10.0.0.1 i-old\nn2 fd00::2 i-2\nn3 n3 n3\nn4 255.255.255.255 n4\nn1 10.0.0.5 i-new\n"
    listed += "login 10.0.0.6 i-3\n" * ("login" in own)
    assert update(listed) == sorted([*lines, "10.0.0.5 n1 #slurm-burst-peer", "fd00::2 n2 #slurm-burst-peer"])
    assert update("") == lines


@pytest.mark.parametrize(("address", "first"), [("fd00::7", "fd00::7"), ("203.0.113.7", "10.0.0.7")])
def test_a_node_knows_itself_by_its_ipv6_address_and_not_by_its_public_one(tmp_path, address, first):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/hosts").write_text("127.0.0.1 localhost\n10.0.0.7 n1 #slurm-burst\n")
    update_hosts(tmp_path, f"n1 {address} i-1\n")
    assert (tmp_path / "etc/hosts").read_text().splitlines()[1].split()[:2] == [first, "n1"]
