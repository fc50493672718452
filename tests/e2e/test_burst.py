"""Jobs burst onto each cloud, run, and leave nothing."""

import base64
import json
import logging
import re
import secrets
import time
from pathlib import Path

import pytest

from tests.e2e.steps import (
    CLOUDS,
    boot_nothing,
    finish,
    power_up,
    queues,
    resource,
    run_each_kind_of_job,
    status,
    submit_long_job,
    wait_for_run,
)
from tests.harness.leftovers import processes_in
from tests.harness.site import one_queue


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_sbatch_srun_and_an_array_run_and_the_fleet_returns_to_zero(site, cloud):
    standin = site.cloud(cloud)
    site.start(one_queue(standin.source(), nodes="Big_[08-11]"))
    job = site.sbatch("srun sh -c 'echo $SLURMD_NODENAME' | sort", "-N2")
    site.wait_for_job(job)
    assert site.output(job) == "Big_08\nBig_09\n"
    assert len({machine.zone for machine in standin.machines.values()}) == 1
    site.wait_for_zero()

    assert site.srun("echo", "interactive").stdout == "interactive\n"
    array = site.sbatch("echo task $SLURM_ARRAY_TASK_ID", "--array=1-4", "--exclusive")
    site.wait_for_job(array)
    assert sorted(site.output(array).splitlines()) == [f"task {n}" for n in range(1, 5)]
    site.wait_for_zero()
    assert site.status()["health"] == "healthy"


