"""Tags instances with their node, job, account and user. Each takes one call, as no two share a node."""

import re
from collections.abc import Sequence

from slurm_burst.backends import tagging
from slurm_burst.backends.ec2.api import Api, tag_list
from slurm_burst.backends.ec2.errors import ApiError
from slurm_burst.backends.ec2.instances import is_young, read_tags
from slurm_burst.backends.ec2.offline import MOST_TAGS
from slurm_burst.backends.ec2.policy import ALLOW_TAGGING
from slurm_burst.backends.rate_limiter import RateLimiter
from slurm_burst.backends.tags import UsageTags, distinct_value
from slurm_burst.backends.types import Cause, CloudError, Instance, OwnerTags, Refusal

_ABOUT_AN_INSTANCE = ("InvalidInstanceID", "InvalidID", "InvalidParameterValue", "TagLimitExceeded")
_LONGEST_VALUE = 256
# EC2 itself takes any character, but a control character would make its listings unreadable as XML.
# Its bills are opened in spreadsheets, so a value does not start as a formula does either.
_UNSAFE = re.compile(r"^(?i:aws:)|^\W|[^\w+=.:/@ -]| \Z")


def tag_value(text: str) -> str:
    return distinct_value(text, _UNSAFE.sub("_", text), _LONGEST_VALUE)


def tag(
    api: Api, limiter: RateLimiter, owner_tags: OwnerTags, wanted: Sequence[tagging.Change]
) -> dict[str, Refusal]:
    wanted = tagging.shuffled(wanted)
    count = limiter.take_up_to(len(wanted))
    now, paced = wanted[:count], {instance.id: tagging.PACED for instance, _ in wanted[count:]}
    try:
        tags_by_id = read_tags(api, [instance.id for instance, _ in now])
    except CloudError as error:
        return {instance.id: error.refusal for instance, _ in wanted}

    def tag_one(instance: Instance, usage: UsageTags) -> Refusal | None:
        # The tags that start with aws: do not count against the limit.
        present = {k: v for k, v in tags_by_id.get(instance.id, {}).items() if not k.startswith("aws:")}
        if instance.id not in tags_by_id or (not present and is_young(instance)):
            return tagging.NOT_SHOWN
        # Tags that look right are written all the same, since EC2 may not show our last change yet.
        return tagging.why_not_to_tag(present, owner_tags, MOST_TAGS) or _write(api, instance, usage)

    return paced | tagging.tag_each(now, tag_one)


def _write(api: Api, instance: Instance, usage: UsageTags) -> Refusal | None:
    """An empty value blanks its tag, so that the policy need not allow ec2:DeleteTags."""
    tags = {key: tag_value(text) for key, text in usage.items()}
    try:
        api.call("create_tags", Resources=[instance.id], Tags=tag_list(tags))
    except ApiError as error:
        if error.refusal.lacks == "permission":
            # AWS's own message is long, and ends in an encoded one.
            message = f"{error.code}: ec2:CreateTags is denied; {ALLOW_TAGGING}"
            raise CloudError(Cause.MISCONFIGURED, message, lacks="permission") from error
        if not error.code.startswith(_ABOUT_AN_INSTANCE):
            raise
        return tagging.NOT_SHOWN if error.code == "InvalidInstanceID.NotFound" else error.refusal
    return None
