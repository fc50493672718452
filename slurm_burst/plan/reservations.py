"""Keeps a Slurm reservation from the end of a resource's reserved capacity, so that no job runs into it."""

from collections.abc import Iterator

from slurm_burst.plan.actions import Action, Reserve
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import RESERVATION_PREFIX, Reservation


def reconcile_reservations(world: World) -> Iterator[Action]:
    """Also deletes those of resources that have been renamed or removed."""
    found = world.memory.reservations
    if found is None:
        return
    wanted: dict[str, Reservation | None] = dict.fromkeys(found)
    for id, resource in world.config.resources.items():
        name, source = RESERVATION_PREFIX + id.replace("/", "-"), resource.sources[0]
        if not source.windowed:
            continue
        if catalog := world.memory.catalogs.get(source.key):
            closes_at = max((offering.closes_at for offering in catalog.offerings), default=0.0)
            nodes = frozenset(node for node in resource.node_names if node in world.nodes)
            wanted[name] = Reservation(nodes, closes_at) if nodes and closes_at else None
        else:
            # Until its window is known, any reservation may be all that keeps jobs out of its end.
            names = frozenset(resource.node_names)
            wanted |= {key: each for key, each in found.items() if not names.isdisjoint(each.nodes)}
    # New ones come first, so that a renamed resource is never without one.
    for name in sorted(wanted, key=lambda name: wanted[name] is None):
        if not _alike(wanted[name], found.get(name), world.now):
            yield Reserve(name, wanted[name])


def _alike(wanted: Reservation | None, found: Reservation | None, now: float) -> bool:
    if not wanted or not found:
        return wanted is found
    # Slurm keeps whole seconds, and starts no reservation in the past.
    same_start = abs(wanted.start - found.start) < 1 or max(wanted.start, found.start) <= now
    return wanted.nodes == found.nodes and (same_start or wanted == found)
