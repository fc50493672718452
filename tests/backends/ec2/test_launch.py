import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slurm_burst.backends.registry import open_backend
from slurm_burst.backends.types import Cause, CloudError, Offering
from tests.standins.ec2_account import ARM_IMAGE
from tests.standins.ec2_wire import Refused

A, B = "us-east-1a", "us-east-1b"


def failure(call, *arguments):
    with pytest.raises(CloudError) as caught:
        call(*arguments)
    return caught.value.refusal


def pools(refusal):
    return {(offering.type, offering.zone) for offering in refusal.offerings}


def test_a_launch_is_one_call_with_the_sources_settings(ec2):
    source = ec2.make_source(
        capacity="spot", max_price=0.05, launch_template_version=1, tags={"team": "<a&b>"}
    )
    request = ec2.request(2, source, together=True)
    ec2.requests.clear()
    ec2.backend.launch(request)
    [(_, fleet)] = ec2.requests
    assert fleet["SpotOptions"] == {
        "AllocationStrategy": "price-capacity-optimized",
        "SingleAvailabilityZone": True,
        "MinTargetCapacity": 2,
    }
    [config] = fleet["LaunchTemplateConfigs"]
    assert config["LaunchTemplateSpecification"] == {"LaunchTemplateName": "prebuilt", "Version": "1"}
    assert [float(override["MaxPrice"]) for override in config["Overrides"]] == [0.05] * 4
    assert {tags["ResourceType"] for tags in fleet["TagSpecifications"]} == {"fleet", "instance", "volume"}
    assert [machine.tags["team"] for machine in ec2.live()] == ["<a&b>"] * 2
    assert len(ec2.backend.list_instances().instances) == 2


def test_type_and_subnet_come_from_the_template_or_the_default_vpc(ec2):
    id = ec2.account.templates["prebuilt"]["id"]
    source = ec2.make_source(instance_types=None, subnets=None, launch_template=id)
    assert [(i.type, i.zone) for i in ec2.launch(1, source).instances] == [("c6i.large", A)]
    ec2.account.add_template("bare", NetworkInterfaces=None)
    source = ec2.make_source(subnets=None, launch_template="bare")
    assert "set `subnets`" in failure(ec2.backend.offerings, source).message
    ec2.account.add_subnet("subnet-0c", "us-east-1c", DefaultForAz=True)
    assert [instance.zone for instance in ec2.launch(1, source).instances] == ["us-east-1c"]


def test_a_zone_that_lacks_a_type_is_no_offering(ec2):
    ec2.account.add_subnet("subnet-0e", "us-east-1e")
    source = ec2.make_source(instance_types="c6i.large", subnets=["subnet-0e", ec2.subnets[1]])
    assert ec2.backend.offerings(source) == [Offering("c6i.large", B, "on-demand")]


def test_each_error_is_laid_on_its_own_offering_weightiest_first(ec2):
    ec2.set_stock(0)
    ec2.fleet_errors = {
        ("c6i.large", A): ("UnfulfillableCapacity", "filler"),
        ("c6i.large", B): ("NeverSeenBefore", "odd"),
        ("c5.large", B): ("VcpuLimitExceeded", "too many"),
    }
    refusals = ec2.launch(1).refusals
    assert [(refusal.cause, refusal.message.split(":")[0], pools(refusal)) for refusal in refusals] == [
        (Cause.MISCONFIGURED, "NeverSeenBefore", {("c6i.large", B)}),
        (Cause.OVER_QUOTA, "VcpuLimitExceeded", {("c5.large", A), ("c5.large", B)}),
        (Cause.NO_CAPACITY, "InsufficientInstanceCapacity", {("c5.large", A)}),
    ]


def test_a_missed_minimum_ranks_after_a_named_shortage(ec2):
    ec2.set_stock(1, zone=A)
    ec2.set_stock(0, zone=B)
    refusals = ec2.launch(2, together=True).refusals
    assert refusals[0].message.startswith("InsufficientInstanceCapacity: We currently")
    assert refusals[-1].message.startswith("UnfulfillableCapacity")
    assert len(set().union(*map(pools, refusals))) == 4


def test_a_fault_inside_a_fleets_reply_is_definite(ec2):
    ec2.fleet_errors = {(type, zone): ("InternalError", "oops") for type in ec2.types for zone in ec2.zones}
    assert [refusal.cause for refusal in ec2.launch(1).refusals] == [Cause.NO_CAPACITY]


