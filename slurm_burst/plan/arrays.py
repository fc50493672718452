"""Slurm starts an array in waves of about 100 tasks, seconds apart. Several waves share a launch call."""

from collections import defaultdict
from collections.abc import Sequence

from slurm_burst.plan.demand import Demand
from slurm_burst.plan.world import World

_LONGEST_GATHERING = 30


def launching(world: World) -> set[int]:
    """Arrays with a call in flight. Waves that come meanwhile share the next one."""
    return {
        job.array_id
        for launch in world.memory.launches.values()
        if not launch.abandoned_at and not launch.together
        for id in launch.jobs
        if (job := world.jobs.get(id)) and job.array_task
    }


def gathering(world: World, demands: Sequence[Demand]) -> set[int]:
    """Arrays that Slurm is still starting, and whose next call would not yet double their nodes.

    So the first wave and the last never wait, and the array as a whole starts no later.
    """
    # Tasks that wait for nodes, a limit or their turn have a reason. These the scheduler did not get to.
    unreached = {
        job.array_id
        for job in world.jobs.values()
        if job.state == "PENDING" and job.holds_many_tasks and job.reason == "None"
    }
    wanting: dict[int, list[Demand]] = defaultdict(list)
    for demand in demands:
        if demand.family in unreached and not demand.wide:
            wanting[demand.family].append(demand)
    allocated: dict[int, set[str]] = defaultdict(set)
    for job in world.jobs.values() if wanting else ():
        if job.active and job.array_id in wanting:
            allocated[job.array_id].update(name for name in job.nodes if name in world.nodes)
    return {
        array
        for array, own in wanting.items()
        if 2 * len(own) < len(allocated[array])
        and all(
            job.array_id == array and world.now - job.started_at < _LONGEST_GATHERING
            for demand in own
            for job in demand.jobs
        )
    }
