"""An instance in DescribeInstances, with all the bulk of a real one. Written out by hand for speed."""

import time
from xml.sax.saxutils import escape

from tests.standins.ec2_wire import timestamp

_REASONS = {
    "reclaim": ("Server.SpotInstanceTermination", "Spot instance termination"),
    "guest": ("Client.InstanceInitiatedShutdown", "Instance initiated shutdown"),
}
_GROUPS = (
    "<groupSet><item><groupId>sg-0123456789abcdef0</groupId><groupName>nodes</groupName></item></groupSet>"
)
_CONSTANT = (
    "<amiLaunchIndex>0</amiLaunchIndex><productCodes/><monitoring><state>disabled</state></monitoring>"
    "<sourceDestCheck>true</sourceDestCheck><architecture>x86_64</architecture>"
    "<rootDeviceType>ebs</rootDeviceType><rootDeviceName>/dev/xvda</rootDeviceName>"
    "<virtualizationType>hvm</virtualizationType><hypervisor>xen</hypervisor>"
    "<iamInstanceProfile><arn>arn:aws:iam::123456789012:instance-profile/nodes</arn>"
    "<id>AIPAEXAMPLEEXAMPLE000</id></iamInstanceProfile><ebsOptimized>true</ebsOptimized>"
    "<enaSupport>true</enaSupport><cpuOptions><coreCount>1</coreCount><threadsPerCore>2</threadsPerCore>"
    "</cpuOptions><capacityReservationSpecification><capacityReservationPreference>open"
    "</capacityReservationPreference></capacityReservationSpecification>"
    "<hibernationOptions><configured>false</configured></hibernationOptions>"
    "<enclaveOptions><enabled>false</enabled></enclaveOptions><metadataOptions><state>applied</state>"
    "<httpTokens>required</httpTokens><httpPutResponseHopLimit>2</httpPutResponseHopLimit>"
    "<httpEndpoint>enabled</httpEndpoint><httpProtocolIpv6>disabled</httpProtocolIpv6>"
    "<instanceMetadataTags>disabled</instanceMetadataTags></metadataOptions>"
    "<maintenanceOptions><autoRecovery>default</autoRecovery><rebootMigration>default</rebootMigration>"
    "</maintenanceOptions><bootMode>uefi-preferred</bootMode><currentInstanceBootMode>uefi"
    "</currentInstanceBootMode><platformDetails>Linux/UNIX</platformDetails>"
    "<usageOperation>RunInstances</usageOperation><privateDnsNameOptions><hostnameType>ip-name</hostnameType>"
    "<enableResourceNameDnsARecord>false</enableResourceNameDnsARecord><enableResourceNameDnsAAAARecord>false"
    "</enableResourceNameDnsAAAARecord></privateDnsNameOptions><networkPerformanceOptions>"
    "<bandwidthWeighting>default</bandwidthWeighting></networkPerformanceOptions>"
    "<operator><managed>false</managed></operator>"
)


def state(machine):
    """Its code and name."""
    return {
        "running": (16, "running"),
        "ending": (32, "shutting-down"),
        "stopped": (80, "stopped"),
        "gone": (48, "terminated"),
    }[machine.state]


def render(machine, *, addressed):
    details, at = machine.details, timestamp(machine.created_at)
    code, name = state(machine)
    tags = "".join(
        f"<item><key>{escape(key)}</key><value>{escape(value)}</value></item>"
        for key, value in machine.tags.items()
    )
    parts = [
        f"<item><imageId>{details.get('image', '')}</imageId>{_CONSTANT}{_GROUPS}<tagSet>{tags}</tagSet>"
        f"<blockDeviceMapping><item><deviceName>/dev/xvda</deviceName><ebs><volumeId>vol-{machine.id[2:]}"
        f"</volumeId><status>attached</status><attachTime>{at}</attachTime><deleteOnTermination>true"
        f"</deleteOnTermination></ebs></item></blockDeviceMapping><clientToken>fleet-{machine.id}</clientToken>"
        f"<usageOperationUpdateTime>{at}</usageOperationUpdateTime><instanceId>{machine.id}</instanceId>"
        f"<instanceState><code>{code}</code><name>{name}</name></instanceState>"
        f"<instanceType>{machine.type}</instanceType><launchTime>{at}</launchTime><placement><availabilityZone>"
        f"{machine.zone}</availabilityZone><groupName>{escape(details.get('group', ''))}</groupName>"
        "<tenancy>default</tenancy></placement>"
    ]
    if machine.capacity != "on-demand":
        parts.append(f"<instanceLifecycle>{machine.capacity}</instanceLifecycle>")
    if machine.state != "running":
        usual = _REASONS.get(machine.ended_by, ("Client.UserInitiatedShutdown", "User initiated shutdown"))
        reason, message = details.get("state_reason", usual)
        parts.append(
            f"<stateReason><code>{reason}</code><message>{reason}: {message}</message></stateReason>"
        )
    by_user = machine.ended_at and machine.ended_by != "reclaim"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(machine.ended_at or 0))
    parts.append(f"<reason>User initiated ({when} GMT)</reason>" if by_user else "<reason/>")
    if addressed and machine.state != "gone":
        parts.append(_network(machine, at))
    return "".join(parts) + "</item>"


def _network(machine, at):
    # EC2 keeps no order, so card 0 comes last and does not give the instance its own address.
    cards = [(card, f"10.{card}.0.1") for card in machine.details.get("further_cards", ())] + [
        (0, machine.address)
    ]
    public = f"<ipAddress>{machine.address}</ipAddress>" if machine.details.get("public") else "<dnsName/>"
    interfaces = "".join(_interface(machine, card, address, at) for card, address in cards)
    return f"{_place(machine, cards[0][1])}{public}<networkInterfaceSet>{interfaces}</networkInterfaceSet>"


def _place(machine, address):
    subnet = machine.details.get("subnet", "")
    return f"<subnetId>{subnet}</subnetId><vpcId>vpc-0123456789abcdef0</vpcId>{_private(address)}"


def _private(address):
    name = f"ip-{address.replace('.', '-')}.ec2.internal"
    return f"<privateIpAddress>{address}</privateIpAddress><privateDnsName>{name}</privateDnsName>"


def _interface(machine, card, address, at):
    ipv6 = machine.details.get("has_ipv6") and (machine.ipv6 or "::1")
    ipv6_items = f"<item><ipv6Address>{ipv6}</ipv6Address></item>" if ipv6 and not card else ""
    return (
        f"<item><networkInterfaceId>eni-{card}{machine.id[3:]}</networkInterfaceId>{_place(machine, address)}"
        "<description/><ownerId>123456789012</ownerId><status>in-use</status><macAddress>0a:1b:2c:3d:4e:5f"
        f"</macAddress><sourceDestCheck>true</sourceDestCheck>{_GROUPS}<attachment><attachmentId>"
        f"eni-attach-{machine.id[2:]}</attachmentId><deviceIndex>0</deviceIndex><status>attached</status>"
        f"<attachTime>{at}</attachTime><deleteOnTermination>true</deleteOnTermination><networkCardIndex>{card}"
        f"</networkCardIndex></attachment><privateIpAddressesSet><item>{_private(address)}<primary>true</primary>"
        f"</item></privateIpAddressesSet><ipv6AddressesSet>{ipv6_items}</ipv6AddressesSet>"
        "<interfaceType>interface</interfaceType><operator><managed>false</managed></operator></item>"
    )
