"""Decides each instance's price, and when its billed time starts and ends. money/ledger.py adds them up."""

import math
from dataclasses import replace

from slurm_burst.backends.types import Instance, Refusal, Status
from slurm_burst.core import events
from slurm_burst.core.capacity.record import Capacity
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.core.moments import shifted
from slurm_burst.core.update import Update


def listed_price(capacity: Capacity, instance: Instance) -> float | None:
    offerings = capacity.offerings.get(instance.source)
    return next(iter(offerings.like(instance).values()), None) if offerings else None


def billed(update: Update, record: InstanceRecord) -> InstanceRecord:
    """The record just after its cloud has shown it.

    Unless it runs, its lifetime ends at the cloud's own time, or else when it was last seen.
    """
    instance, last_seen = record.instance, update.state.instances.last_seen
    if instance.status in (Status.STOPPED, Status.GONE, Status.MISSING):
        # The cloud's clock is not ours, so its time counts only within what we know.
        end = max(last_seen.get(record.id, 0.0), record.billed_from, min(instance.ended_at, update.now))
    else:
        last_seen[record.id], end = update.now, 0.0
    return record if end == record.billed_until else replace(record, billed_until=end)


def fill_in_prices(update: Update, event: events.OfferingsRead | events.PricesRead) -> None:
    """A spot instance follows its source's prices. Any other keeps the first price that was known for it."""
    records = update.state.instances.records
    for id, record in records.items():
        if record.price is None or _follows(update, record, event):
            price = listed_price(update.state.capacity, record.instance)
            if price not in (None, record.price):
                records[id] = replace(record, price=price)


def _follows(update: Update, record: InstanceRecord, event: events.OfferingsRead | events.PricesRead) -> bool:
    """Whether the event has a fresh spot price for it, and the ledger is there to keep its earlier one."""
    return (
        isinstance(event, events.PricesRead)
        and not isinstance(event.answer, Refusal)
        and (record.instance.source, record.instance.capacity) == (event.source.key, "spot")
        and not record.billed_until
        and update.state.ledger.get(record.id) is not None
    )


def take_over(update: Update, event: events.LedgerRead) -> None:
    """The stored ledger wins over the records, since another daemon may have written it later."""
    instances = update.state.instances
    instances.last_seen, instances.inherited = dict(event.last_seen), dict(event.running)
    for id, record in instances.records.items():
        if known := event.lifetimes.get(id):
            end = known.end if known.end < math.inf else record.halted_at and record.billed_until
            price = record.price if known.price is None else known.price
            instances.records[id] = replace(record, price=price, billed_from=known.start, billed_until=end)


def drop_forgotten(update: Update, event: events.EndsWritten) -> None:
    update.state.instances.forgotten.clear()


def corrected(moment: float, event: events.BillingSetBack, now: float) -> float:
    return min(shifted(moment, -event.seconds, event.after), now)


def set_back(update: Update, event: events.BillingSetBack) -> None:
    instances, now = update.state.instances, update.now
    instances.last_seen = {id: corrected(at, event, now) for id, at in instances.last_seen.items()}
    for id, record in instances.records.items():
        start, end = corrected(record.billed_from, event, now), corrected(record.billed_until, event, now)
        instances.records[id] = replace(record, billed_from=start, billed_until=end)
