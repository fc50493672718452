"""Ends an instance whose slurmd the controller cannot reach, as when a firewall drops its port."""

from collections.abc import Iterator, Mapping

from slurm_burst.plan.actions import Action, Retire
from slurm_burst.plan.failing import fail_node, follow
from slurm_burst.plan.pairs import Pair, Phase
from slurm_burst.plan.world import World


def end_unreachable(world: World, pairs: Mapping[str, Pair]) -> Iterator[Action]:
    """Our probes alone end nothing: slurmctld must get no answer either, and no job may be running there."""
    for pair in pairs.values() if world.memory.failed_probes else ():
        node, tracked = pair.node, pair.tracked
        failed = world.memory.failed_probes.get(tracked.id) if tracked else None
        if not tracked or tracked.retired or not failed or not failed.confirmed:
            continue
        if "NOT_RESPONDING" not in node.state or not tracked.alive:
            continue
        retire = Retire(tracked.id, failed.words, failed_boot=not tracked.reached_at, faulty=True)
        if pair.phase is Phase.FAILED and "DOWN" in node.state:
            yield retire  # as the rules would, which do not know the cause
        elif pair.phase is Phase.UP and all(job.state == "CONFIGURING" for job in world.jobs_on(node)):
            # One that was reachable before gets SlurmdTimeout to come back, unless a job cannot leave it.
            if not tracked.reached_at or ("COMPLETING" in node.state and world.is_silent(node)):
                yield retire
                for job in world.jobs_on(node) + world.jobs_leaving(node):
                    yield from follow(world, job, failed.words, waits_for=(tracked.id,))
                yield from fail_node(node, failed.words)
