"""Labels instances with their node, job, account and user.

setLabels replaces all of an instance's labels. So they are read first and sent back with their fingerprint,
and Compute Engine refuses the change if anyone has changed them in between.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from slurm_burst.backends import tagging
from slurm_burst.backends.gce import names
from slurm_burst.backends.gce.api import Api, Json, message
from slurm_burst.backends.gce.deletion import start_of_minute
from slurm_burst.backends.gce.errors import has_status, refusals_of
from slurm_burst.backends.gce.offline import MOST_LABELS
from slurm_burst.backends.rate_limiter import RateLimiter
from slurm_burst.backends.tags import UsageTags
from slurm_burst.backends.types import Cause, CloudError, Instance, OwnerTags, Refusal

# Instances a minute. Of the usual 1,500 writes, deletions may take 1,200, and this leaves 200 for launches.
_PER_MINUTE = 100
# The seconds before each look at a running operation. They are few, since each uses the quota of reads.
_PAUSES = (1, 3)
_REMEMBERED_FOR = 3600
_RUNNING = Refusal(Cause.UNKNOWN, "Running: Compute Engine is still changing the instance's labels")
_CHANGED = Refusal(Cause.THROTTLED, "conditionNotMet: something else has just changed the instance's labels")


class Labeller:
    """The changes of usage labels in one region, with the operations that were not seen to end."""

    def __init__(self, api: Api, owner_tags: OwnerTags) -> None:
        self._api = api
        self._owner_labels = replace(owner_tags, cluster=names.distinct_label(owner_tags.cluster))
        self._limiter = RateLimiter(_PER_MINUTE, _PER_MINUTE / 60, clock=start_of_minute)
        self._unfinished: dict[str, tuple[float, Json]] = {}

    def tag(self, wanted: Sequence[tagging.Change]) -> dict[str, Refusal]:
        for name, (started_at, _) in self._unfinished.copy().items():
            if started_at < time.monotonic() - _REMEMBERED_FOR:
                self._unfinished.pop(name, None)
        return tagging.tag_each(tagging.shuffled(wanted), self._tag_one)

    def _tag_one(self, instance: Instance, usage: UsageTags) -> Refusal | None:
        if not self._limiter.take_up_to(1):
            return tagging.PACED
        try:
            # An earlier change that ended after this one would undo it.
            return _RUNNING if self._is_changing(instance) else self._change(instance, usage)
        except CloudError as error:
            if has_status(error, 404):
                return tagging.NOT_SHOWN
            if has_status(error, 412):
                return _CHANGED
            # These are about one instance, or about its zone alone.
            if has_status(error, 400, 500, 503):
                return error.refusal
            raise

    def _is_changing(self, instance: Instance) -> bool:
        _, earlier = self._unfinished.get(instance.id, (0, {}))
        if earlier and (operation := self._api.operation(earlier)) and operation["status"] != "DONE":
            return True
        self._unfinished.pop(instance.id, None)
        return False

    def _change(self, instance: Instance, usage: UsageTags) -> Refusal | None:
        vm = self._api.get("Instances", zone=instance.zone, instance=instance.id)
        present = vm.get("labels", {})
        if refusal := tagging.why_not_to_tag(present, self._owner_labels, MOST_LABELS):
            return refusal
        labels = present | {key: names.distinct_label(text) for key, text in usage.items()}
        if labels == present:
            return None
        body = {"labels": labels, "labelFingerprint": vm["labelFingerprint"]}
        operation = self._api.start(
            "Instances",
            "set_labels",
            zone=instance.zone,
            instance=instance.id,
            instances_set_labels_request_resource=message("InstancesSetLabelsRequest", body),
        )
        self._unfinished[instance.id] = (time.monotonic(), {key: operation[key] for key in ("name", "zone")})
        for pause in _PAUSES:
            if operation["status"] != "DONE":
                time.sleep(pause)
                operation = self._api.operation(operation) or operation
        if operation["status"] != "DONE":
            return _RUNNING
        self._unfinished.pop(instance.id, None)
        if operation.get("httpErrorStatusCode") == 412:
            return _CHANGED
        return next(iter(refusals_of([operation])), None)
