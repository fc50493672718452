"""What the instances and launches that exist already will cost."""

from collections import Counter

from slurm_burst.core.money.budget import Budget, Commitment, has_monthly_limit
from slurm_burst.plan.world import World

# A gap this short in what is known of an instance is not worth holding launches for.
_SHORT_GAP = 300


def budget_of(world: World) -> Budget:
    """The budget, with the spend so far, the running instances and the launches in flight counted."""
    now, memory = world.now, world.memory
    budget = Budget(now, world.config, memory.ledger.spent(now))
    if not budget.has_limits:
        return budget
    listed = Counter(tracked.instance.token for tracked in memory.instances.values())
    for tracked in memory.instances.values():
        if tracked.price and not tracked.halted_at:
            resource = world.config.resources.get(tracked.resource)
            until = max(now, tracked.keep_until)
            if resource and not tracked.retired:
                jobs_end = memory.needed_until.get(tracked.node, now)
                until = budget.end_of(resource, tracked.node, jobs_end, booted=bool(tracked.registered_at))
            # The ledger stops counting one that its cloud does not know, though it may run on.
            budget.commit(Commitment(tracked.queue, tracked.price, until), since=tracked.missing_since)
    for token, launch in memory.launches.items():
        unlisted = max(0, len(launch.nodes) - listed[token])
        until = now if launch.abandoned_at else launch.needed_until
        budget.commit(Commitment(launch.resource.partition("/")[0], (launch.price or 0) * unlisted, until))
    return budget


def is_spend_in_doubt(world: World) -> bool:
    """Whether the spend includes an outage for instances that the clouds have yet to be asked about."""
    memory = world.memory
    if world.now - memory.slurm_since >= world.config.sync.settle_time or not has_monthly_limit(world.config):
        return False
    return any(
        not tracked.billed_until and memory.last_seen.get(id, world.now) < world.now - _SHORT_GAP
        for id, tracked in memory.instances.items()
    )
