"""A resource's sources are tried in order, and a job's nodes stay together."""

import pytest

from tests.e2e.steps import (
    CLOUDS,
    NEVER_IDLE,
    SHORTAGE,
    boot_nothing,
    bound_to,
    finish,
    finish_undisturbed,
    problems,
    queues,
    resource,
    run_each_kind_of_job,
    runs,
    submit_long_job,
    wait_for_run,
)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_with_spot_dry_jobs_start_on_demand_without_a_requeue(site, cloud):
    standin = site.cloud(cloud)
    standin.set_stock(0, capacity="spot")
    site.start(queues(q=resource(standin.source(capacity="spot"), standin.source(), max_nodes=5)))
    run_each_kind_of_job(site)
    assert SHORTAGE[cloud] in site.daemon_log()
    assert {machine.capacity for machine in standin.machines.values()} == {"on-demand"}
    site.wait_for_zero()


@pytest.mark.parametrize(("first", "second"), [("aws", "gcp"), ("gcp", "aws")])
def test_with_one_cloud_dry_or_unreachable_srun_starts_on_the_other(site, first, second):
    failing, other = site.cloud(first), site.cloud(second)
    both = resource(failing.source(), other.source())
    site.start(queues(dry=both, unreachable=both))
    failing.set_stock(1)
    assert site.srun("--partition=dry", "--nodes=2", "echo", "ran").stdout == "ran\nran\n"
    assert failing.count("launch")
    assert (len(other.machines), failing.live()) == (2, [])

    failing.set_stock(None)
    failing.go_offline()
    assert site.srun("--partition=unreachable", "echo", "ran").stdout == "ran\n"
    assert (len(other.machines), failing.live()) == (3, [])
    site.wait_for_zero()


@pytest.mark.long
def test_a_job_never_straddles_clouds_though_one_of_its_nodes_is_already_up(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(), site.gce.source(), max_nodes=2)))
    site.ec2.set_stock(1)
    site.srun("true")
    (first,) = site.ec2.live()
    job = submit_long_job(site, "--nodes=2")
    wait_for_run(site, job)
    assert {site.machine_of(node).id for node in ("q-r-1", "q-r-2")} == {m.id for m in site.gce.live()}
    assert first.state == "gone"
    finish(site, job)
    assert len(runs(site, job)) == 1


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_multi_node_job_gets_all_its_nodes_in_one_zone_or_keeps_none(site, cloud):
    standin = site.cloud(cloud)
    for zone, count in zip(standin.zones, (1, 3), strict=True):
        standin.set_stock(count, zone=zone)
    site.start(queues(wide=resource(standin.source()), narrow=resource(standin.source())))
    boot_nothing(standin)
    too_wide = site.sbatch("true", "--partition=wide", "--nodes=4")
    site.wait_until(lambda: "no capacity" in site.job(too_wide, "admin_comment"))
    site.wait_until(lambda: not site.live())
    site.wait_for_job(too_wide, "PENDING")

    site.sbatch("true", "--partition=narrow", "--nodes=3")
    for number in (1, 2, 3):
        site.wait_until(lambda number=number: bound_to(site, f"narrow-r-{number}"))
    assert [machine.zone for machine in standin.live()] == [standin.zones[1]] * 3


@pytest.mark.parametrize("cloud", CLOUDS)
def test_each_job_has_a_placement_group_that_is_removed_afterwards(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(q=resource(standin.source(), placement="cluster")))
    jobs = [submit_long_job(site, "--nodes=2") for _ in range(2)]
    for job in jobs:
        wait_for_run(site, job)
    members = sorted(machine.tags["slurm-burst-group"] for machine in standin.live())
    assert members == sorted(2 * list(standin.groups))
    finish_undisturbed(site, *jobs)
    site.wait_for_zero()
    site.wait_until(lambda: not standin.groups)


def test_regions_and_credentials_are_per_source_and_one_outage_stalls_no_other(site):
    ec2, gce = site.ec2, site.gce
    key_file = gce.environment()["GOOGLE_APPLICATION_CREDENTIALS"]
    gce.environment = dict
    gce.unreachable_zones = {"us-west1-a", "us-west1-b", "us-west1-c"}
    ec2.hanging = True
    sources = {
        "silent": ec2.source(),
        "locked": ec2.source(region="us-west-2", profile="missing"),
        "broken": gce.source(region="us-west1", credentials_file=key_file),
        "sound": gce.source(credentials_file=key_file),
    }
    site.start(queues(**{name: resource(source) for name, source in sources.items()}))
    jobs = {name: site.sbatch("true", f"--partition={name}") for name in sources}
    site.wait_for_job(jobs["sound"])
    site.wait_until(lambda: not site.live())
    assert [machine.zone[:-2] for machine in gce.machines.values()] == [gce.region]
    site.wait_until(lambda: "aws us-west-2" in problems(site) and "gcp us-west1" in problems(site))
