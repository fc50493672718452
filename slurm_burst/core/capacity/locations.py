"""Follows each location through its listings, from its first use until nothing of ours can be left there."""

from dataclasses import replace
from enum import Enum

from slurm_burst.backends.types import Cause, Listing, Location, Refusal, Status
from slurm_burst.core import reasons
from slurm_burst.core.capacity import backoffs
from slurm_burst.core.capacity.record import LONGEST_LISTING_LAG, LocationRecord, LocationState
from slurm_burst.core.events import HousekeepingDue, InstancesListed, TookCharge
from slurm_burst.core.instances import tracking
from slurm_burst.core.update import Update


class LocationStep(Enum):
    """What can happen to a location."""

    LISTED_WHOLE = "listed whole"
    LISTED_IN_PART = "listed in part"
    LISTING_FAILED = "listing failed"
    GIVEN_UP = "given up"
    NEW_DAEMON = "new daemon"


# By step, the state before it and the state after. In any other state, the step changes nothing.
TRANSITIONS = {
    LocationStep.LISTED_WHOLE: dict.fromkeys(LocationState, LocationState.LISTED),
    LocationStep.LISTED_IN_PART: dict.fromkeys(LocationState, LocationState.UNLISTED),
    LocationStep.LISTING_FAILED: dict.fromkeys(
        (LocationState.UNLISTED, LocationState.LISTED), LocationState.FAILING
    ),
    LocationStep.GIVEN_UP: {LocationState.FAILING: LocationState.UNUSABLE},
    LocationStep.NEW_DAEMON: {
        LocationState.LISTED: LocationState.UNLISTED,
        LocationState.UNUSABLE: LocationState.FAILING,
    },
}


def apply(record: LocationRecord, step: LocationStep) -> LocationRecord:
    """The record after the step."""
    return replace(record, state=TRANSITIONS[step].get(record.state, record.state))


def note_use(update: Update, location: Location) -> None:
    locations = update.state.capacity.locations
    locations[location] = replace(locations.get(location, LocationRecord()), used_at=update.now)


def note_recipes(update: Update) -> None:
    update.state.capacity.recipes |= {key: source.recipe for key, source in update.config.sources.items()}


def take_over(update: Update, event: TookCharge) -> None:
    capacity = update.state.capacity
    capacity.paused, capacity.paused_for = event.paused, dict(event.paused_for)
    capacity.recipes = dict(event.recipes)
    note_recipes(update)
    for location in set(event.locations).difference(capacity.used_locations):
        note_use(update, location)
    for location, record in capacity.locations.items():
        is_uncounted = bool(record.used_at) if event.may_lack_instances else record.is_uncounted
        capacity.locations[location] = replace(
            apply(record, LocationStep.NEW_DAEMON), is_uncounted=is_uncounted
        )


def note_listing(update: Update, event: InstancesListed) -> None:
    if isinstance(event.answer, Refusal):
        _note_failure(update, event.location, event.answer)
    else:
        _note_instances(update, event.location, event.answer)


def _note_instances(update: Update, location: Location, listing: Listing) -> None:
    capacity, is_whole = update.state.capacity, not listing.unreachable_zones
    old = capacity.locations.get(location, LocationRecord())
    if old.state in (LocationState.FAILING, LocationState.UNUSABLE):
        backoffs.end_after_outage(update, location)
    record = apply(old, LocationStep.LISTED_WHOLE if is_whole else LocationStep.LISTED_IN_PART)
    update.needs_pass |= is_whole and old.state is not LocationState.LISTED
    ours = [instance for instance in listing.instances if instance.owner == update.owner]
    tracking.track(update, location, ours)
    if any(instance.status is not Status.GONE for instance in ours):
        record = replace(record, used_at=update.now)
    if record.is_uncounted and is_whole and update.now >= update.state.nodes.recovering_until:
        sources = {instance.source for instance in ours} & update.config.sources.keys()
        if all(key in capacity.offerings and capacity.offerings[key].priced for key in sources):
            record, update.needs_pass = replace(record, is_uncounted=False), True
    foreign = sum(each.owner != update.owner and each.status is not Status.GONE for each in listing.instances)
    if foreign and not old.foreign_instances:
        update.log("foreign", reasons.ANOTHER_CLUSTER(location=str(location), count=foreign), level="warning")
    capacity.locations[location] = replace(record, foreign_instances=foreign)


def _note_failure(update: Update, location: Location, refusal: Refusal) -> None:
    capacity, configured = update.state.capacity, update.config.locations
    left = [
        record.instance for record in update.state.instances.records.values() if record.location == location
    ]
    if not left and location not in configured and location not in capacity.locations:
        return  # it was forgotten during this listing
    record = apply(capacity.locations.get(location, LocationRecord()), LocationStep.LISTING_FAILED)
    # One that has left the config may never answer again, as when its credentials have moved. If the config
    # reaches the same account in another way, that listing has taken over what still runs.
    is_replaced = any(other.place == location.place and capacity.is_listed(other) for other in configured)
    if location not in configured and refusal.cause is Cause.MISCONFIGURED and (is_replaced or not left):
        if left and record.state is not LocationState.UNUSABLE:
            ids = ", ".join(instance.id for instance in left)
            update.log(
                "location",
                reasons.INSTANCES_OUT_OF_REACH(location=str(location), instances=ids),
                level="warning",
            )
        record = apply(record, LocationStep.GIVEN_UP)
        if update.now >= update.state.nodes.recovering_until:
            tracking.track(update, location, [replace(instance, status=Status.MISSING) for instance in left])
            update.needs_pass |= record.is_uncounted
            record = replace(record, is_uncounted=False)
    capacity.locations[location] = record


def forget_old(update: Update, event: HousekeepingDue) -> None:
    state, config = update.state, update.config
    capacity, records = state.capacity, state.instances.records.values()
    if all(map(capacity.is_listed, config.locations)) and not capacity.uncounted_locations:
        keys = {*config.sources, *(record.instance.source for record in records)}
        capacity.recipes = {key: recipe for key, recipe in capacity.recipes.items() if key in keys}
    in_use = {*config.locations, *(record.location for record in records)}
    in_use |= {launch.location for launch in state.launches.records.values()}
    in_use |= {location for location, _ in state.launches.groups}
    for location, record in list(capacity.locations.items()):
        is_empty = capacity.is_known(location) and record.used_at <= update.now - LONGEST_LISTING_LAG
        if location not in in_use and not record.is_uncounted and (is_empty or not record.used_at):
            del capacity.locations[location]
            if record.state is LocationState.UNUSABLE:
                update.log("location", reasons.LOCATION_FORGOTTEN(location=str(location)), level="warning")
