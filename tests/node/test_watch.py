"""Spot notices and abandoned instances, on real Slurm."""

import pytest

from tests.node.cluster import Cluster

NOTICE = "slurm-burst: spot notice"


def submit(cluster, tmp_path, *options):
    """On its first run it waits, and exits 0 on SIGTERM as a job that saves a checkpoint would."""
    script = f"""
        trap 'touch {tmp_path}/signalled; exit 0' TERM
        echo $SLURMD_NODENAME >>{tmp_path}/ran
        [ "$SLURM_RESTART_COUNT" ] || {{ sleep 600 & wait; }}
    """
    return cluster.submit(script, *options)


def runs(tmp_path):
    return (tmp_path / "ran").read_text().split() if (tmp_path / "ran").exists() else []


def partition_of(cluster, *guests):
    cluster.run("scontrol", "create", f"PartitionName={guests[0].id}", f"Nodes={guests[0].name}")
    names = ",".join(guest.name for guest in guests)
    return guests[0].id, lambda: cluster.run(
        "scontrol", "update", f"PartitionName={guests[0].id}", f"Nodes={names}"
    )


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_spot_notice_requeues_an_exclusive_job_before_the_sites_hook(cluster, new_node, tmp_path, cloud):
    hook = f"squeue -h -w $SLURM_BURST_NODE >{tmp_path}/left; touch {tmp_path}/hooked"
    guest, spare = new_node(cloud, spot_script=hook), new_node("local")
    partition, add_spare = partition_of(cluster, guest, spare)
    job = submit(cluster, tmp_path, "--exclusive", "-p", partition)
    after = cluster.submit(f"echo after >>{tmp_path}/ran", f"--dependency=afterok:{job}", "-w", spare.name)
    guest.until(lambda: runs(tmp_path))
    add_spare()
    if cloud == "gcp":
        cluster.update(guest.name, "State=DRAIN", "Reason=recycled | slurm-burst: recycled [recycled]")
    guest.spot_notice = True
    guest.until(lambda: cluster.job(after) == "COMPLETED" and (tmp_path / "hooked").exists())
    assert runs(tmp_path) == [guest.name, spare.name, "after"]
    assert (tmp_path / "signalled").exists()
    assert (tmp_path / "left").read_text() == ""
    assert cluster.node(guest.name, "Reason") == NOTICE


def test_an_admins_reason_other_tasks_and_no_requeue_jobs_are_kept(cluster, new_node, tmp_path):
    other, guest = new_node("local"), new_node("gcp", spot_script=f"touch {tmp_path}/hooked")
    partition, add_guest = partition_of(cluster, other, guest)
    kept = submit(cluster, tmp_path, "--no-requeue", "-w", guest.name)
    # The last task keeps the array's own id.
    array = submit(cluster, tmp_path, "--array=1-3", "-p", partition)
    guest.until(lambda: len(runs(tmp_path)) == 3)
    add_guest()
    guest.until(lambda: len(runs(tmp_path)) == 4)
    cluster.update(guest.name, "State=DRAIN", "Reason=bad DIMM | ticket 7")
    guest.spot_notice = True
    guest.until((tmp_path / "hooked").exists)
    states = [cluster.job(id) for id in (kept, f"{array}_1", f"{array}_2", f"{array}_3")]
    assert states == ["RUNNING", "RUNNING", "RUNNING", "PENDING"]
    assert cluster.node(guest.name, "Reason") == "bad DIMM | ticket 7"
    cluster.run("scancel", kept, array)


def test_a_shutdown_that_comes_with_the_notice_still_requeues(cluster, new_node, tmp_path):
    guest = new_node("gcp", shutdown_script=f"touch {tmp_path}/shut")
    job = submit(cluster, tmp_path, "-w", guest.name)
    guest.until(lambda: runs(tmp_path))
    guest.spot_notice = True
    guest.stop()
    assert cluster.job(job) == "PENDING"
    assert (tmp_path / "shut").exists()


def test_jobs_that_cannot_be_requeued_are_warned_and_run_on(cluster, new_node, tmp_path):
    guest = new_node("gcp")
    script = f"trap 'echo warned >>{tmp_path}/ran' URG; echo up >>{tmp_path}/ran; sleep 600 & wait; wait"
    cluster.submit(script, "--no-requeue", "-w", guest.name)
    guest.run("sh", "-c", 'srun -w "$0" sh -c "$1" &', guest.name, script)
    guest.until(lambda: len(runs(tmp_path)) == 2)
    guest.spot_notice = True
    guest.until(lambda: runs(tmp_path) == ["up", "up", "warned", "warned"])
    assert cluster.run("squeue", "-hw", guest.name, "-o%T").stdout.split() == ["RUNNING"] * 2
    cluster.run("scancel", "-w", guest.name)


def test_a_notice_for_a_replaced_instance_spares_the_nodes_jobs(cluster, new_node, tmp_path):
    guest = new_node("gcp", spot_script=f"touch {tmp_path}/hooked")
    job = submit(cluster, tmp_path, "-w", guest.name)
    guest.until(lambda: runs(tmp_path) and guest.has_registered())
    cluster.bind(guest.name, "i-another")
    guest.spot_notice = True
    guest.until((tmp_path / "hooked").exists)
    assert (cluster.job(job), cluster.node(guest.name, "Reason")) == ("RUNNING", "none")
    cluster.run("scancel", job)


