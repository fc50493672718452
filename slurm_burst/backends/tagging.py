"""How the built-in backends change usage tags: which instances they leave alone, and at what pace."""

import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from slurm_burst.backends.interface import Finding, KeyPath
from slurm_burst.backends.tags import OUR_TAGS, USAGE_TAGS, UsageTags, identity_in
from slurm_burst.backends.types import Cause, CloudError, Instance, OwnerTags, Refusal

Change = tuple[Instance, UsageTags]

PACED = Refusal(Cause.THROTTLED, "Paced: tags wait for their share of the cloud's rate limit")
NOT_SHOWN = Refusal(Cause.UNKNOWN, "NotFound: the cloud does not show the instance")
NOT_OURS = Refusal(Cause.MISCONFIGURED, "NotOurs: the instance lacks this cluster's tags")
# No instance is begun after this many seconds.
_LONGEST_CALL = 15
_THREADS = 8


def why_not_to_tag(present: Mapping[str, str], owner_tags: OwnerTags, most_tags: int) -> Refusal | None:
    """Why an instance with these tags must be left as it is, or None if it may be tagged."""
    if identity_in(present, owner_tags.cluster)["owner"] != owner_tags.owner:
        return NOT_OURS
    # We write all of them at once, so only some of them are somebody else's work.
    if 0 < len(used := [key for key in USAGE_TAGS if key in present]) < len(USAGE_TAGS):
        return Refusal(Cause.MISCONFIGURED, f"TagInUse: something else has set {', '.join(used)}")
    if len({*present, *USAGE_TAGS}) > most_tags:
        message = f"TooManyTags: the instance has {len(present)} tags, and the cloud allows {most_tags}"
        return Refusal(Cause.MISCONFIGURED, message)
    return None


def room_findings(own_tags: int, most_tags: int) -> list[Finding]:
    """A warning if instances can be launched with this many of the admin's tags, but not tagged later."""
    room = most_tags - len(OUR_TAGS) - len(USAGE_TAGS)
    if not room < own_tags <= room + len(USAGE_TAGS):
        return []
    problem = f"{own_tags} tags may leave no room to tag instances with their node, job, account and user"
    return [Finding("warning", ("tags",), problem, f"keep at most {room}")]


def template_findings(
    of_template: Collection[str], of_source: Collection[str], most_tags: int, key: KeyPath
) -> list[Finding]:
    """Warnings about the keys of a template's own tags, which its instances get beside the source's."""
    if used := [name for name in USAGE_TAGS if name in of_template]:
        problem = f"the template sets {', '.join(used)}, which slurm-burst needs to tag who uses an instance"
        return [Finding("warning", key, problem, "rename the template's tag")]
    if room_findings(len(of_source), most_tags):
        return []  # The offline check has said so.
    together = len({*of_template, *of_source}.difference(OUR_TAGS))
    return [replace(finding, key=key) for finding in room_findings(together, most_tags)]


def shuffled(wanted: Sequence[Change]) -> list[Change]:
    """In a new order each time, so that those that keep failing cannot use up every turn of the others."""
    return random.sample(wanted, len(wanted))


def tag_each(
    wanted: Sequence[Change], tag_one: Callable[[Instance, UsageTags], Refusal | None]
) -> dict[str, Refusal]:
    """Tags several at a time, and returns the refusals by id.

    `tag_one` returns a refusal that is about its instance. A CloudError from it refuses all that are left.
    """
    deadline = time.monotonic() + _LONGEST_CALL
    failures: list[Refusal] = []

    def attempt(change: Change) -> Refusal | None:
        if failures:
            return failures[0]
        if time.monotonic() > deadline:
            return PACED
        try:
            return tag_one(*change)
        except CloudError as error:
            failures.append(error.refusal)
            return error.refusal

    with ThreadPoolExecutor(_THREADS, thread_name_prefix="tag") as pool:
        answers = zip(wanted, pool.map(attempt, wanted), strict=True)
        return {instance.id: refusal for (instance, _), refusal in answers if refusal}
