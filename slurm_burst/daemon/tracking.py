"""Folds what a cloud says about instances into memory."""

from collections.abc import Iterable
from dataclasses import replace

from slurm_burst.backends.types import Instance, Location, Status
from slurm_burst.daemon.context import Context
from slurm_burst.plan.memory import Memory, Tracked

_HALTED = (Status.STOPPED, Status.GONE)


def price_of(memory: Memory, instance: Instance) -> float | None:
    catalog = memory.catalogs.get(instance.source)
    pairs = zip(catalog.offerings, catalog.prices, strict=True) if catalog else ()
    return next((price for o, price in pairs if (o.type, o.zone) == (instance.type, instance.zone)), None)


def fill_in_prices(memory: Memory) -> None:
    """An instance keeps the first price that was known for it."""
    for id, tracked in memory.instances.items():
        if tracked.price is None and (price := price_of(memory, tracked.instance)) is not None:
            memory.instances[id] = replace(tracked, price=price)


def track(context: Context, location: Location, instances: Iterable[Instance]) -> None:
    memory, now = context.memory, context.now
    in_config = {source.location for source in context.config.sources.values()}
    for instance in instances:
        known = memory.instances.get(instance.id)
        if known is None:
            if instance.id in memory.buried or instance.status in (Status.GONE, Status.MISSING):
                continue
            updated = discovered(context, location, instance)
        else:
            if known.location != location and known.location not in in_config:
                known = replace(known, location=location)  # the same region, by other credentials
            updated = _updated(known, instance)
        if updated.instance.status in _HALTED and not updated.halted_at:
            updated = replace(updated, halted_at=now)
        if (updated.instance.status is Status.MISSING) != bool(updated.missing_since):
            updated = replace(updated, missing_since=0.0 if updated.missing_since else now)
        if updated is not memory.instances.get(instance.id):
            memory.instances[instance.id] = updated
            context.changed = True


def discovered(context: Context, location: Location, instance: Instance) -> Tracked:
    source = context.config.sources.get(instance.source)
    launch = context.memory.launches.get(instance.token)
    price = price_of(context.memory, instance)
    return Tracked(
        instance,
        location,
        since=launch.started_at if launch else min(context.now, instance.launched_at),
        resource=f"{source.queue}/{source.resource}" if source else "",
        price=launch.price if launch and price is None else price,
    )


def _updated(known: Tracked, seen: Instance) -> Tracked:
    """Reads overtake one another, so an instance only ever moves towards its end."""
    old = known.instance
    if seen == old or old.status is Status.GONE:
        return known
    revived = seen.status in (Status.PENDING, Status.RUNNING) and old.status in (
        Status.ENDING,
        Status.STOPPED,
    )
    stale = revived or (seen.status, old.status) == (Status.PENDING, Status.RUNNING)
    merged = replace(
        old,
        status=old.status if stale else seen.status,
        addresses={**old.addresses, **seen.addresses},
        words=old.words or seen.words,
        reclaimed=old.reclaimed or seen.reclaimed,
    )
    return known if merged == old else replace(known, instance=merged)
