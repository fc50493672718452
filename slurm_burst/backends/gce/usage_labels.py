"""Labels instances with their node, job, account and user.

setLabels replaces all of an instance's labels. So they are read first and sent back with their fingerprint,
and Compute Engine refuses the change if anyone has changed them in between.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from slurm_burst.backends import tagging
from slurm_burst.backends.gce import names
from slurm_burst.backends.gce.api import Api, Json, message
from slurm_burst.backends.gce.deletion import start_of_minute
from slurm_burst.backends.gce.errors import has_status, refusals_of
from slurm_burst.backends.gce.inventory import PATTERNS_PER_FILTER
from slurm_burst.backends.gce.offline import MOST_LABELS
from slurm_burst.backends.rate_limiter import RateLimiter
from slurm_burst.backends.tags import UsageTags
from slurm_burst.backends.types import Cause, CloudError, Instance, OwnerTags, Refusal

# Instances a minute. Of the usual 1,500 writes, deletions may take 1,200, and this leaves 200 for launches.
_PER_MINUTE = 100
# The seconds before each look at the running operations. They are few, since each uses the quota of reads.
_PAUSES = (1, 3)
_REMEMBERED_FOR = 3600
_OPERATION_FIELDS = "status,httpErrorStatusCode,httpErrorMessage,error"
_RUNNING = Refusal(Cause.UNKNOWN, "Running: Compute Engine is still changing the instance's labels")
_CHANGED = Refusal(Cause.THROTTLED, "conditionNotMet: something else has just changed the instance's labels")


class Labeller:
    """The changes of usage labels in one region, with the operations that were not seen to end."""

    def __init__(self, api: Api, owner_tags: OwnerTags) -> None:
        self._api = api
        self._owner_labels = replace(owner_tags, cluster=names.distinct_label(owner_tags.cluster))
        self._limiter = RateLimiter(_PER_MINUTE, _PER_MINUTE / 60, clock=start_of_minute)
        self._unfinished: dict[str, tuple[float, str]] = {}  # by instance: when it began, and its name

    def tag(self, wanted: Sequence[tagging.Change]) -> dict[str, Refusal]:
        oldest = time.monotonic() - _REMEMBERED_FOR
        self._unfinished = {id: each for id, each in self._unfinished.items() if each[0] > oldest}
        changes = tagging.shuffled(wanted)
        turns = self._limiter.take_up_to(len(changes))
        paced = {instance.id: tagging.PACED for instance, _ in changes[turns:]}
        try:
            return paced | self._tag_now(changes[:turns])
        except CloudError as error:
            return {instance.id: error.refusal for instance, _ in changes}

    def _tag_now(self, changes: Sequence[tagging.Change]) -> dict[str, Refusal]:
        instances = [instance for instance, _ in changes]
        # An earlier change that ended after this one would undo it.
        self._follow_operations(instances, are_old=True)
        refusals = {each.id: _RUNNING for each in instances if each.id in self._unfinished}
        changes = [change for change in changes if change[0].id not in refusals]
        instances = [instance for instance, _ in changes]
        vms = self._read("instances", "labels,labelFingerprint", {i.id: i.zone for i in instances})
        refusals |= tagging.tag_each(changes, partial(self._change, vms))
        for pause in _PAUSES:
            if any(each.id in self._unfinished for each in instances):
                time.sleep(pause)
                refusals |= self._follow_operations(instances)
        return refusals | {each.id: _RUNNING for each in instances if each.id in self._unfinished}

    def _change(
        self, vms: Mapping[str, Json | Refusal], instance: Instance, usage: UsageTags
    ) -> Refusal | None:
        vm = vms.get(instance.id, tagging.NOT_SHOWN)
        if isinstance(vm, Refusal):
            return vm
        present = vm.get("labels", {})
        if refusal := tagging.why_not_to_tag(present, self._owner_labels, MOST_LABELS):
            return refusal
        labels = present | {key: names.distinct_label(text) for key, text in usage.items()}
        if labels == present:
            return None
        body = {"labels": labels, "labelFingerprint": vm["labelFingerprint"]}
        try:
            operation = self._api.start(
                "Instances",
                "set_labels",
                zone=instance.zone,
                instance=instance.id,
                instances_set_labels_request_resource=message("InstancesSetLabelsRequest", body),
            )
        except CloudError as error:
            return _refusal_of_one(error)
        if operation["status"] == "DONE":
            return _outcome(operation)
        self._unfinished[instance.id] = (time.monotonic(), operation["name"])
        return None

    def _follow_operations(self, instances: Sequence[Instance], are_old: bool = False) -> dict[str, Refusal]:
        """Forgets these instances' operations that have ended, and returns the refusals among them.

        An old one that is not listed has expired. A new one may not show yet.
        """
        running = {self._unfinished[i.id][1]: i for i in instances if i.id in self._unfinished}
        operations = self._read("operations", _OPERATION_FIELDS, {key: i.zone for key, i in running.items()})
        refusals = {}
        for name, instance in running.items():
            operation = operations.get(name, {"status": "DONE"} if are_old else None)
            if isinstance(operation, dict) and operation["status"] == "DONE":
                del self._unfinished[instance.id]
                if refusal := _outcome(operation):
                    refusals[instance.id] = refusal
        return refusals

    def _read(self, collection: str, fields: str, zones: Mapping[str, str]) -> dict[str, Json | Refusal]:
        """By name, those that exist of the resources in `zones`. A get for each would use up the quota."""
        found: dict[str, Json | Refusal] = {}
        for zone in set(zones.values()):
            here = [name for name in zones if zones[name] == zone]
            for start in range(0, len(here), PATTERNS_PER_FILTER):
                some = here[start : start + PATTERNS_PER_FILTER]
                path, wanted = f"zones/{zone}/{collection}", f'name eq "{"|".join(some)}"'
                try:
                    found |= {each["name"]: each for each in self._api.list(path, f"name,{fields}", wanted)}
                except CloudError as error:
                    found |= dict.fromkeys(some, _refusal_of_one(error))
        return found


def _refusal_of_one(error: CloudError) -> Refusal:
    """Raises the error again, unless it is about one instance or about its zone alone."""
    if has_status(error, 404):
        return tagging.NOT_SHOWN
    if has_status(error, 412):
        return _CHANGED
    if has_status(error, 400, 500, 503):
        return error.refusal
    raise error


def _outcome(operation: Json) -> Refusal | None:
    if operation.get("httpErrorStatusCode") == 412:
        return _CHANGED
    return next(iter(refusals_of([operation])), None)
