"""The tags or labels that say whose an instance is, which launch made it and who uses it, on every cloud."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import TypedDict

from slurm_burst.backends.interface import LaunchRequest
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import OwnerTags

PREFIX = "slurm-burst-"
CLUSTER_TAG = f"{PREFIX}cluster"
OWNER_TAG = f"{PREFIX}owner"
LAUNCH_TAG = f"{PREFIX}launch"
SOURCE_TAG = f"{PREFIX}source"
GROUP_TAG = f"{PREFIX}group"
# These two are for people, and are never read back.
QUEUE_TAG = f"{PREFIX}queue"
RESOURCE_TAG = f"{PREFIX}resource"
# An instance with all of them has this many fewer tags left for the admin.
OUR_TAGS = (CLUSTER_TAG, OWNER_TAG, LAUNCH_TAG, SOURCE_TAG, GROUP_TAG, QUEUE_TAG, RESOURCE_TAG)
# These are set after the launch, so that the cloud's own bill can be split by them.
NODE_TAG = f"{PREFIX}node"
JOB_TAG = f"{PREFIX}job"
ACCOUNT_TAG = f"{PREFIX}account"
USER_TAG = f"{PREFIX}user"
USAGE_TAGS = (NODE_TAG, JOB_TAG, ACCOUNT_TAG, USER_TAG)


@dataclass(frozen=True, slots=True)
class UsageTags:
    """The node that an instance serves, and the job that has it alone. An empty value blanks its tag."""

    node: str
    job: str = ""
    account: str = ""
    user: str = ""

    def items(self) -> list[tuple[str, str]]:
        """Each tag's key, with its value as Slurm spells it."""
        return list(zip(USAGE_TAGS, astuple(self), strict=True))


class Identity(TypedDict):
    """The fields of an Instance that its tags give."""

    owner: str
    token: str
    source: str
    group: str


def ownership_tags(owner_tags: OwnerTags) -> dict[str, str]:
    """The two tags that make something ours."""
    return {CLUSTER_TAG: owner_tags.cluster, OWNER_TAG: owner_tags.owner}


def source_tags(cluster: str, source: Source) -> dict[str, str]:
    """Those of our tags that are known before any launch, and so can go into a template."""
    return {CLUSTER_TAG: cluster, QUEUE_TAG: source.queue, RESOURCE_TAG: source.resource}


def launch_tags(owner_tags: OwnerTags, request: LaunchRequest) -> dict[str, str]:
    """All of our tags for the instances of a launch. Put them on top of the source's own `tags`."""
    return {
        **source_tags(owner_tags.cluster, request.source),
        **ownership_tags(owner_tags),
        LAUNCH_TAG: request.token,
        SOURCE_TAG: request.source.key,
        **({GROUP_TAG: request.group} if request.group else {}),
    }


def identity_in(tags: Mapping[str, str], cluster: str) -> Identity:
    """What an instance's tags say of it. The owner counts only beside `cluster`, as the tag spells that."""
    return Identity(
        owner=tags.get(OWNER_TAG, "") if tags.get(CLUSTER_TAG) == cluster else "",
        token=tags.get(LAUNCH_TAG, ""),
        source=tags.get(SOURCE_TAG, ""),
        group=tags.get(GROUP_TAG, ""),
    )


def distinct_value(text: str, allowed: str, longest: int) -> str:
    """A tag's value that no other text gets. `allowed` is the text in the characters that the cloud takes.

    It is the text itself where the cloud takes that, and otherwise ends in a digest of the text.
    """
    if allowed == text and len(text) <= longest and not re.search(r"--[0-9a-f]{12}$", text):
        return text
    ending = f"--{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:12]}"
    return allowed[: longest - len(ending)] + ending
