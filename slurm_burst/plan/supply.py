"""Which offerings can serve a request now, and if none can, why not."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Cause, Offering
from slurm_burst.config.model import Resource
from slurm_burst.plan.commitments import budget_of, is_spend_in_doubt
from slurm_burst.plan.memory import Backoff, backoff_key
from slurm_burst.plan.world import World
from slurm_burst.text import clock_time, printable

# An API that was unreachable this often is no longer waited for.
_PATIENT_STRIKES = 3


class Delay(Enum):
    BRIEF = "brief"  # seconds: the nodes keep waking
    POLICY = "policy"  # a budget or a pause: jobs that cannot be requeued keep waiting
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Obstacle:
    delay: Delay
    words: str
    until: float | None = None

    def __str__(self) -> str:
        return self.words + (f"; next try {clock_time(self.until)}" if self.until else "")


@dataclass(frozen=True, slots=True)
class Offer:
    source: Source
    offerings: tuple[Offering, ...]
    price: float | None  # of the dearest

    @property
    def zones(self) -> set[str]:
        return {offering.zone for offering in self.offerings}


LOADING = Obstacle(Delay.BRIEF, "waiting for the cloud to be read")


def merge(obstacles: Sequence[Obstacle]) -> Obstacle:
    """The mildest decides, since one source is enough."""
    if LOADING in obstacles:
        return LOADING
    delay = next(d for d in Delay if any(obstacle.delay is d for obstacle in obstacles))
    words = list(dict.fromkeys(obstacle.words for obstacle in obstacles))
    text = " | ".join(printable(each, 520 // len(words)) for each in words)
    return Obstacle(delay, text, min((o.until for o in obstacles if o.until), default=None))


class Supply:
    def __init__(self, world: World) -> None:
        self._world = world
        self._offers: dict[tuple[str, int], Offer | Obstacle] = {}
        self.budget = budget_of(world)
        self.spend_in_doubt = is_spend_in_doubt(world)

    def gate(self, resource: Resource) -> Obstacle | None:
        """What stops a resource whatever its sources have. An elapsed breaker lets one probe through."""
        memory = self._world.memory
        if memory.paused:
            return Obstacle(Delay.POLICY, f"launches are paused ({memory.paused})")
        breaker = memory.breakers.get(resource.id)
        if breaker and breaker.tripped_at:
            words = f"{resource.id} is stopped after boot failures, the last: {breaker.words}"
            return Obstacle(Delay.REFUSED, words, breaker.until)
        return None

    def probe_due(self, resource: Resource) -> bool:
        breaker = self._world.memory.breakers.get(resource.id)
        return bool(breaker and 0 < breaker.until <= self._world.now and not self._world.memory.paused)

    def offer(self, source: Source, size: int, until: float = 0.0) -> Offer | Obstacle:
        """For `size` instances in one zone, which are needed until `until`."""
        if (source.key, size) not in self._offers:
            self._offers[source.key, size] = self._look(source, min(size, source.limits().per_call))
        offer = self._offers[source.key, size]
        if isinstance(offer, Offer) and source.windowed:
            closes_at = min(offering.closes_at for offering in offer.offerings)
            if until > closes_at:
                words = f"{source.title}: the job would outlive the reserved time, to {clock_time(closes_at)}"
                return Obstacle(Delay.REFUSED, words, closes_at)
        return offer

    def _look(self, source: Source, size: int) -> Offer | Obstacle:
        now, memory = self._world.now, self._world.memory
        if whole := self._backoff(source, None, size):
            return _from_backoff(source, whole)
        catalog = memory.catalogs.get(source.key)
        budgeted = self.budget.covers(source.queue)
        if not catalog or (budgeted and (self.spend_in_doubt or not catalog.priced)):
            return LOADING
        if budgeted and memory.uncounted:
            if memory.uncounted <= memory.listed | memory.unusable or self._world.blind:
                return LOADING
            return Obstacle(Delay.POLICY, f"the budget cannot count the instances in {min(memory.uncounted)}")
        usable, obstacles = {}, []
        for offering, price in zip(catalog.offerings, catalog.prices, strict=True):
            if backoff := self._backoff(source, offering, size):
                obstacles.append(_from_backoff(source, backoff))
            elif now < offering.opens_at:
                words = f"{source.title}: its reserved time has not begun"
                obstacles.append(Obstacle(Delay.REFUSED, words, offering.opens_at))
            elif now >= offering.closes_at:
                obstacles.append(Obstacle(Delay.REFUSED, f"{source.title}: its reserved time is over"))
            elif budgeted and price is None:
                words = f"{source.title}: a budget needs a price for {offering.type}; set price_per_hour"
                obstacles.append(Obstacle(Delay.REFUSED, words))
            else:
                usable[offering] = price
        if usable:
            prices = [price for price in usable.values() if price is not None]
            return Offer(source, tuple(usable), max(prices, default=None))
        if not obstacles:
            return Obstacle(Delay.REFUSED, f"{source.title}: none of its types is offered in its zones")
        return Obstacle(obstacles[0].delay, obstacles[0].words, merge(obstacles).until)

    def _backoff(self, source: Source, offering: Offering | None, size: int) -> Backoff | None:
        backoff = self._world.memory.backoffs.get(backoff_key(source.key, offering))
        return backoff if backoff and backoff.until > self._world.now and size >= backoff.size else None


def _from_backoff(source: Source, backoff: Backoff) -> Obstacle:
    patient = backoff.cause is Cause.UNREACHABLE and backoff.strikes <= _PATIENT_STRIKES
    size = f" for {backoff.size} at once" if backoff.size > 1 else ""
    words = f"{source.title}: {backoff.cause.value}{size}: {backoff.words}"
    return Obstacle(Delay.BRIEF if patient else Delay.REFUSED, words, backoff.until)
