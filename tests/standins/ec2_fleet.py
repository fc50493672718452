"""CreateFleet, for instant fleets."""

import base64
import gzip
import secrets
import time
import uuid
from dataclasses import dataclass

from tests.standins.ec2_account import instance_types, offered
from tests.standins.ec2_wire import Refused, tags_for

_UNFULFILLABLE = ("UnfulfillableCapacity", "Unable to fulfill request due to MinTargetCapacity constraints.")
_OVER_QUOTA = {
    "spot": ("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded"),
    "on-demand": (
        "VcpuLimitExceeded",
        "You have requested more vCPU capacity than your current vCPU limit allows for the instance bucket "
        "that the specified instance type belongs to.",
    ),
}


@dataclass
class Pool:
    specification: dict
    override: dict
    data: dict  # the template's
    type: str
    subnet: str
    zone: str
    group: str
    reservation: str
    error: tuple | None = None

    def entry(self, capacity, **fields):
        place = {"LaunchTemplateSpecification": self.specification, "Overrides": self.override}
        return {"LaunchTemplateAndOverrides": place, "Lifecycle": capacity, **fields}


def create_fleet(cloud, request):
    target = request["TargetCapacitySpecification"]
    count, capacity = target["TotalTargetCapacity"], target["DefaultTargetCapacityType"]
    options = request.get("SpotOptions" if capacity == "spot" else "OnDemandOptions", {})
    pools = [
        _pool(cloud.account, config["LaunchTemplateSpecification"], override)
        for config in request["LaunchTemplateConfigs"]
        for override in config.get("Overrides") or [{}]
    ]
    _validate(request, options, capacity, pools)
    if request.get("DryRun"):
        return None
    pools.sort(key=lambda pool: pool.override.get("Priority", 0))
    for pool in pools:
        pool.error = _fault(cloud, pool, capacity)
    shares = _allot(cloud, pools, count, capacity, options)
    if shares and not cloud.take("launched", sum(share for _, share in shares)):
        shares = []
        for pool in pools:
            pool.error = ("RequestLimitExceeded", "Request limit exceeded.")
    fleet_id = f"fleet-{uuid.uuid4()}"
    tags = tags_for(request, "instance") | {"aws:ec2:fleet-id": fleet_id}
    return {
        "FleetId": fleet_id,
        "Instances": [
            pool.entry(
                capacity,
                InstanceIds=[_start(cloud, pool, capacity, tags).id for _ in range(share)],
                InstanceType=pool.type,
                AvailabilityZone=pool.zone,
                SubnetId=pool.subnet,
            )
            for pool, share in shares
        ],
        "Errors": [
            p.entry(capacity, ErrorCode=p.error[0], ErrorMessage=p.error[1]) for p in pools if p.error
        ],
    }


def _pool(account, specification, override):
    _, data = account.version(account.template(specification), specification["Version"])
    subnet = override.get("SubnetId") or data.get("NetworkInterfaces", [{}])[0].get("SubnetId", "")
    target = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    return Pool(
        specification,
        override,
        data,
        type=override.get("InstanceType") or data.get("InstanceType"),
        subnet=subnet,
        zone=account.subnets.get(subnet, {}).get("AvailabilityZone", ""),
        group=(override.get("Placement") or data.get("Placement", {})).get("GroupName", ""),
        reservation=target.get("CapacityReservationId", ""),
    )


def _validate(request, options, capacity, pools):
    strategies = ("lowest-price", "prioritized")
    if capacity == "spot":
        strategies = (
            "lowest-price",
            "diversified",
            "capacity-optimized",
            "capacity-optimized-prioritized",
            "price-capacity-optimized",
        )
    single = options.get("SingleAvailabilityZone") or options.get("SingleInstanceType")
    tags = tags_for(request, "instance")
    rules = {
        "the stand-in has only instant fleets": request.get("Type") == "instant",
        "the client token is too long": len(request["ClientToken"]) <= 64,
        "invalid allocation strategy": options.get("AllocationStrategy", "lowest-price") in strategies,
        "MinTargetCapacity is at most 1000": options.get("MinTargetCapacity", 0) <= 1000,
        "MinTargetCapacity needs a single zone or type": single or "MinTargetCapacity" not in options,
        "duplicate instance pools": len({(pool.type, pool.zone) for pool in pools}) == len(pools),
        "invalid tags": len(tags) <= 50 and not any(key.startswith("aws:") for key in tags),
    }
    for problem, holds in rules.items():
        if not holds:
            raise Refused("InvalidParameterValue", problem)


