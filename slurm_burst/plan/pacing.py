"""How many launches and instances a location can take in this pass."""

from collections import Counter

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Location
from slurm_burst.plan.memory import Bucket
from slurm_burst.plan.world import World

# An account's bucket may have been raised, so the model is believed only this long after a throttle.
_THROTTLE_MEMORY = 3600
_SMALL = 16


class Pace:
    def __init__(self, world: World) -> None:
        self._world = world
        launches = world.memory.launches
        self._calls = Counter(launches[token].location for token in world.memory.calling if token in launches)
        self._taken: Counter[Location] = Counter()

    def binds(self, source: Source) -> bool:
        bucket = self._world.memory.buckets.get(source.location, Bucket())
        recent = self._world.now - bucket.throttled_at < _THROTTLE_MEMORY
        return recent and source.limits().burst < float("inf")

    def take(self, source: Source, count: int, divisible: bool) -> int:
        """How many of `count` instances one call may ask for now; 0 means wait."""
        location, limits, now = source.location, source.limits(), self._world.now
        bucket = self._world.memory.buckets.get(location, Bucket())
        if now < bucket.pause_until or self._calls[location] >= limits.concurrent:
            return 0
        size = min(count, limits.per_call)
        if self.binds(source):
            size = min(size, int(limits.burst))
            tokens = int(limits.burst - bucket.used_at(now, limits.per_second)) - self._taken[location]
            # Waiting for a good share keeps the calls few, and costs nothing until the bucket is full.
            enough = (
                min(size, max(_SMALL, count // 2), max(1, int(limits.burst * 0.9))) if divisible else size
            )
            if tokens < enough:
                return 0
            size = min(size, tokens)
        self._calls[location] += 1
        self._taken[location] += size
        return size


def is_small(count: int) -> bool:
    return count <= _SMALL
