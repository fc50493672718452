"""From user data to a registered slurmd, on real Slurm."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_burst.demo.private_slurm import slurm_version

READ_ALL = "scontrol -a show nodes"
BLOCK_SIGNALS = (
    "import os, signal, sys; signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals());"
    "os.execvp('bash', ['bash', sys.argv[1]])"
)


@pytest.mark.parametrize("cloud", ["aws", "gcp", "local"])
def test_a_bound_instance_joins_with_one_read_and_runs_a_job(cluster, new_node, cloud):
    guest = new_node(cloud)
    assert cluster.run("srun", "-w", guest.name, "printenv", "SLURMD_NODENAME").stdout == f"{guest.name}\n"
    assert guest.calls(READ_ALL) == [READ_ALL]
    assert guest.calls("hostname") == ([] if cloud == "local" else [f"hostname {guest.name}"])
    assert "FAILED" not in guest.read("dev/console")


def test_it_waits_for_its_name_and_free_text_names_nobody(cluster, new_guest):
    guest = new_guest("aws", cluster)
    decoy, ended, name = (cluster.booting_node() for _ in range(3))
    text = f"was NodeHostName={guest.id} InstanceId={guest.id} InstanceType=small"
    lines = f"{text}\n   NodeAddr=x NodeHostName={guest.id} \nNodeName=x"
    cluster.bind(decoy, f"{guest.id}0")
    cluster.update(decoy, "State=DRAIN", f"Reason={lines}", f"Comment={lines}", f"Extra={text}")
    cluster.bind(ended, guest.id)
    cluster.update(ended, "State=POWER_DOWN_FORCE", "Reason=over")
    guest.until(lambda: "powering_down" in cluster.node(ended, "StateComplete"))
    guest.boot(hostname="cloud").until(lambda: len(guest.calls(READ_ALL)) >= 2)
    assert not guest.calls("slurmd")
    cluster.bind(name, guest.id)
    guest.until(lambda: cluster.is_up(name))
    assert guest.slurmd_starts() == [f"slurmd -D -N {name} -b"]
    assert not guest.calls("hostname")


@pytest.mark.skipif(slurm_version() < (23, 11), reason="InstanceId dates from 23.11")
def test_instance_id_alone_names_it(cluster, new_guest):
    guest, name = new_guest("aws", cluster), cluster.booting_node()
    cluster.update(name, "NodeAddr=127.0.0.1", f"InstanceId={guest.id}", "Comment=any text")
    guest.boot().until(lambda: cluster.is_up(name))
    assert guest.slurmd_starts() == [f"slurmd -D -N {name} -b"]


@pytest.mark.skipif(slurm_version() < (23, 11), reason="InstanceId dates from 23.11")
@pytest.mark.parametrize(("cloud", "type"), [("aws", "c5.large"), ("gcp", "n2-standard-2")])
def test_the_registration_keeps_the_instances_id_and_type(cluster, new_guest, cloud, type):
    guest, name = new_guest(cloud, cluster), cluster.booting_node()
    cluster.bind(name, guest.id)
    cluster.update(name, f"InstanceType={type}")
    guest.boot().until(lambda: cluster.is_up(name))
    shown = cluster.run("scontrol", "show", "node", name).stdout
    assert f"InstanceId={guest.id} InstanceType={type}\n" in shown


def test_pauses_grow_to_a_cap_and_differ_between_instances(new_guest):
    pauses = []
    for guest in new_guest(), new_guest():
        (guest.root / "nodes").write_text("")
        guest.shim("sleep")
        guest.boot().until(lambda: len(guest.calls("sleep")) >= 16)  # noqa: B023
        guest.cut_power()
        pauses.append([float(call.split()[1]) for call in guest.calls("sleep")[:16]])
    for series in pauses:
        assert series[0] < 0.5
        assert all(15 <= pause <= 45 for pause in series[-3:])
    assert pauses[0] != pauses[1]


def test_slurmd_gets_its_own_session_and_clean_signals(new_guest):
    guest = new_guest().boot(launcher=(sys.executable, "-c", BLOCK_SIGNALS))
    guest.until(lambda: guest.calls("slurmd") and guest.pid("slurmd"))
    status = Path(f"/proc/{guest.pid('slurmd')}/status")
    guest.until(lambda: "Name:\tsleep" in status.read_text())
    fields = dict(re.findall(r"(\w+):\t(.*)", status.read_text()))
    standard = 2**31 - 1
    assert int(fields["SigBlk"], 16) & standard == int(fields["SigIgn"], 16) & standard == 0
    assert fields["NSsid"] == fields["NSpid"]


def test_under_systemd_it_replaces_the_images_slurmd_and_returns_after_a_reboot(cluster, new_guest):
    guest, name = new_guest("aws", cluster), cluster.booting_node()
    guest.add_systemd()
    cluster.bind(name, guest.id)
    guest.boot().until(lambda: guest.read("var/lib/slurm-burst-node/registered"))
    calls = [call.partition(" --instance-id")[0] for call in guest.calls()]
    assert "systemctl enable slurm-burst-node" in calls
    assert calls.index("systemctl disable --now slurmd") < calls.index(f"slurmd -D -N {name} -b")

    guest.cut_power()
    guest.run("systemctl", "start", "slurm-burst-node")
    guest.until(lambda: len(guest.calls("slurmd")) == 2)
    assert guest.slurmd_starts()[1] == f"slurmd -D -N {name} -b"
    assert guest.calls(READ_ALL) == [READ_ALL]
    assert len(guest.calls("hostname ")) == 2


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(new_guest):
    guest = new_guest()
    guest.add_systemd()
    verified = subprocess.run(
        ["systemd-analyze", "verify", guest.boot().unit], capture_output=True, text=True
    )
    assert verified.returncode == 0
    assert "slurm-burst-node" not in verified.stderr


def test_after_a_reboot_it_leaves_a_node_that_has_another_instance(cluster, new_node):
    guest = new_node()
    guest.until(lambda: guest.read("var/lib/slurm-burst-node/registered"))
    guest.cut_power()
    cluster.bind(guest.name, "i-another")
    guest.boot().until(lambda: len(guest.calls(READ_ALL)) >= 3)
    assert len(guest.calls("slurmd")) == 1


def test_running_it_again_or_restarting_it_spares_a_running_job(cluster, new_node, tmp_path):
    guest = new_node(start_scripts=f"echo >>{tmp_path}/set-up")
    job = cluster.submit(
        f"touch {tmp_path}/on; until [ -e {tmp_path}/off ]; do sleep .2; done", "-w", guest.name
    )
    guest.until((tmp_path / "on").exists)
    agent = guest.pid("agent")
    guest.run("sh", str(guest.root / "var/lib/slurm-burst-node/agent"))
    assert guest.pid("agent") == agent
    guest.until(lambda: guest.read("var/lib/slurm-burst-node/registered"))
    guest.stop()
    guest.boot().until(lambda: "slurmd started" in guest.read("var/lib/slurm-burst-node/slurmd.log"))
    guest.until(lambda: len(guest.calls("slurmd")) == 2)
    (tmp_path / "off").touch()
    guest.until(lambda: cluster.job(job) == "COMPLETED")
    assert guest.slurmd_starts()[1] == f"slurmd -D -N {guest.name}"
    assert (tmp_path / "set-up").read_text() == "\n"
    assert "FAILED" not in guest.read("dev/console")


def test_a_slurmd_that_exits_is_reported_in_its_own_words(cluster, new_guest):
    guest = new_guest("aws", cluster)
    cluster.bind(cluster.booting_node(), guest.id)
    (guest.root / "broken.conf").write_text("NoSuchKey=1\n")
    guest.boot(slurmd_options=["-f", str(guest.root / "broken.conf")])
    assert re.match(r"slurmd exited with 1: .*fatal: Unable to process configuration file", guest.failure())
    assert guest.pid("agent")
    assert not guest.calls("poweroff")


def test_a_wrong_munge_key_is_reported(cluster, new_guest):
    guest = new_guest("aws", cluster)
    run = cluster.make_directory("other-munge")
    (run / "key").touch(0o600)
    (run / "key").write_bytes(b"another key" * 8)
    files = [f"--{kind}-file={run}/{kind}" for kind in ("key", "pid", "seed")]
    munged = cluster.spawn("other-munged", ["munged", "-F", "-f", f"--socket={run}/socket", *files])
    guest.until((run / "socket").exists)
    conf = guest.root / "slurm.conf"
    conf.write_text(re.sub("AuthInfo=.*", f"AuthInfo=socket={run}/socket", cluster.conf.read_text()))
    guest.environment["SLURM_BURST_PATIENCE"] = "0"
    guest.boot(slurm_conf=str(conf))
    assert re.match(r"(?i)ask Slurm: .*(munge|authenticat)", guest.failure())
    munged.kill()


def test_a_slurmd_that_cannot_register_is_reported_with_its_telling_line(new_guest):
    guest = new_guest()
    guest.environment["SLURM_BURST_PATIENCE"] = "1"
    guest.shim("sinfo", "echo 'allocated+cloud+not_responding+powering_up|a b|none'")
    guest.shim(
        "slurmd", "echo 'error: Munge decode failed: Expired credential'; echo retrying; exec sleep 600"
    )
    assert guest.boot().failure() == "register: error: Munge decode failed: Expired credential"