def _fault(cloud, pool, capacity):
    """Why this pool can give nothing, whatever its stock."""
    image = cloud.account.images.get(pool.data.get("ImageId"))
    if error := cloud.fleet_errors.get((pool.type, pool.zone)):
        return error
    if not pool.zone:
        return "InvalidSubnetID.NotFound", f"The subnet ID '{pool.subnet}' does not exist"
    if not image:
        return "InvalidAMIID.NotFound", f"The image id '[{pool.data.get('ImageId')}]' does not exist"
    if (pool.type, pool.zone) not in offered():
        place = f"is not supported in your requested Availability Zone ({pool.zone})."
        return "InvalidFleetConfiguration", f"Your requested instance type ({pool.type}) {place}"
    if image["Architecture"] not in instance_types()[pool.type]["ProcessorInfo"]["SupportedArchitectures"]:
        return (
            "InvalidParameterValue",
            "The architecture of the instance type does not match that of the AMI.",
        )
    if pool.group and pool.group not in cloud.groups:
        return "InvalidPlacementGroup.Unknown", f"The placement group '{pool.group}' is unknown."
    if capacity == "spot" and float(pool.override.get("MaxPrice", "inf")) < cloud.spot_price:
        return (
            "SpotMaxPriceTooLow",
            f"Your Spot request price is lower than the minimum of {cloud.spot_price}.",
        )
    if capacity == "capacity-block":
        block = cloud.account.reservations.get(pool.reservation)
        if not block or pool.data.get("InstanceMarketOptions") != {"MarketType": "capacity-block"}:
            return (
                "InvalidParameterValue",
                "The market type and a Capacity Block must be in the launch template.",
            )
        if not block["StartDate"] <= time.time() < block["EndDate"]:
            return "InvalidParameterValue", f"Capacity Reservation {pool.reservation} is not active."
    return None


def _room(cloud, pool, capacity, planned):
    """`planned` pools of this fleet draw on the same stock."""
    room = cloud.room(pool.type, pool.zone, capacity, [(p.type, p.zone, n) for p, n in planned])
    if pool.group and any(m.details.get("group") == pool.group and m.zone != pool.zone for m in cloud.live()):
        return 0
    if reservation := cloud.account.reservations.get(pool.reservation):
        used = sum(machine.details.get("reservation") == pool.reservation for machine in cloud.live())
        return min(room, reservation["TotalInstanceCount"] - used)
    return room


def _shortage(pool):
    if pool.reservation:
        return "ReservationCapacityExceeded", "The requested reservation does not have sufficient capacity."
    place = f"capacity in the Availability Zone you requested ({pool.zone})."
    return "InsufficientInstanceCapacity", f"We currently do not have sufficient {pool.type} {place}"


def _allot(cloud, pools, count, capacity, options):
    """Pairs of pool and share. Leaves an error on each pool that gave less than it was asked for."""
    allowed = count if cloud.quota is None else max(0, min(count, cloud.quota - len(cloud.live())))
    usable = [pool for pool in pools if not pool.error]
    choices = [usable]
    if options.get("SingleAvailabilityZone"):
        choices = [[p for p in usable if p.zone == zone] for zone in dict.fromkeys(p.zone for p in usable)]
    best, total = [], 0
    for choice in choices:
        shares, left = [], allowed
        for pool in choice:
            share = min(left, _room(cloud, pool, capacity, shares))
            if share < left:
                pool.error = _UNFULFILLABLE if share and "MinTargetCapacity" in options else _shortage(pool)
            if share:
                shares.append((pool, share))
                left -= share
        if allowed - left > total:
            best, total = shares, allowed - left
        if not left:
            break
    if total == allowed < count:
        for number, pool in enumerate(usable):
            pool.error = _UNFULFILLABLE if number % 2 else _OVER_QUOTA.get(capacity, _OVER_QUOTA["on-demand"])
    return best if total >= options.get("MinTargetCapacity", 0) else []


def _start(cloud, pool, capacity, tags):
    script = base64.b64decode(pool.data.get("UserData", ""))
    interfaces = pool.data.get("NetworkInterfaces", [{}])
    addressed = [i for i in interfaces if i.get("InterfaceType") != "efa-only"]
    return cloud.create(
        f"i-0{secrets.token_hex(8)}",
        pool.type,
        pool.zone,
        capacity,
        tags_for(pool.data, "instance") | tags,
        # cloud-init unpacks it.
        boot_script=(gzip.decompress(script) if script.startswith(b"\x1f\x8b") else script).decode(),
        user_data=script,
        protected=any(pool.data.get(key) for key in ("DisableApiTermination", "DisableApiStop")),
        details={
            "image": pool.data["ImageId"],
            "subnet": pool.subnet,
            "group": pool.group,
            "reservation": pool.reservation,
            "public": interfaces[0].get("AssociatePublicIpAddress", False),
            "has_ipv6": bool(interfaces[0].get("Ipv6AddressCount")),
            "further_cards": [i["NetworkCardIndex"] for i in addressed if i.get("NetworkCardIndex")],
            "template": pool.data,
        },
    )
