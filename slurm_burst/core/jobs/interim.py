"""The plan of a pass that lacks jobs that it needs, while Slurm's queue is still being read.

Instances are terminated all the same, and nodes whose own jobs are known still get instances. Whatever takes
a job off its nodes waits for the queue, since later steps of the planner must go with it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from slurm_burst.core import effects, events
from slurm_burst.core.capacity.supply import Delay, Supply
from slurm_burst.core.decisions import Decision, PlanningError, for_each
from slurm_burst.core.instances import binding, faulty, orphans, rules, termination
from slurm_burst.core.instances.record import Fault
from slurm_burst.core.jobs.budget_check import BudgetCheck
from slurm_burst.core.jobs.capacity_check import CapacityCheck
from slurm_burst.core.jobs.index import JobsNeeded
from slurm_burst.core.jobs.old_runs import OldRuns
from slurm_burst.core.jobs.one_region import OneRegion
from slurm_burst.core.jobs.taking_back import TakenBack
from slurm_burst.core.launches import groups, pending
from slurm_burst.core.launches.batching import LaunchPlanner
from slurm_burst.core.nodes import availability, features, prompts, stalls
from slurm_burst.core.overflow.following import follow_assignments
from slurm_burst.core.planner import Plan
from slurm_burst.core.snapshot import Snapshot

Step = Callable[[], Iterable[Decision]]

_JOB_CHANGES = (
    *(effects.AllowRequeue, effects.CancelJob, effects.ExcludeNodes, effects.HoldJob, effects.RequeueJob),
    *(effects.StartJobAfter, events.JobRequeued),
)


def moves_a_job(decision: object) -> bool:
    """Whether the decision changes where or when a job runs."""
    if isinstance(decision, effects.SetNodeState):
        return decision.state == "DOWN"
    if isinstance(decision, events.InstanceRetired):
        return decision.fault is Fault.BROKEN
    return isinstance(decision, _JOB_CHANGES)


def plan_meanwhile(snapshot: Snapshot) -> Plan:
    """Never raises JobsNeeded."""
    supply = Supply(replace(snapshot, job_index=None))
    blockers = supply.blockers()
    # One node that needs the jobs must not hold up the others.
    each_node = [replace(snapshot, pairs={name: p}) for name, p in snapshot.pairs.items() if p.record]
    steps: list[Step] = [
        OldRuns(snapshot).note_down_instances,
        *(partial(_tend_instance, one) for one in each_node),
        lambda: availability.tend_switched_off_nodes(snapshot, supply, blockers),
        lambda: pending.follow_launches(snapshot),
        lambda: binding.bind_instances(snapshot),
        lambda: features.set_active_features(snapshot),
        lambda: prompts.prompt_slurm(snapshot),
        lambda: _launch(snapshot),
        lambda: follow_assignments(snapshot, OldRuns(snapshot)),
        lambda: orphans.retire_orphans(snapshot),
        lambda: termination.terminate_retired(snapshot),
        lambda: groups.delete_empty_groups(snapshot),
    ]
    decided = list(for_each(steps, _whole_or_not_at_all))
    return Plan(
        events=[each for each in decided if isinstance(each, events.Event)],
        effects=[each for each in decided if not isinstance(each, events.Event | PlanningError)],
        blocked={id: blocker for id, blocker in blockers.items() if blocker.delay is not Delay.BRIEF},
        committed=supply.budget.commitments(),
        errors=[each.error for each in decided if isinstance(each, PlanningError)],
        balances=supply.budget.balances(),
    )


def _tend_instance(snapshot: Snapshot) -> Iterator[Decision]:
    yield from faulty.take_over_drains(snapshot)
    yield from stalls.end_stalled_instances(snapshot)
    yield from rules.apply_rules(snapshot)


def _launch(snapshot: Snapshot) -> Iterator[Decision]:
    if snapshot.job_index:
        supply, taken_back = Supply(snapshot), TakenBack(snapshot)
        yield from OneRegion(snapshot, taken_back).take_back_jobs()
        yield from CapacityCheck(snapshot, supply, taken_back).plan()
        check = BudgetCheck(snapshot, supply, taken_back)
        yield from check.plan()
        yield from LaunchPlanner(snapshot, supply).plan(taken_back.ids | check.lacking_grants)


def _whole_or_not_at_all(step: Step) -> list[Decision]:
    try:
        decisions = list(step())
    except JobsNeeded:
        return []
    # Only the planner gives a node's Reason its final form.
    gives_reason = any(isinstance(each, effects.SetNodeState) and each.slurm_reason for each in decisions)
    return [] if gives_reason or any(map(moves_a_job, decisions)) else decisions
