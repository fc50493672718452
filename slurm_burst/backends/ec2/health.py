"""Status checks and scheduled events."""

import time
from collections.abc import Collection

from slurm_burst.backends.ec2.api import Api, Json, filters
from slurm_burst.backends.types import Health

# Application and performance checks are left to the site, which turned them on and knows what they mean.
_CHECKS = {"SystemStatus": "system", "InstanceStatus": "instance", "AttachedEbsStatus": "attached EBS"}
# A check also fails for a minute or two under heavy load or in a reboot, which must not cost a job.
_IMPAIRED_FOR = 180
_EVENTS = ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"]
# Asking by id would take a call per 100 instances. Filters of one call must all match, so each gets its own.
_QUERIES = (
    {"system-status.status": ["impaired"]},
    {"instance-status.status": ["impaired"]},
    {"attached-ebs-status.status": ["impaired"]},
    {"event.code": _EVENTS},
)


def read(api: Api, ids: Collection[str]) -> dict[str, Health]:
    """The filters only shorten the replies: each status is judged by what it says."""
    found = {
        status["InstanceId"]: _judge(status)
        for query in (_QUERIES if ids else ())
        for status in api.items(
            "describe_instance_status", "InstanceStatuses", Filters=filters(query), MaxResults=1000
        )
        if status["InstanceId"] in ids
    }
    return {id: health for id, health in found.items() if health != Health()}


def _stays_impaired(check: Json) -> bool:
    since = [
        each["ImpairedSince"].timestamp() for each in check.get("Details", ()) if "ImpairedSince" in each
    ]
    return check.get("Status") == "impaired" and time.time() - min(since, default=0) >= _IMPAIRED_FOR


def _judge(status: Json) -> Health:
    failing = [name for key, name in _CHECKS.items() if _stays_impaired(status.get(key, {}))]
    times = [
        event["NotBefore"].timestamp()
        for event in status.get("Events", ())
        if "NotBefore" in event and not event.get("Description", "").startswith(("[Completed]", "[Canceled]"))
    ]
    return Health(", ".join(f"{name} status check" for name in failing), min(times, default=None))
