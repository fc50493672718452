"""Before 23.11, slurmctld keeps a job's node addresses (its alias list) only in memory.

After a restart or a takeover, `srun` in that job must resolve the nodes' names. The node script sees to that
once the job runs, which is too late for the first `srun` of a job that has yet to start.
"""

from collections.abc import Iterator

from slurm_burst.plan.actions import Action, RequeueJob, StartJobAfter
from slurm_burst.plan.failing import follow
from slurm_burst.plan.jobs import KILL_IN_FLIGHT
from slurm_burst.plan.world import World

_WHY = "slurmctld restarted while its nodes booted, and forgot their addresses"


def requeue_jobs_without_aliases(world: World) -> Iterator[Action]:
    """A new allocation has them again. The nodes and their instances stay."""
    for job in world.jobs.values() if world.aliases_lost_at else ():
        if job.state == "CONFIGURING" and job.batch and job.started_at <= world.aliases_lost_at:
            if not world.nodes.keys().isdisjoint(job.nodes):
                yield from follow(world, job, _WHY)
                yield RequeueJob(job, _WHY)
                # Slurm sets no hold of its own if all the job's nodes are booting.
                yield StartJobAfter(job, KILL_IN_FLIGHT, "Slurm's kill of its old copy may arrive late")
