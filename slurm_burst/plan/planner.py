"""One pass's decisions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from slurm_burst.plan import aliases, binding, failing, holds, jobs, losses, sweep, unreachable, upkeep
from slurm_burst.plan.actions import Action
from slurm_burst.plan.launches import Launcher
from slurm_burst.plan.old_runs import OldRuns
from slurm_burst.plan.pairs import Pair, pair_up
from slurm_burst.plan.reservations import reconcile_reservations
from slurm_burst.plan.rules import apply_rules
from slurm_burst.plan.supply import Delay, Obstacle, Supply
from slurm_burst.plan.world import World


@dataclass(frozen=True)
class Plan:
    pairs: Mapping[str, Pair]
    set_aside: Mapping[str, Obstacle]  # by resource
    actions: list[Action] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)


def plan(world: World) -> Plan:
    pairs = pair_up(world)
    supply = Supply(world)
    blocked = holds.obstacles(world, supply)
    set_aside = {id: obstacle for id, obstacle in blocked.items() if obstacle.delay is not Delay.BRIEF}
    result = Plan(pairs, set_aside, errors=world.errors)
    old_runs = OldRuns(world, pairs)
    steps: list[Callable[[], Iterable[Action]]] = [
        lambda: jobs.follow_requeues(world, set_aside, old_runs),
        old_runs.plan,
        lambda: unreachable.end_unreachable(world, pairs),
        lambda: apply_rules(world, pairs.values()),
        lambda: losses.follow_losses(world),
        lambda: losses.count_losses(world, pairs, result.actions),
        lambda: holds.tend_idle_nodes(world, pairs, supply, blocked),
        lambda: binding.settle_launches(world, pairs),
        lambda: binding.bind(world, pairs),
        lambda: binding.prompt_slurm(world, pairs),
        lambda: Launcher(world, pairs, supply).plan(),
        lambda: upkeep.drain_outdated(world, pairs, supply),
        lambda: aliases.requeue_jobs_without_aliases(world),
        lambda: failing.shield_unstarted_jobs(world, result.actions),
        lambda: reconcile_reservations(world),
        lambda: jobs.review_comments(world, set_aside) if world.review_jobs else (),
        lambda: sweep.sweep_orphans(world, pairs),
        lambda: sweep.finish_retired(world, pairs),
        lambda: sweep.sweep_groups(world),
    ]
    # A fault in launching must not stop instances from being terminated, nor the reverse.
    for action in world.each(steps, lambda step: step()):
        result.actions.append(action)
    return result
