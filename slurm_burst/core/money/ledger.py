"""The ledger of instance lifetimes, from which all spend is computed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import NamedTuple

_DAY = 86400


def month_of(now: float) -> tuple[float, float]:
    """The start and the end of the calendar month, in UTC."""
    return _month_of_day(now // _DAY)


@lru_cache(maxsize=64)  # each pass asks several times
def _month_of_day(day: float) -> tuple[float, float]:
    start = datetime.fromtimestamp(day * _DAY, timezone.utc).replace(day=1)
    return start.timestamp(), (start + timedelta(days=32)).replace(day=1).timestamp()


def kept_since(now: float) -> float:
    """The earliest end of a lifetime that the ledger needs. The day allows for a clock that is set back."""
    return month_of(now - _DAY)[0]


def cost_of(price_per_hour: float | None, seconds: float) -> float:
    """The cost of running for that long. An unknown price counts as nothing."""
    return (price_per_hour or 0.0) * max(0.0, seconds) / 3600


class Lifetime(NamedTuple):
    """The time for which one instance is billed, and its prices."""

    resource: str
    price: float | None  # per hour, since the last change
    start: float
    end: float = math.inf
    earlier_prices: tuple[tuple[float, float], ...] = ()  # oldest first: until when each held, and the price

    @property
    def queue(self) -> str:
        return self.resource.partition("/")[0]

    def cost(self, start: float, end: float) -> float:
        """The cost of its part in that period."""
        if not self.earlier_prices:  # each pass sums every open lifetime, and few have changed their price
            return cost_of(self.price, min(self.end, end) - max(self.start, start))
        return sum(cost_of(price, until - since) for price, since, until in self.stretches(start, end))

    def stretches(self, start: float, end: float) -> Iterator[tuple[float | None, float, float]]:
        """Its part in that period, cut where the price changed. Each has a price, a start and an end."""
        since, end = max(self.start, start), min(self.end, end)
        for changed_at, price in (*self.earlier_prices, (math.inf, self.price)):
            if since < (until := min(changed_at, end)):
                yield price, since, until
                since = until


@dataclass(frozen=True)
class CarriedSpend:
    """A month's spend up to some moment, as a total from a release that shared no lifetimes.

    It can include instances that only the other controller's journal has, so it is a floor for that period.
    """

    through: float = 0.0
    by_queue: Mapping[str, float] = field(default_factory=dict)


class Ledger:
    """The lifetimes of this month's instances, by id. Only the open ones take time to sum up."""

    def __init__(self, carried: CarriedSpend | None = None) -> None:
        self._carried = carried or CarriedSpend()
        self._lifetimes: dict[str, Lifetime] = {}
        self._open: dict[str, Lifetime] = {}
        self._month = (0.0, 0.0)
        # By queue, for `_month`.
        self._ended: defaultdict[str, float] = defaultdict(float)
        self._within_carried: defaultdict[str, float] = defaultdict(float)

    def get(self, id: str) -> Lifetime | None:
        return self._lifetimes.get(id)

    def record(self, id: str, lifetime: Lifetime) -> None:
        """Adds a lifetime, or replaces what was known of it."""
        if old := self._lifetimes.get(id):
            self._count(old, -1)
        self._lifetimes[id] = lifetime
        self._count(lifetime, 1)
        if lifetime.end == math.inf:
            self._open[id] = lifetime
        else:
            self._open.pop(id, None)

    def spent(self, now: float) -> dict[str, float]:
        """This month's spend so far, by queue."""
        if not self._month[0] <= now < self._month[1]:
            self._begin_month(now)
        spent = self._ended.copy()
        for lifetime in self._open.values():
            spent[lifetime.queue] += lifetime.cost(self._month[0], now)
        if self._month[0] <= self._carried.through < self._month[1]:
            for queue, amount in self._carried.by_queue.items():
                spent[queue] += max(0.0, amount - self._within_carried[queue])
        return {queue: amount for queue, amount in spent.items() if amount > 0}

    def _begin_month(self, now: float) -> None:
        self._month, since = month_of(now), kept_since(now)
        self._lifetimes = {id: each for id, each in self._lifetimes.items() if each.end >= since}
        self._ended.clear()
        self._within_carried.clear()
        for lifetime in self._lifetimes.values():
            self._count(lifetime, 1)

    def _count(self, lifetime: Lifetime, sign: int) -> None:
        if lifetime.end != math.inf:
            self._ended[lifetime.queue] += sign * lifetime.cost(*self._month)
        self._within_carried[lifetime.queue] += sign * lifetime.cost(self._month[0], self._carried.through)
