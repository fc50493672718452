"""Capacity that exists only for a reserved time."""

import time

from tests.e2e.steps import queues, resource

# EC2 starts to take a block's instances back this long before it ends.
NOTICE = 1800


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