@pytest.mark.parametrize(("system", "state"), [("stopping", "PENDING"), ("running", "RUNNING")])
def test_a_shutdown_without_notice_requeues_and_a_restart_does_not(
    cluster, new_node, tmp_path, system, state
):
    guest = new_node("aws")
    job = submit(cluster, tmp_path, "-w", guest.name)
    guest.until(lambda: runs(tmp_path))
    guest.add_systemd()
    (guest.root / "system").write_text(system)
    guest.stop()
    assert cluster.job(job) == state
    assert (cluster.node(guest.name, "Reason") == "slurm-burst: shutdown") == (system == "stopping")
    cluster.run("scancel", job)


def test_a_notice_waits_out_slurms_kill_of_a_booting_node_before_it_lifts_a_hold(cluster, new_node, tmp_path):
    guest = new_node("gcp", hurried=12, spot_script=f"touch {tmp_path}/hooked")
    job = submit(cluster, tmp_path, "-N2", "-w", f"{guest.name},{cluster.booting_node()}")
    guest.until(lambda: cluster.job(job) == "CONFIGURING")
    guest.spot_notice = True
    guest.until((tmp_path / "hooked").exists)
    steps = [f"scontrol requeue Incomplete {job}", "sleep 12", f"scontrol update JobId={job} StartTime=now"]
    assert [call for call in guest.calls() if call in steps] == steps
    cluster.run("scancel", job)


def test_a_hold_stays_while_another_node_of_the_job_is_down_and_may_still_run_it(cluster, new_node, tmp_path):
    guest, peer = new_node("gcp", spot_script=f"touch {tmp_path}/hooked"), new_node("local")
    script = f"echo >>{tmp_path}/ran ran; srun sh -c 'trap : TERM; touch {tmp_path}/$SLURMD_NODENAME; "
    script += f"until [ -e {tmp_path}/saved-$SLURMD_NODENAME ]; do sleep .2; done'"
    job = cluster.submit(script, "-N2", "-w", f"{guest.name},{peer.name}")
    guest.until(lambda: (tmp_path / guest.name).exists() and (tmp_path / peer.name).exists())
    guest.spot_notice = True
    guest.until(lambda: cluster.job(job) == "COMPLETING")
    cluster.update(peer.name, "State=DOWN", "Reason=slurm-burst: its instance is ending")
    (tmp_path / f"saved-{guest.name}").touch()
    guest.until((tmp_path / "hooked").exists)
    assert cluster.job(job) == "PENDING"
    assert not guest.calls("scontrol update JobId")
    cluster.run("scancel", job)


def test_an_instance_that_is_shut_down_before_it_registers_leaves_its_node_alone(cluster, new_guest):
    guest, name = new_guest("aws", cluster), cluster.booting_node()
    guest.shim("slurmd", "exec sleep 600")
    cluster.bind(name, guest.id)
    guest.boot().until(lambda: guest.calls("ss"))
    guest.add_systemd()
    (guest.root / "system").write_text("stopping")
    guest.stop()
    assert cluster.node(name, "Reason") == "none"


def test_a_shutdown_ends_a_job_that_cannot_be_requeued_as_a_node_failure(cluster, new_node, tmp_path):
    guest = new_node("aws")
    job = submit(cluster, tmp_path, "--no-requeue", "-w", guest.name)
    guest.until(lambda: runs(tmp_path))
    guest.add_systemd()
    (guest.root / "system").write_text("stopping")
    guest.stop()
    guest.until(lambda: cluster.job(job) == "NODE_FAIL")
    assert cluster.node(guest.name, "Reason") == "slurm-burst: shutdown"


def test_an_instance_that_never_gets_a_name_ends_itself(cluster, new_guest):
    guest = new_guest("aws", cluster).boot(abandoned_after=1)
    guest.until(lambda: guest.calls("poweroff"))
    assert not guest.calls("slurmd")


def test_an_idle_instance_stays_while_named_and_ends_once_replaced(cluster, new_node):
    guest = new_node(abandoned_after=1)
    guest.until(lambda: len(guest.calls("sinfo")) >= 5)
    assert not guest.calls("poweroff")
    cluster.bind(guest.name, "i-another")
    guest.until(lambda: guest.calls("poweroff"))


def test_without_a_controller_an_idle_instance_ends_and_a_busy_one_does_not(new_node, tmp_path):
    with Cluster(MessageTimeout=2) as slurm:
        slurm.start()
        slurm.update("c[1-2]", "State=POWER_UP")
        busy, idle = new_node(slurm=slurm, abandoned_after=1), new_node(slurm=slurm, abandoned_after=3)
        submit(slurm, tmp_path, "-w", busy.name)
        busy.until(lambda: runs(tmp_path) and busy.has_registered() and idle.has_registered())
        slurm.stop_controller()
        asked = busy.calls(("scontrol", "sinfo", "strigger"))
        idle.until(lambda: idle.calls("poweroff"))
        assert not busy.calls("poweroff")
        assert busy.calls(("scontrol", "sinfo", "strigger")) == asked
        assert not (tmp_path / "signalled").exists()