@pytest.mark.long
def test_a_job_bursts_onto_plain_moto(site, request):
    """moto boots nothing, so the test starts the slurmd that the node script would."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    # A region that no other test has, since moto keeps its state in this process.
    ec2 = boto3.client("ec2", region_name="us-east-2", endpoint_url=url)
    vpc = ec2.create_vpc(CidrBlock="127.99.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="127.99.0.0/24", AvailabilityZone="us-east-2a")["Subnet"]
    image = ec2.describe_images(Filters=[{"Name": "architecture", "Values": ["x86_64"]}])["Images"][0]
    ec2.create_launch_template(LaunchTemplateName="node", LaunchTemplateData={"ImageId": image["ImageId"]})
    source = {"cloud": "aws", "region": "us-east-2", "endpoint_url": url, "launch_template": "node"}
    source |= {"instance_types": ["c5.large"], "subnets": [subnet["SubnetId"]], "price_per_hour": 0.1}

    def instances():
        return [each for found in ec2.describe_instances()["Reservations"] for each in found["Instances"]]

    site.start(one_queue(source))
    job = site.sbatch("echo hello")
    site.wait_until(lambda: site.node("q-r-1", "NodeHostName").startswith("i-"))
    (instance,) = instances()
    assert site.node("q-r-1", "NodeHostName") == instance["InstanceId"]
    assert site.node("q-r-1", "NodeAddr") == instance["PrivateIpAddress"]
    assert instance["PrivateIpAddress"].startswith("127.99.0.")
    time.sleep(2)  # -b is vague by a second, and Slurm ignores a boot from before it asked
    site.slurm.spawn("slurmd.out", ["slurmd", "-D", "-b", "-N", "q-r-1"])
    site.wait_for_job(job)
    assert site.output(job) == "hello\n"
    site.wait_for_zero()
    assert [each["State"]["Name"] for each in instances()] == ["terminated"]


@pytest.mark.parametrize("cloud", CLOUDS)
def test_with_the_service_stopped_a_hook_starts_a_daemon_that_leaves_when_done(site, cloud):
    site.start(queues(q=resource(site.cloud(cloud).source(), max_nodes=5)), daemon=False)
    run_each_kind_of_job(site)
    assert status(site)["daemon"]["detached"]
    site.wait_for_zero()
    site.wait_until(lambda: not any("slurm_burst.sync" in line for line in processes_in(site.directory)))


@pytest.mark.long
def test_a_detached_daemon_gives_way_to_the_service_in_mid_launch(site):
    site.ec2.launch_latency = 2
    site.start(queues(q=resource(site.ec2.source())), daemon=False)
    job = site.sbatch("true", "--nodes=2")
    site.wait_until(lambda: site.ec2.count("launch"))
    site.start_daemon()
    site.wait_until(lambda: not any("slurm_burst.sync" in line for line in processes_in(site.directory)))
    site.wait_for_job(job)
    site.wait_for_zero()
    assert len(site.ec2.machines) == 2
    assert not status(site)["daemon"]["detached"]


def test_each_node_gets_its_own_address_instance_id_and_type(site):
    site.ec2.set_stock(1, type=site.ec2.types[0])
    site.start(queues(q=resource(site.ec2.source())))
    boot_nothing(site.ec2)
    nodes = ["q-r-1", "q-r-2", "q-r-3"]
    machines = power_up(site, *nodes)
    assert len({machine.id for machine in machines}) == 3
    for node, machine in zip(nodes, machines, strict=True):
        shown = [site.node(node, key) for key in ("NodeAddr", "NodeHostName", "InstanceId", "InstanceType")]
        since_23_11 = [machine.id, machine.type] if site.slurm.version >= (23, 11) else ["", ""]
        assert shown == [machine.address, machine.id, *since_23_11]


def test_padded_names_host_names_and_ipv6_can_be_chosen(site):
    ec2 = site.ec2
    interface = {"DeviceIndex": 0, "SubnetId": ec2.subnets[0], "Ipv6AddressCount": 1}
    ec2.account.add_template("six", NetworkInterfaces=[interface])
    named = resource(ec2.source(), nodes="rack[01-02]n[009-010],spare")
    site.start(queues(named=named, six=resource(ec2.source(launch_template="six", address="ipv6"))))
    job = submit_long_job(site, "--nodelist=rack02n009")
    machine = wait_for_run(site, job)
    assert "hostname rack02n009" in site.machines().guest(machine).calls
    finish(site, job)
    boot_nothing(ec2)
    power_up(site, "six-r-1")
    assert site.node("six-r-1", "NodeAddr") == "::1"


def test_scaling_never_restarts_or_reconfigures_slurmctld(site):
    site.start(queues(q=resource(site.ec2.source(), placement="cluster")))

    def starts():
        shown = site.scontrol("show", "config")
        log = (site.directory / "log/slurmctld.log").read_text()
        stamps = re.findall(r"BOOT_TIME .*", shown)
        return stamps, re.findall("(?i)reconfigur", log), site.slurm.include_file.stat().st_mtime_ns

    before = starts()
    site.srun("--nodes=2", "true")
    site.wait_for_zero()
    assert before[0]
    assert starts() == before


def test_no_secret_reaches_user_data_metadata_tags_logs_or_the_journal(site):
    ec2, gce = site.ec2, site.gce
    munge_key, aws_key = secrets.token_urlsafe(48).encode(), secrets.token_hex(20)
    ec2.secrets["munge"] = gce.secrets["munge"] = munge_key
    credentials = ec2.environment() | {"AWS_SECRET_ACCESS_KEY": aws_key}
    ec2.environment = lambda: credentials
    aws = ec2.source(template={"image": ec2.image, "instance_profile": "nodes"})
    config = queues(aws=resource(aws), gcp=resource(gce.managed_source()))
    config["node"] = {"munge_key": {"aws": "munge", "gcp": f"projects/{gce.project}/secrets/munge"}}
    site.start(config, daemon=False)
    site.burst("templates", "apply")
    site.start_daemon()
    site.wait_for_pass()
    for job in [site.sbatch("true", f"--partition={cloud}") for cloud in ("aws", "gcp")]:
        site.wait_for_job(job)
    site.wait_for_zero()
    assert [path.read_bytes() for path in site.directory.glob("machines/*/**/munge.key")] == [munge_key] * 2

    files = [*site.state_dir.rglob("*"), *site.directory.glob("log/*"), *site.directory.glob("state/**/*")]
    in_clouds = repr([ec2.requests, ec2.machines, ec2.account.templates, gce.machines, gce.resources])
    everything = b"".join(path.read_bytes() for path in files if path.is_file()) + in_clouds.encode()
    gcp_key = json.loads(Path(gce.environment()["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())["private_key"]
    hidden = [munge_key, base64.b64encode(munge_key), aws_key.encode(), gcp_key.splitlines()[2].encode()]
    assert [secret for secret in (*hidden, b"stand-in-token") if secret in everything] == []
