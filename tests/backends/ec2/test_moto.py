"""The backend against plain moto, which someone else wrote from the same API."""

import logging
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer

from slurm_burst.backends.ec2.settings import Ec2Source
from slurm_burst.backends.interface import LaunchRequest, Use
from slurm_burst.backends.registry import open_backend, open_setup
from slurm_burst.backends.types import OwnerTags, Status


@pytest.mark.long
def test_a_template_is_made_and_its_instances_live_and_end(request):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    client = boto3.client("ec2", region_name="us-east-1", endpoint_url=url)
    subnet = client.describe_subnets()["Subnets"][1]
    image = client.describe_images(Filters=[{"Name": "architecture", "Values": ["x86_64"]}])["Images"][0]

    for capacity in ("on-demand", "spot"):
        source = Ec2Source(
            cloud="aws",
            region="us-east-1",
            endpoint_url=url,
            capacity=capacity,
            instance_types=["c5.large"],
            subnets=[subnet["SubnetId"]],
            template={"image": image["ImageId"]},
        )
        source.bind("cpu", "c2", 1)
        owner_tags = OwnerTags(f"moto-{capacity}", "0123456789ab")
        setup, backend = (
            open_setup(source.location, owner_tags.cluster),
            open_backend(source.location, owner_tags),
        )
        for script in ("#!/bin/sh\n", "#!/bin/sh\ntrue\n"):
            use = Use(source, 2, False, script)
            setup.put_template(wanted := setup.wanted_template(use))
        assert setup.templates() == [wanted]
        assert setup.check([use]) == [[]]
        assert [(shape.cpus, shape.memory_mib) for shape in backend.shapes(source)] == [(2, 4096)]

        token = str(uuid.uuid4())
        launched = backend.launch(
            LaunchRequest(token, source, tuple(backend.offerings(source)), 2, True)
        ).instances
        listed = backend.list_instances().instances
        assert {(i.id, i.zone, i.capacity) for i in listed} == {
            (i.id, subnet["AvailabilityZone"], capacity) for i in launched
        }
        assert [(i.status, i.owner, i.token) for i in listed] == [
            (Status.RUNNING, owner_tags.owner, token)
        ] * 2
        [reservation] = client.describe_instances(InstanceIds=[listed[0].id])["Reservations"]
        assert listed[0].addresses["private"] == reservation["Instances"][0]["PrivateIpAddress"]
        assert {instance.zone for instance in launched} == {subnet["AvailabilityZone"]}
        assert backend.health(listed) == {}
        assert backend.console(listed[0])
        assert backend.terminate(launched) == {}
        assert [instance.status for instance in backend.describe_instances(launched)] == [Status.GONE] * 2
        setup.delete_template(wanted.name)
        assert setup.templates() == []
