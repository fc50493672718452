"""Static nodes, and what belongs to the admin or to the site."""

import re
import time

import pytest

from tests.e2e.steps import (
    CLOUDS,
    NEVER_IDLE,
    boot_nothing,
    bound_to,
    finish,
    finish_undisturbed,
    outlast_grace,
    power_down,
    queues,
    resource,
    status,
    submit_long_job,
    wait_for_run,
    wait_until_free,
    wait_until_up,
)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_static_node_comes_up_stays_up_and_is_replaced(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(q=resource(standin.source(), static_nodes=1)))
    wait_until_up(site, "q-r-1")
    site.srun("--nodes=2", "true")
    wait_until_free(site, "q-r-2")
    (static,) = site.live()
    assert static is site.machine_of("q-r-1") is next(iter(standin.machines.values()))
    standin.end(static.id)
    site.wait_until(site.live)
    wait_until_up(site, "q-r-1")
    assert site.srun("printenv", "SLURMD_NODENAME").stdout == "q-r-1\n"
    assert len(standin.machines) == 3


@pytest.mark.long
def test_a_static_node_in_a_maintenance_reservation_is_left_alone(site):
    site.start(queues(q=resource(site.ec2.source(), static_nodes=2)))
    for node in ("q-r-1", "q-r-2"):
        wait_until_up(site, node)
    worked_on, terminated = (site.wait_until(lambda n=n: bound_to(site, f"q-r-{n}")) for n in (1, 2))
    reservation = ["ReservationName=work", "StartTime=now", "Duration=60", "Users=root", "Flags=MAINT"]
    site.scontrol("create", "reservation", *reservation, "Nodes=q-r-[1-2]")
    site.wait_for_node("q-r-1", "MAINTENANCE")
    site.scontrol("update", "NodeName=q-r-1", "State=DOWN", "Reason=Not responding")
    site.ec2.end(terminated.id)
    outlast_grace(site)
    assert (site.live(), len(site.ec2.machines)) == ([worked_on], 2)
    assert "Nodes=q-r-[1-2]" in site.scontrol("show", "reservation", "work")

    site.scontrol("delete", "ReservationName=work")
    assert site.srun("--nodelist=q-r-2", "echo", "back").stdout == "back\n"


@pytest.mark.long
def test_a_drained_node_keeps_its_reason_and_its_instance_for_the_stated_time(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(), keep_drained=5, static_nodes=1)))
    jobs = [submit_long_job(site) for _ in range(2)]
    machines = [wait_for_run(site, job) for job in jobs]
    site.scontrol("update", "NodeName=q-r-[1-2]", "State=DRAIN", "Reason=bad DIMM, ticket 7")
    outlast_grace(site)
    idle_from = time.time()
    finish_undisturbed(site, *jobs)
    site.wait_until(lambda: not site.live())
    assert all(machine.ended_at - idle_from >= 5 for machine in machines)
    site.wait_until(lambda: not status(site)["instances"])
    for node in ("q-r-1", "q-r-2"):
        assert "DRAIN" in site.node_state(node)
        assert site.node(node, "Reason") == "bad DIMM, ticket 7"
    assert len(site.ec2.machines) == 2

    site.scontrol("update", "NodeName=q-r-[1-2]", "State=RESUME")
    job = site.sbatch("true", "--nodelist=q-r-[1-2]")
    site.wait_for_job(job)


def test_only_our_own_nodes_change_and_an_admins_marks_outlast_a_shortage_and_a_loss(site):
    site.start(queues(sync={"backoff": 3}, q=resource(site.ec2.source(), max_nodes=5)), on_premises=2)
    job = submit_long_job(site)
    machine = wait_for_run(site, job)
    marks = {"q-r-1": "DRAIN", "q-r-4": "DRAIN", "q-r-5": "DOWN", "local1": "DOWN"}
    for node, state in marks.items():
        site.scontrol("update", f"NodeName={node}", f"State={state}", f"Reason=ticket on {node}")
    # On a node of ours, this reason would be cleared.
    site.scontrol("update", "NodeName=local2", "State=DOWN", "Reason=Not responding")
    site.ec2.set_stock(0)
    site.ec2.end(machine.id)
    site.wait_for_node("q-r-3", "DOWN")
    site.ec2.set_stock(None)
    wait_for_run(site, job, 2)
    finish(site, job)
    for node, state in marks.items():
        assert (state in site.node_state(node), site.node(node, "Reason")) == (True, f"ticket on {node}")
    assert site.node_state("local2") == {"DOWN"}


def test_foreign_nodes_in_a_mixed_hostlist_go_to_the_sites_own_programs(site, tmp_path):
    programs = {kind: tmp_path / kind for kind in ("resume", "suspend")}
    for program in programs.values():
        program.write_text('#!/bin/sh\necho "$@" >>"$0.calls"\n')
        program.chmod(0o755)
    config = queues(q=resource(site.ec2.source()))
    site.start(config | {"site_programs": {kind: str(path) for kind, path in programs.items()}})
    own = "NodeName=rack[1-2] NodeAddr=127.0.0.1,127.0.0.1 State=CLOUD\nPartitionName=own Nodes=rack[1-2]\n"
    site.slurm.include(re.sub(r" Port=\S+", "", site.slurm.include_file.read_text()) + own)
    site.restart_slurmctld()
    boot_nothing(site.ec2)

    def calls(kind):
        path = tmp_path / f"{kind}.calls"
        return path.exists() and path.read_text()

    site.scontrol("update", "NodeName=rack[1-2],q-r-1", "State=POWER_UP")
    site.wait_until(lambda: bound_to(site, "q-r-1"))
    assert site.wait_until(lambda: calls("resume")) == "rack[1-2]\n"
    assert (len(site.ec2.machines), site.node("rack1", "NodeHostName")) == (1, "rack1")
    power_down(site, "rack[1-2]", "q-r-1")
    wait_until_free(site, "q-r-1")
    assert site.wait_until(lambda: calls("suspend")) == "rack[1-2]\n"
    assert "POWERING_DOWN" in site.node_state("rack1")


def test_a_name_that_does_not_parse_or_that_slurm_lacks_stops_no_other_node(site):
    site.start(queues(q=resource(site.ec2.source(), max_nodes=2)))
    site.write_config(queues(q=resource(site.ec2.source(), nodes="unknown,q-r-[1-2]", static_nodes=1)))
    site.reload_daemon()
    site.slurm.run(str(site.directory / "hooks/slurm-burst-suspend"), "q-r-[1-", check=False)
    site.scontrol("update", "NodeName=q-r-1", "Comment=NodeName=q-r-2 State=DOWN [")
    assert site.srun("--nodes=2", "echo", "ran").stdout == "ran\nran\n"
    site.wait_for_zero()
    shown = site.burst("status", check=False).stdout
    assert "Slurm does not show unknown" in shown
    assert "q-r-[1-" in shown