def test_a_price_cap_below_the_market_is_a_shortage(ec2):
    [refusal] = ec2.launch(1, ec2.make_source(capacity="spot", max_price=0.001)).refusals
    assert (refusal.cause, refusal.message.split(":")[0]) == (Cause.NO_CAPACITY, "SpotMaxPriceTooLow")


def test_throttling_inside_a_reply_is_seen(ec2):
    ec2.enable_buckets(launched=(3, 0))
    assert len(ec2.launch(3).instances) == 3
    result = ec2.launch(1)
    assert (result.instances, [refusal.cause for refusal in result.refusals]) == ((), [Cause.THROTTLED])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Refused("RequestLimitExceeded", "slow down", 503), Cause.THROTTLED),
        (Refused("InternalError", "oops", 500), Cause.UNKNOWN),
        (Refused("MaxFleetCountExceeded", "too many"), Cause.OVER_QUOTA),
        (Refused("PendingVerification", "wait"), Cause.MISCONFIGURED),
        ((502, {}, b"<html><body>Bad Gateway</body></html>"), Cause.UNKNOWN),
        ((200, {}, b"<html>a proxy's page</html>"), Cause.UNKNOWN),
        ((200, {}, b"<CreateFleetResponse><fleetId>fl"), Cause.UNKNOWN),
    ],
)
def test_a_failed_launch_is_typed_and_never_repeated(ec2, reply, cause):
    ec2.replies["CreateFleet"] = [reply]
    assert failure(ec2.launch, 1).cause is cause
    assert ec2.count("launch") == 1


@pytest.mark.parametrize(
    ("code", "lacks"),
    [
        ("AuthFailure", "credentials"),
        ("UnauthorizedOperation", "permission"),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "permission"),
        ("InvalidParameterValue", ""),
    ],
)
def test_what_the_caller_lacks_goes_by_the_code_outside_and_inside_a_reply(ec2, code, lacks):
    text = "no credentials, permission denied"
    ec2.replies["CreateFleet"] = [Refused(code, text)]
    assert failure(ec2.launch, 1).lacks == lacks
    ec2.fleet_errors.update({(type, zone): (code, text) for type in ec2.types for zone in ec2.zones})
    assert [refusal.lacks for refusal in ec2.launch(1).refusals] == [lacks]


def test_a_failed_read_before_a_launch_surely_launched_nothing(ec2):
    request = ec2.request(1)
    ec2.replies["DescribeSubnets"] = [Refused("InternalError", "oops", 500)] * 3
    assert (
        failure(open_backend(request.source.location, ec2.owner_tags).launch, request).cause
        is Cause.UNREACHABLE
    )
    assert ec2.count("launch") == 0


def test_credentials_are_per_source_and_may_arrive_late(ec2, monkeypatch, tmp_path):
    keys = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    backend = open_backend(ec2.make_source(profile="burst").location, ec2.owner_tags)
    refusal = failure(backend.list_instances)
    assert refusal.cause is Cause.MISCONFIGURED and "burst" in refusal.message
    assert refusal.lacks == "credentials"
    keys.write_text("[burst]\naws_access_key_id = testing\naws_secret_access_key = testing\n")
    assert backend.list_instances().instances == ()


def test_fifty_launches_are_in_flight_at_once(ec2):
    request, all_in_flight = ec2.request(1), threading.Barrier(50, timeout=60)
    ec2.record = lambda *call: all_in_flight.wait()
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(ec2.backend.launch, (replace(request, token=f"token-{n}") for n in range(50))))
    assert len(ec2.live()) == 50


def test_launches_past_the_request_bucket_wait_instead_of_being_refused(ec2):
    request = ec2.request(1)
    ec2.enable_buckets(CreateFleet=(55, 5))  # Some slack, as the two sides count at different moments.
    for number in range(64):
        ec2.backend.launch(replace(request, token=f"token-{number}"))
    assert (len(ec2.live()), ec2.throttled) == (64, 0)


