"""Keeps launches away from what a cloud has refused, for a time that doubles with each repeat."""

from collections.abc import Iterable
from dataclasses import replace

from slurm_burst.backends.types import Cause, Location, Offering, Refusal
from slurm_burst.backoff import doubled
from slurm_burst.core import reasons
from slurm_burst.core.capacity.record import Backoff, backoff_key
from slurm_burst.core.events import HousekeepingDue, RetryOrdered
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.core.reason import Reason
from slurm_burst.core.update import Update
from slurm_burst.text import printable

# An API that cannot be reached is usually back within seconds.
_FIRST_IF_UNREACHABLE = 2
_BY_CAUSE = {
    Cause.NO_CAPACITY: reasons.NO_CAPACITY,
    Cause.OVER_QUOTA: reasons.OVER_QUOTA,
    Cause.THROTTLED: reasons.THROTTLED,
    Cause.MISCONFIGURED: reasons.MISCONFIGURED,
    Cause.UNREACHABLE: reasons.CLOUD_UNREACHABLE,
    Cause.UNKNOWN: reasons.OUTCOME_UNKNOWN,
}
_BY_LACK = {"credentials": reasons.NO_CREDENTIALS, "permission": reasons.NO_PERMISSION}


def reason_for(refusal: Refusal, source_title: str, size: int = 1) -> Reason:
    code = _BY_LACK.get(refusal.lacks) if refusal.cause is Cause.MISCONFIGURED else None
    return (code or _BY_CAUSE[refusal.cause])(source=source_title, size=size, message=refusal.message)


def back_off(
    update: Update,
    source: str,
    offerings: Iterable[Offering | None],
    refusal: Refusal,
    size: int,
    asked_at: float,
) -> None:
    """Starts or lengthens a back-off for each offering. None stands for the whole source."""
    now, backoffs, sync = update.now, update.state.capacity.backoffs, update.config.sync
    first = _FIRST_IF_UNREACHABLE if refusal.cause is Cause.UNREACHABLE else sync.backoff
    refusal = replace(refusal, message=printable(refusal.message), offerings=frozenset())
    for offering in offerings:
        key = backoff_key(source, offering)
        old = backoffs.get(key)
        if old and old.until > now and old.size <= size:
            continue  # launches that were in flight together count once
        count = (
            old.failure_count + (asked_at >= old.until) if old and old.refusal.cause is refusal.cause else 1
        )
        until = now + doubled(first, count - 1, sync.max_backoff)
        backoffs[key] = Backoff(source, offering, refusal, size, count, now, until)


def back_off_location(update: Update, location: Location, refusal: Refusal, asked_at: float) -> None:
    for key in _sources_in(update, location):
        back_off(update, key, [None], refusal, 1, asked_at)


def avoid_offering_of(update: Update, reclaimed: InstanceRecord) -> None:
    """The cloud took the instance back before it had booted, so it has no room for another like it."""
    instance = reclaimed.instance
    if known := update.state.capacity.offerings.get(instance.source):
        refusal = Refusal(Cause.NO_CAPACITY, instance.message)
        back_off(update, instance.source, known.like(instance), refusal, 1, reclaimed.requested_at)


def end_after_success(
    update: Update, source: str, offerings: Iterable[Offering], size: int, asked_at: float
) -> None:
    backoffs = update.state.capacity.backoffs
    for offering in (None, *offerings):
        key = backoff_key(source, offering)
        if (old := backoffs.get(key)) and old.size <= size and old.since <= asked_at:
            del backoffs[key]


def end_after_outage(update: Update, location: Location) -> None:
    """The location's API answers again, so there is no need to wait out the back-off."""
    backoffs = update.state.capacity.backoffs
    for key in _sources_in(update, location):
        if (old := backoffs.get(key)) and old.refusal.cause in (Cause.UNREACHABLE, Cause.UNKNOWN):
            del backoffs[key]


def clear(update: Update, event: RetryOrdered) -> None:
    capacity = update.state.capacity
    keys = {source.key for id in event.resources for source in update.config.resources[id].sources}
    capacity.backoffs = {key: each for key, each in capacity.backoffs.items() if each.source not in keys}
    capacity.breakers = {id: each for id, each in capacity.breakers.items() if id not in event.resources}


def forget_old(update: Update, event: HousekeepingDue) -> None:
    capacity, config = update.state.capacity, update.config
    capacity.breakers = {id: each for id, each in capacity.breakers.items() if id in config.resources}
    capacity.backoffs = {
        key: backoff
        for key, backoff in capacity.backoffs.items()
        if backoff.source in config.sources and update.now - backoff.until < config.sync.max_backoff
    }


def _sources_in(update: Update, location: Location) -> list[str]:
    return [key for key, source in update.config.sources.items() if source.location == location]
