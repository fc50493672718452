"""Reads the clouds again and again, and hands each answer to the core as an event."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from slurm_burst import prices
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Cause, Health, Instance, Listing, Location, Offering, Refusal, Status
from slurm_burst.core import events, reasons
from slurm_burst.core.instances.console import failure_in
from slurm_burst.core.instances.fitting import address_kind
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.core.reason import Reason
from slurm_burst.core.update import LogEntry
from slurm_burst.daemon.context import Context
from slurm_burst.daemon.reads import ReadKey, Reads

# Listing this many instances a second stays under a tenth of either cloud's read quota.
_LISTED_PER_SECOND = 500
_IDLE_INTERVAL = 60
_OFFERINGS_INTERVAL = 300
_PRICES_INTERVAL = 3600
_GROUPS_INTERVAL = 600
_CONSOLE_INTERVAL = 10
_EXTRA_DESCRIPTIONS = 4


def _error_in(answer: object) -> Reason | None:
    return reasons.CLOUD_ERROR(message=answer.message) if isinstance(answer, Refusal) else None


class CloudPoller:
    """Starts each read of the clouds when it is due."""

    def __init__(self, context: Context) -> None:
        self._context, self._reads = context, Reads(context)
        self._unlisted: dict[Location, set[str]] = defaultdict(
            set
        )  # instances that the last listing left out
        self._awaited_since: dict[Location, dict[str, float]] = defaultdict(dict)  # by instance

    @property
    def has_listed(self) -> bool:
        """Whether each location has answered, or failed to, at least once."""
        return all(key in self._reads.finished_at for key in self._reads.running if key[0] == "list")

    def refresh(self) -> None:
        """Makes every read due."""
        self._reads.finished_at.clear()
        self._awaited_since.clear()

    def poll(self) -> float:
        """Starts the reads that are due, and returns when the next one is."""
        state, self._reads.next_due = self._context.state, math.inf
        by_location: dict[Location, list[InstanceRecord]] = {
            each: [] for each in sorted(state.capacity.used_locations)
        }
        for record in state.instances.records.values():
            by_location.setdefault(record.location, []).append(record)
        for source in self._context.config.sources.values():
            by_location.setdefault(source.location, [])
            self._poll_offerings(source)
            self._poll_prices(source)
        for location, records in by_location.items():
            self._poll_descriptions(location, records)
            self._poll_listing(location, records)
            self._poll_health(location, records)
            self._poll_consoles(location, records)
            self._poll_groups(location)
        return self._reads.next_due

    def ask_for_addresses(self) -> None:
        """Follows up on launches that have just been answered, so that the cloud can work during the pass."""
        state = self._context.state
        by_location = defaultdict(list)
        for record in state.instances.records.values():
            by_location[record.location].append(record)
        for location, records in by_location.items():
            self._poll_descriptions(location, records)

    def forget_ended(self) -> None:
        records = self._context.state.instances.records
        for key in [key for key in self._reads.finished_at if key[0] == "console" and key[1] not in records]:
            self._reads.forget(key)

    def _report(self, subject: str, location: Location, reason: Reason | None) -> None:
        """Accounts in one region share their subjects, so the reason says which it is."""
        context = self._context
        known = {*context.state.capacity.used_locations, *context.config.locations}
        if reason and any(other.place == location.place and other != location for other in known):
            access = ", ".join(f"{key} {value}" for key, value in location.access)
            reason = reasons.WITH_CREDENTIALS(cause=reason, access=access or "the default credentials")
        context.problems.report(subject, reason, about=location)

    def _report_source(self, prefix: str, source: Source, answer: object) -> None:
        reason = _error_in(answer) if source.key in self._context.config.sources else None
        self._context.problems.report(
            f"{prefix}{source.queue}/{source.resource} in {source.title}", reason, source.key
        )

    # Offerings and prices

    def _poll_offerings(self, source: Source) -> None:
        context, key, asked_at = self._context, ("offerings", source.key), self._context.now
        interval: float = _IDLE_INTERVAL if key in self._reads.failed else _OFFERINGS_INTERVAL
        if source.key not in context.state.capacity.offerings:
            backoff = context.state.capacity.backoffs.get(source.key)
            interval = backoff.until - backoff.since if backoff else 0

        def done(answer: list[Offering] | Refusal) -> None:
            self._report_source("", source, answer)
            context.apply(events.OfferingsRead(source, answer, asked_at))

        if self._reads.is_due(key, interval):
            self._reads.start(key, source.location, lambda backend: backend.offerings(source), done)

    def _poll_prices(self, source: Source) -> None:
        context, key = self._context, ("prices", source.key)
        known = context.state.capacity.offerings.get(source.key)
        interval = _IDLE_INTERVAL if key in self._reads.failed else _PRICES_INTERVAL

        def done(answer: dict[Offering, float] | Refusal) -> None:
            self._report_source("prices for ", source, answer if self._is_a_problem(source, answer) else None)
            context.apply(events.PricesRead(source, answer))

        if known and self._reads.is_due(key, interval if known.priced else 0):
            table, currency = context.config.price_table, context.config.currency
            find = partial(
                prices.find_prices, source=source, offerings=known.offerings, table=table, currency=currency
            )
            self._reads.start(key, source.location, find, done)

    def _is_a_problem(self, source: Source, answer: object) -> bool:
        """A price list that is out of reach matters only to a budget or a grant."""
        config = self._context.config
        if not isinstance(answer, Refusal) or source.key not in config.sources:
            return False
        return answer.cause is Cause.MISCONFIGURED or bool(config.limit_on(source.queue))

    # Instances

    def _poll_listing(self, location: Location, records: Sequence[InstanceRecord]) -> None:
        context, key = self._context, ("list", location)
        interval = max(context.config.sync.interval, len(records) / _LISTED_PER_SECOND)
        known = context.state.capacity.locations.get(location)
        is_quiet = not records and not (known and context.now - known.used_at <= 5 * _IDLE_INTERVAL)
        if is_quiet and key not in self._reads.failed:
            interval *= _IDLE_INTERVAL / 5
        if self._reads.is_due(key, interval):
            done = partial(self._got_listing, location, {record.id for record in records})
            self._reads.start(key, location, lambda backend: backend.list_instances(), done)

    def _got_listing(self, location: Location, expected: set[str], answer: Listing | Refusal) -> None:
        context = self._context
        context.apply(events.InstancesListed(location, answer))
        if isinstance(answer, Listing):
            zones = ", ".join(sorted(answer.unreachable_zones))
            self._report(str(location), location, reasons.CANNOT_LIST_ZONES(zones=zones) if zones else None)
            self._unlisted[location] = expected - {
                i.id for i in answer.instances if i.owner == context.owner_tags.owner
            }
        elif location in context.state.capacity.locations:
            self._report(str(location), location, reasons.CANNOT_LIST(message=answer.message))

    def _poll_descriptions(self, location: Location, records: Sequence[InstanceRecord]) -> None:
        """Follows, by id, the instances that something waits for and those that a listing left out."""
        now, key, reads = self._context.now, ("describe", location), self._reads
        left_out, since = self._unlisted[location], self._awaited_since[location]
        awaited = {record.id: record.instance for record in records if self._is_awaited(record)}
        unlisted = (
            {record.id: record.instance for record in records if record.id in left_out} if left_out else {}
        )
        has_news = bool(awaited.keys() - since.keys() or unlisted) and key not in reads.failed
        if not awaited and not unlisted:
            since.clear()
            return
        if has_news and key in reads.running:
            # The next launch's addresses need not wait for the last one's.
            new = [instance for id, instance in awaited.items() if id not in since]
            extra_keys = ((f"describe {number}", location) for number in range(_EXTRA_DESCRIPTIONS))
            if new and (free := next((each for each in extra_keys if each not in reads.running), None)):
                since.update(dict.fromkeys((instance.id for instance in new), now))
                self._describe(free, location, new)
            return
        age = now - max((since.get(id, now) for id in awaited), default=now)
        slowest = self._context.config.sync.interval
        interval = slowest if key in reads.failed else max(min(0.2 + age / 10, slowest), len(awaited) / 1000)
        if reads.is_due(key, 0 if has_news else interval):
            self._awaited_since[location] = {id: since.get(id, now) for id in awaited}
            left_out.clear()
            self._describe(key, location, list((awaited | unlisted).values()))

    def _describe(self, key: ReadKey, location: Location, instances: Sequence[Instance]) -> None:
        def done(answer: list[Instance] | Refusal) -> None:
            if not isinstance(answer, Refusal):
                self._context.apply(events.InstancesDescribed(location, answer))

        self._reads.start(key, location, lambda backend: backend.describe_instances(instances), done)

    def _is_awaited(self, record: InstanceRecord) -> bool:
        """Whether a node waits for the instance's address, or for its end."""
        state, status = self._context.state, record.instance.status
        if status in (Status.GONE, Status.MISSING):
            return False
        if record.is_retired:
            termination = state.instances.terminations.get(record.id)
            return status is Status.ENDING or bool(termination and termination.answered)
        if record.bound_at or not record.node:
            return False
        return (
            address_kind(self._context.config, state.capacity, record.instance)
            not in record.instance.addresses
        )

    def _poll_health(self, location: Location, records: Sequence[InstanceRecord]) -> None:
        key, subject = ("health", location), f"health checks in {location}"
        interval = max(self._context.config.sync.health_interval, 6 * len(records) / _LISTED_PER_SECOND)

        def done(asked: Sequence[Instance], answer: dict[str, Health] | Refusal) -> None:
            self._report(subject, location, _error_in(answer))
            if not isinstance(answer, Refusal):
                self._context.apply(
                    events.HealthRead(dict.fromkeys((each.id for each in asked), Health()) | answer)
                )

        if not records:
            self._report(subject, location, None)
        elif self._reads.is_due(key, interval):
            if running := [
                r.instance for r in records if r.instance.status is Status.RUNNING and not r.is_retired
            ]:
                self._reads.start(
                    key, location, lambda backend: backend.health(running), partial(done, running)
                )

    # Consoles

    def _poll_consoles(self, location: Location, records: Sequence[InstanceRecord]) -> None:
        """A node that cannot reach Slurm can only say so on its console. One per resource is watched."""
        oldest: dict[str, InstanceRecord] = {}
        for record in records:
            if record.console_wanted:
                self._read_console(location, record, 0)
            elif record.bound_at and not (record.registered_at or record.is_retired or record.boot_error):
                if record.bound_at < oldest.setdefault(record.resource, record).bound_at:
                    oldest[record.resource] = record
        interval = min(_CONSOLE_INTERVAL, 2 * self._context.config.sync.interval)
        for record in oldest.values():
            self._reads.finished_at.setdefault(("console", record.id), record.bound_at)
            self._read_console(location, record, interval)

    def _read_console(self, location: Location, record: InstanceRecord, interval: float) -> None:
        if self._reads.is_due(key := ("console", record.id), interval):
            done = partial(self._got_console, record)
            self._reads.start(key, location, lambda backend: backend.console(record.instance), done)

    def _got_console(self, asked: InstanceRecord, answer: str | Refusal) -> None:
        """The instance may be gone by now, since its termination does not wait long for this."""
        context, id = self._context, asked.id
        record = context.state.instances.records.get(id, asked)
        failure = failure_in(answer) if isinstance(answer, str) else None
        if record.console_wanted:
            if isinstance(answer, Refusal):
                reason = reasons.CONSOLE_UNREADABLE(instance=id, message=answer.message)
            elif not answer:
                reason = reasons.CONSOLE_EMPTY(instance=id)
            else:
                path = context.ports.save_console(record.node, id, answer)
                reason = reasons.CONSOLE_SAVED(instance=id, path=path)
                if failure:
                    reason = reasons.CONSOLE_SHOWS_FAILURE(instance=id, path=path, cause=failure)
            context.log(LogEntry("console", reason, nodes=[record.node]))
        context.apply(events.ConsoleRead(id, failure))

    # Placement groups

    def _poll_groups(self, location: Location) -> None:
        context, key, subject = self._context, ("groups", location), f"placement groups in {location}"

        def done(answer: list[str] | Refusal) -> None:
            # The permission is only asked of sites that use placement.
            grouped = (each for each in context.config.resources.values() if each.placement == "cluster")
            if any(source.location == location for resource in grouped for source in resource.sources):
                self._report(subject, location, _error_in(answer))
            if not isinstance(answer, Refusal):
                context.apply(events.GroupsListed(location, answer))

        if self._reads.is_due(
            key, _IDLE_INTERVAL if subject in context.problems.current else _GROUPS_INTERVAL
        ):
            self._reads.start(key, location, lambda backend: backend.list_groups(), done)