def test_any_launch_is_whole_or_explained(ec2):
    template = ec2.request(1)

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.integers(0, 3), min_size=4, max_size=4), st.integers(1, 7), st.booleans())
    def holds(stock, count, together):
        ec2.machines.clear()
        for offering, room in zip(template.offerings, stock, strict=True):
            ec2.set_stock(room, type=offering.type, zone=offering.zone)
        token = f"token-{len(ec2.calls)}"
        result = ec2.backend.launch(replace(template, token=token, count=count, together=together))
        fits_a_zone = max(sum(stock[0::2]), sum(stock[1::2])) >= count
        assert len(result.instances) == (count * fits_a_zone if together else min(count, sum(stock)))
        assert {(i.id, i.type, i.zone) for i in result.instances} == {
            (m.id, m.type, m.zone) for m in ec2.live()
        }
        assert len(result.instances) == count or result.refusals

    holds()


def test_families_expand_to_the_size_asked_for(ec2):
    def types(**source):
        return [shape.type for shape in ec2.backend.shapes(ec2.make_source(**source))]

    assert types(instance_types=["m5", "c6i"], vcpus=16) == ["m5.4xlarge", "c6i.4xlarge"]
    assert types(instance_types=["c6i"], vcpus=128) == ["c6i.32xlarge"]
    assert types(instance_types=["c6i", "c7a"], vcpus=16, template={"smt": False}) == [
        "c6i.8xlarge",
        "c7a.4xlarge",
    ]
    optimal = types(instance_types="optimal", vcpus=8, template={"image": ARM_IMAGE})
    assert {"c7g.2xlarge", "m6g.2xlarge", "r8g.2xlarge"} <= set(optimal)
    assert all(name[0] in "cmr" and name.endswith("g.2xlarge") for name in optimal)


def test_shapes_follow_the_templates_cpu_options_and_name_gpus(ec2):
    ec2.account.add_template("cores", CpuOptions={"CoreCount": 48, "ThreadsPerCore": 1})
    [shape] = ec2.backend.shapes(ec2.make_source(launch_template="cores", instance_types="p4d.24xlarge"))
    assert (shape.cpus, shape.threads_per_core, shape.memory_mib) == (48, 1, 1152 * 1024)
    assert (shape.gpus, shape.gpu_model, shape.gpu_maker, shape.architecture) == (
        8,
        "a100",
        "nvidia",
        "x86_64",
    )


@pytest.mark.parametrize(("cores", "sockets", "gpu_sockets"), [(48, 2, (0,) * 4 + (1,) * 4), (24, 1, ())])
def test_sockets_are_known_only_with_all_the_types_cores(ec2, cores, sockets, gpu_sockets):
    ec2.account.add_template("cores", CpuOptions={"CoreCount": cores, "ThreadsPerCore": 1})
    [shape] = ec2.backend.shapes(ec2.make_source(launch_template="cores", instance_types="p4d.24xlarge"))
    assert (shape.sockets, shape.gpu_sockets) == (sockets, gpu_sockets)


def test_a_reservation_is_its_only_offering(ec2):
    ec2.account.add_reservation("cr-01", "c5.large", B, 2)
    result = ec2.launch(3, ec2.apply(template={}, capacity_reservation="cr-01").source)
    assert [(instance.type, instance.zone) for instance in result.instances] == [("c5.large", B)] * 2
    assert result.refusals[0].cause is Cause.NO_CAPACITY


def test_a_capacity_block_closes_when_ec2_starts_to_take_it_back(ec2):
    start = int(time.time()) - 60
    ec2.account.add_reservation("cr-02", "p5.48xlarge", A, 2, window=(start, start + 86400))
    block = {"capacity": "capacity-block", "capacity_reservation": "cr-02", "instance_types": None}
    source = ec2.apply(template={"efa": True}, **block).source
    assert source.windowed
    assert ec2.backend.offerings(source) == [
        Offering("p5.48xlarge", A, "capacity-block", start, start + 84600)
    ]
    ec2.launch(2, source, together=True)
    assert [instance.capacity for instance in ec2.backend.list_instances().instances] == [
        "capacity-block"
    ] * 2


def test_prices_come_only_from_configured_endpoints(ec2):
    def prices(**settings):
        source = ec2.make_source(**settings)
        return list(ec2.backend.prices(source, ec2.backend.offerings(source)).values())

    assert prices() == []
    assert prices(pricing_endpoint_url=ec2.url) == [ec2.on_demand_price] * 4
    assert prices(capacity="spot") == [ec2.spot_price] * 4
