"""Reads instances, straight from DescribeInstances' XML."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial
from io import BytesIO
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError, iterparse

from slurm_burst.backends.ec2.api import Api, Json, filters
from slurm_burst.backends.tags import CLUSTER_TAG, identity_in
from slurm_burst.backends.types import Cause, CloudError, Instance, Status

T = TypeVar("T")

# EC2 may deny a new instance, or show it without its tags, for up to this many seconds.
_SETTLING_TIME = 300
_FILTER_VALUES = 200
_STATUS = {
    "pending": Status.PENDING,
    "running": Status.RUNNING,
    "shutting-down": Status.ENDING,
    "stopping": Status.ENDING,
    "stopped": Status.STOPPED,
    "terminated": Status.GONE,
}
_RECLAIMS = {
    "Server.SpotInstanceTermination",
    "Server.SpotInstanceShutdown",
    "Server.InsufficientInstanceCapacity",
}
_NAMESPACE = re.compile(rb' xmlns="[^"]*"')
_UNREAD = re.compile(
    rb"<(networkInterfaceSet|blockDeviceMapping|groupSet|metadataOptions|privateDnsNameOptions|cpuOptions"
    rb"|iamInstanceProfile|maintenanceOptions)>"
)


def list_cluster(api: Api, cluster: str) -> tuple[Instance, ...]:
    found = _describe(api, filters({f"tag:{CLUSTER_TAG}": [cluster]}), partial(_instance, cluster=cluster))
    return tuple({instance.id: instance for instance in found}.values())


def describe_instances(api: Api, cluster: str, instances: Sequence[Instance]) -> list[Instance]:
    ids = [instance.id for instance in instances]
    found = {each.id: each for each in _describe_ids(api, ids, partial(_instance, cluster=cluster))}
    answers = []
    for known in instances:
        seen = found.get(known.id)
        if seen and not seen.owner and (is_young(known) or seen.status is Status.GONE):
            answers.append(
                replace(seen, owner=known.owner, token=known.token, source=known.source, group=known.group)
            )
        elif seen:
            answers.append(seen)
        elif not is_young(known):
            answers.append(replace(known, status=Status.MISSING, addresses={}))
    return answers


def is_young(instance: Instance) -> bool:
    """Whether EC2 may still deny it, or show it without its tags."""
    return time.time() - instance.launched_at < _SETTLING_TIME


def read_tags(api: Api, ids: Sequence[str]) -> dict[str, dict[str, str]]:
    """By id, all the tags of those that EC2 shows."""
    return dict(_describe_ids(api, ids, lambda item: (item.findtext("instanceId", ""), _tags(item))))


def _describe_ids(api: Api, ids: Sequence[str], read: Callable[[Element], T]) -> list[T]:
    # A filter passes over unknown ids, where one of them would fail a call that lists ids.
    queries = [
        filters({"instance-id": ids[at : at + _FILTER_VALUES]}) for at in range(0, len(ids), _FILTER_VALUES)
    ]
    with ThreadPoolExecutor(8) as pool:
        pages = pool.map(lambda query: list(_describe(api, query, read)), queries)
        return [each for page in pages for each in page]


def _describe(api: Api, query: list[Json], read: Callable[[Element], T]) -> Iterator[T]:
    """What `read` makes of each instance's element."""
    page: Json = {}
    while True:
        xml = api.call("describe_instances", Filters=query, MaxResults=1000, **page)["Xml"]
        try:
            instances, token = _read_page(xml, read)
        except (ParseError, KeyError, ValueError) as error:
            raise CloudError(Cause.UNREACHABLE, f"unreadable reply to DescribeInstances: {error}") from error
        yield from instances
        if not token:
            return
        page = {"NextToken": token}


def _read_page(xml: bytes, read: Callable[[Element], T]) -> tuple[list[T], str | None]:
    instances = []
    for _, element in iterparse(BytesIO(_pruned(_NAMESPACE.sub(b"", xml, count=1)))):
        if element.tag == "item" and element.find("instanceId") is not None:
            instances.append(read(element))
            # A whole page of elements would set off a full garbage collection, which costs far more.
            element.clear()
    if element.tag != "DescribeInstancesResponse":  # The root ends last.
        raise ValueError(f"it is a <{element.tag}>")
    return instances, element.findtext("nextToken")


def _pruned(xml: bytes) -> bytes:
    """Without the bulky elements that we never read. Text cannot imitate a tag: its `<` is escaped."""
    kept, start, at = [], 0, 0
    while match := _UNREAD.search(xml, at):
        closing = b"</%s>" % match[1]
        at = xml.index(closing, match.end()) + len(closing)
        if match[1] == b"networkInterfaceSet" and _tells_more(xml[match.end() : at]):
            continue
        kept.append(xml[start : match.start()])
        start = at
    return b"".join([*kept, xml[start:]])


def _tells_more(interfaces: bytes) -> bool:
    """Than the instance's own address fields do."""
    return interfaces.count(b"<networkInterfaceId>") > 1 or b"<ipv6Address>" in interfaces


def _tags(item: Element) -> dict[str, str]:
    return {tag.findtext("key", ""): tag.findtext("value", "") for tag in _children(item, "tagSet")}


def _instance(item: Element, cluster: str) -> Instance:
    status = _STATUS[_text(item, "instanceState", "name")]
    code = _text(item, "stateReason", "code") if status not in (Status.PENDING, Status.RUNNING) else ""
    return Instance(
        id=item.findtext("instanceId", ""),
        zone=_text(item, "placement", "availabilityZone"),
        type=item.findtext("instanceType", ""),
        capacity=item.findtext("instanceLifecycle") or "on-demand",
        status=status,
        launched_at=datetime.fromisoformat(
            item.findtext("launchTime", "").replace("Z", "+00:00")
        ).timestamp(),
        **identity_in(_tags(item), cluster),
        addresses=_addresses(item),
        message=code and f"{code}: {_text(item, 'stateReason', 'message').removeprefix(f'{code}: ')}",
        reclaimed=code in _RECLAIMS,
        ended_at=_transition_time(item) if status in (Status.STOPPED, Status.GONE) else 0.0,
        subnet=item.findtext("subnetId", ""),
    )


def _transition_time(item: Element) -> float:
    """The time in a reason such as "User initiated (2024-03-01 12:00:00 GMT)". EC2 may give none."""
    found = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)", item.findtext("reason", ""))
    return datetime.fromisoformat(f"{found[1]}+00:00").timestamp() if found else 0.0


def _addresses(item: Element) -> dict[str, str]:
    found = {
        "private": item.findtext("privateIpAddress"),
        "public": item.findtext("ipAddress"),
        "ipv6": item.findtext("ipv6Address"),
    }
    # With several network cards, the instance's own fields may describe any of them.
    for interface in _children(item, "networkInterfaceSet"):
        card = _text(interface, "attachment", "networkCardIndex") or "0"
        if card == _text(interface, "attachment", "deviceIndex") == "0":
            found["private"] = interface.findtext("privateIpAddress")
            found["ipv6"] = found["ipv6"] or interface.findtext("ipv6AddressesSet/item/ipv6Address")
    return {kind: address for kind, address in found.items() if address}


def _children(item: Element, name: str) -> list[Element]:
    parent = item.find(name)
    return [] if parent is None else list(parent)


def _text(item: Element, outer: str, inner: str) -> str:
    """As `findtext` with a path, which is much slower."""
    parent = item.find(outer)
    return "" if parent is None else parent.findtext(inner, "")
