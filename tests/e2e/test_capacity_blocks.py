"""Capacity that exists only for a reserved time."""

import re
import time

import pytest

from tests.e2e.steps import queues, resource

# EC2 starts to take a block's instances back this long before it ends.
NOTICE = 1800


@pytest.mark.long
def test_nodes_are_available_only_in_the_window_and_no_job_starts_that_would_outlive_it(site):
    ec2, now = site.ec2, int(time.time())
    windows = {
        "soon": (now + 15, now + 3600),
        "later": (now + 86400, now + 172800),
        "over": (now - 3600, now),
    }
    blocks = {}
    for number, (name, (opens_at, closes_at)) in enumerate(windows.items()):
        id = f"cr-0{number}"
        ec2.account.add_reservation(id, ec2.types[0], ec2.zones[0], 2, window=(opens_at, closes_at + NOTICE))
        ec2.account.add_template(
            name,
            InstanceMarketOptions={"MarketType": "capacity-block"},
            CapacityReservationSpecification={"CapacityReservationTarget": {"CapacityReservationId": id}},
        )
        source = ec2.source(launch_template=name, capacity="capacity-block", capacity_reservation=id)
        blocks[name] = resource(source, max_nodes=2)
    site.start(queues(**blocks))
    site.wait_until(lambda: "has not begun" in site.node("later-r-1", "Reason"))
    site.wait_until(lambda: "is over" in site.node("over-r-1", "Reason"))
    site.wait_until(lambda: "soon-r-[1-2]" in site.scontrol("show", "reservations"))
    fits = site.sbatch("true", "--time=10")
    waiting = [site.sbatch("true", "--time=120")]
    waiting += [site.sbatch("true", "--time=10", f"--partition={name}") for name in ("later", "over")]

    site.wait_for_job(fits)
    site.wait_for_zero()
    assert [call.at >= windows["soon"][0] for call in ec2.calls if call.kind == "launch"] == [True]
    assert [(site.job_state(job), site.job(job, "RestartCnt")) for job in waiting] == [("PENDING", "0")] * 3


def test_reservations_follow_a_renamed_resource_and_spare_an_admins(site):
    ec2, now = site.ec2, int(time.time())
    ec2.account.add_reservation("cr-00", ec2.types[0], ec2.zones[0], 2, window=(now, now + 86400))
    ec2.account.add_template(
        "block",
        InstanceMarketOptions={"MarketType": "capacity-block"},
        CapacityReservationSpecification={"CapacityReservationTarget": {"CapacityReservationId": "cr-00"}},
    )
    source = ec2.source(launch_template="block", capacity="capacity-block", capacity_reservation="cr-00")

    def wait_for(*names):
        def shown():
            return re.findall(r"ReservationName=(\S+)", site.scontrol("show", "reservations"))

        site.wait_until(lambda: sorted(shown()) == ["slurm-burst-by-hand", *names], f"{names} are reserved")

    site.start(queues(q=resource(source, nodes="n[1-2]")))
    terms = ("StartTime=now+3600", "Duration=10", "Users=root", "Nodes=n1")
    site.scontrol("create", "reservation", "ReservationName=slurm-burst-by-hand", *terms)
    wait_for("slurm-burst-q-r")
    site.write_config({"queues": {"q": {"resources": {"renamed": resource(source, nodes="n[1-2]")}}}})
    site.reload_daemon()
    wait_for("slurm-burst-q-renamed")
    site.stop_daemon()
    site.write_config(queues(q=resource(ec2.source(), nodes="n[1-2]")))
    site.start_daemon()
    wait_for()
