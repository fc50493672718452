"""Groups the waking nodes that lack an instance by the job that they must be launched for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from slurm_burst.plan.pairs import Pair, Phase, Stage, names_stranger
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import Job


@dataclass(frozen=True, slots=True)
class Demand:
    wanting: tuple[Pair, ...]
    jobs: tuple[Job, ...]  # all on those nodes
    wide: Job | None = None  # the job, if it has more than one of our nodes
    peers: tuple[Pair, ...] = ()  # its nodes that already have an instance

    @property
    def family(self) -> int:
        """The array that it belongs to, or its job; 0 for nodes that were powered up by hand."""
        return self.jobs[0].array_id if self.jobs else 0


def gather(world: World, pairs: Mapping[str, Pair]) -> list[Demand]:
    """Small families first, so that they do not starve behind a burst."""
    wanting = {
        name: pair
        for name, pair in pairs.items()
        if pair.phase is Phase.WAKING
        and pair.stage is Stage.NONE
        # Slurm ignores a host that booted before it asked for the node. ResumeRate can make it ask late.
        and "POWERING_UP" in pair.node.state
        and name not in world.launching
        and not (world.blind and names_stranger(world, pair.node))
    }
    jobs = {job.id: job for pair in wanting.values() for job in world.jobs_on(pair.node)}
    demands = []
    unsure = world.blind or bool(world.memory.uncounted)
    for job in sorted(jobs.values(), key=lambda job: (-len(job.nodes), job.id)):
        ours = [pairs[name] for name in job.nodes if name in pairs]
        configured = sum(name in world.config.resource_of for name in job.nodes)
        if max(len(ours), configured) < 2:
            continue
        own = tuple(wanting.pop(pair.node.name) for pair in ours if pair.node.name in wanting)
        peers = tuple(pair for pair in ours if pair.stage in (Stage.NEW, Stage.BOOTING, Stage.SERVING))
        # A node that is in flight, between instances or not yet seen has yet to show where the rest must go.
        settled = {pair.node.name for pair in (*own, *peers)}
        unsettled = any(p.phase is Phase.WAKING or unsure for p in ours if p.node.name not in settled)
        if own and not unsettled and len(ours) >= configured:
            on_them = {other.id: other for pair in own for other in world.jobs_on(pair.node)}
            demands.append(Demand(own, tuple(on_them.values()), job, peers))
    demands += [Demand((pair,), tuple(world.jobs_on(pair.node))) for pair in wanting.values()]
    sizes: Counter[int] = Counter()
    for demand in demands:
        sizes[demand.family] += len(demand.wanting)
    return sorted(demands, key=lambda demand: (sizes[demand.family], demand.family))
