"""Gives new instances their nodes, and settles launches whose answer never came."""

from collections.abc import Iterator, Mapping

from slurm_burst.plan.actions import AbandonLaunch, Action, Bind, RepeatLaunch, Retire, Unbind
from slurm_burst.plan.fitting import address_kind
from slurm_burst.plan.pairs import Pair, Phase, Stage, names_stranger
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import Binding
from slurm_burst.text import span

# A node that waits longer is held back by ResumeRate.
_PROMPT_FOR = 4


def bind(world: World, pairs: Mapping[str, Pair]) -> Iterator[Action]:
    """A job's instances get their names only when it has them all. Until then they can be taken back."""
    complete: dict[int, bool] = {0: True}

    def bind_one(pair: Pair) -> Iterator[Action]:
        tracked = pair.tracked
        if not tracked or pair.phase is not Phase.WAKING:
            return
        kind = address_kind(world.config, world.memory, tracked.instance)
        address = tracked.instance.addresses.get(kind)
        timeout = (pair.resource or world.config).boot_timeout
        if not address:
            if world.now - tracked.since > timeout:
                yield Retire(tracked.id, f"it had no {kind} address after {span(timeout)}", failed_boot=True)
            return
        if tracked.job not in complete:
            complete[tracked.job] = _has_all_instances(world, pairs, tracked.job)
        doubtful = world.blind and names_stranger(world, pair.node)
        if complete[tracked.job] and not doubtful:
            jobs = tuple(job.id for job in world.jobs_on(pair.node))
            yield Bind(Binding(pair.node.name, address, tracked.id, tracked.instance.type), jobs)

    yield from world.each((pair for pair in pairs.values() if pair.stage is Stage.NEW), bind_one)


def _has_all_instances(world: World, pairs: Mapping[str, Pair], job_id: int) -> bool:
    job = world.jobs.get(job_id)
    nodes = job.nodes if job and job.active else ()
    return not any(
        pair.phase is Phase.WAKING and pair.stage in (Stage.NONE, Stage.BROKEN, Stage.RETIRED)
        for name in nodes
        if (pair := pairs.get(name))
    )


def prompt_slurm(world: World, pairs: Mapping[str, Pair]) -> Iterator[Action]:
    """Slurm overlooks for 10 s a node that it allocates in the second of a power-save scan.

    An update of any node brings on the next scan.
    """
    for pair in pairs.values():
        if pair.phase is Phase.WAKING and pair.stage is Stage.NONE and "POWERED_DOWN" in pair.node.state:
            if any(1 <= world.now - job.started_at < _PROMPT_FOR for job in world.jobs_on(pair.node)):
                yield Unbind(pair.node.name)
                return


def settle_launches(world: World, pairs: Mapping[str, Pair]) -> Iterator[Action]:
    for token, launch in world.memory.launches.items():
        if launch.abandoned_at or token in world.memory.calling:
            continue
        if launch.source not in world.config.sources:
            yield AbandonLaunch(token, "its source has left the config")
        elif not any(name in pairs and pairs[name].phase is Phase.WAKING for name in launch.nodes):
            yield AbandonLaunch(token, "its nodes no longer wait for it")
        elif world.now >= launch.retry_at:
            yield RepeatLaunch(token, "its outcome is unknown")
