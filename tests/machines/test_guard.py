"""Jobs cannot reach the metadata server, which leads to the cluster's key. It has an address of the bed."""

from pathlib import Path

import pytest

from tests.harness.site import one_queue
from tests.machines.harness.image import USER
from tests.standins.server import Server

# A container behind a bridge, as Docker makes them.
ADD_CONTAINER = """
ip netns add box
ip link add box0 type veth peer eth0 netns box
ip address add 172.17.0.1/24 dev box0; ip link set box0 up
ip -n box address add 172.17.0.2/24 dev eth0; ip -n box link set eth0 up
ip -n box route add {metadata} via 172.17.0.1
unshare --mount sh -c 'mount -t proc proc /mnt; echo 1 >/mnt/sys/net/ipv4/ip_forward'
iptables -t nat -A POSTROUTING -s 172.17.0.0/24 -j MASQUERADE
"""
READ_BUCKET = {
    "aws": "import boto3\n"
    "print(boto3.client('s3', endpoint_url='{url}').get_object(Bucket='data', Key='in')['Body'].read())",
    "gcp": "import google.auth, google.auth.transport.requests as http\n"
    "credentials, _ = google.auth.default(['https://www.googleapis.com/auth/devstorage.read_only'])\n"
    "print(http.AuthorizedSession(credentials).get('{url}/storage/v1/b/data/o/in?alt=media').content)",
}


def start_node(bed, cloud, **node):
    config = one_queue(bed.source(cloud), max_nodes=1) | {"node": node}
    config["queues"]["q"]["idle_time"] = 600
    bed.start(config)
    bed.wait_for_job(bed.sbatch("true"))
    return bed.host_of("q-r-1")


def reaches(host, address, user=USER, prefix=""):
    return (
        host.run(f"{prefix} curl -gs -m 2 -o /dev/null http://{address}/", user=user, check=False).returncode
        == 0
    )


def test_the_guard_outlasts_a_reload_of_nftables(bed):
    host, metadata = start_node(bed, "gcp"), bed.network.metadata
    # With the agent stopped, nothing could put the rules back.
    host.run("systemctl stop slurm-burst-node; systemctl start nftables; systemctl reload nftables")
    assert not reaches(host, metadata)
    assert reaches(host, metadata, user="root")
    assert host.run("getent hosts login", user=USER).stdout  # the name server has the same address
    rules = host.run("nft list table inet slurm_burst").stdout
    assert "ip daddr 169.254.169.254" in rules
    assert "ip6 daddr fd20:ce::254" in rules


@pytest.mark.long
@pytest.mark.parametrize("firewall", ["nftables", "iptables"])
def test_the_guard_covers_ipv6_and_bridged_containers(bed, firewall):
    metadata6 = f"[{bed.network.metadata6}]"
    bed.image = bed.image.changed(script="rm /usr/sbin/nft" if firewall == "iptables" else "true")
    host = start_node(bed, "aws")
    host.run(ADD_CONTAINER.format(metadata=bed.network.metadata))
    host.run(f"ip -n box route add {bed.network.secrets} via 172.17.0.1")
    assert reaches(host, bed.network.secrets, "root", "ip netns exec box")
    assert not reaches(host, bed.network.metadata, "root", "ip netns exec box")

    # The next instance is told the metadata server's IPv6 address, as an IPv6-only one would be.
    bed.burst("recycle", "--all", "--yes")
    bed.wait_for_zero()
    override = f"[Service]\nEnvironment=AWS_EC2_METADATA_SERVICE_ENDPOINT=http://{metadata6}\n"
    bed.image = bed.image.changed({"/etc/systemd/system/slurm-burst-node.service.d/ipv6.conf": override})
    bed.wait_for_job(bed.sbatch("true"))
    host = bed.host_of("q-r-1")
    assert reaches(host, metadata6, user="root")
    assert not reaches(host, metadata6)
    host.run("ip6tables -F")
    bed.wait_until(lambda: not reaches(host, metadata6), patience=20)


@pytest.mark.long
def test_a_job_reads_a_bucket_with_its_users_own_credentials(bed, cloud):
    def answer(request, body):
        signed = request.headers["Authorization"]
        return (200, {}, b"data") if "Credential=alice/" in signed or "Bearer " in signed else (403, {}, b"")

    bed.image = bed._images.with_package  # for its SDKs
    host = start_node(bed, cloud)
    if cloud == "aws":
        path, text = (
            ".aws/credentials",
            "[default]\naws_access_key_id = alice\naws_secret_access_key = testing\n",
        )
    else:
        path = ".config/gcloud/application_default_credentials.json"
        text = Path(bed.gce.environment()["GOOGLE_APPLICATION_CREDENTIALS"]).read_text()
    bed.login.run(f"mkdir -p $(dirname {path}); cat >{path}", user=USER, input=text)
    bucket = Server(bed.network.api, 9000, answer, bed.instances.errors)
    try:
        program = READ_BUCKET[cloud].format(url=f"http://{bed.network.api}:9000")
        assert bed.srun("/opt/slurm-burst/bin/python", "-c", program).stdout == "b'data'\n"
    finally:
        bucket.stop()
    assert not reaches(host, bed.network.metadata)
