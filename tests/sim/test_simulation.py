"""A quick batch of seeds, and proof that the simulation notices a broken daemon."""

from dataclasses import replace

import pytest

from slurm_burst.backends.types import Status
from slurm_burst.core.money.budget import Budget
from slurm_burst.daemon import launching, observer, tracking
from slurm_burst.plan import rules, sweep
from slurm_burst.plan.actions import Retire
from slurm_burst.plan.old_runs import OldRuns
from tests.sim.simulation import Simulation, violation


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_every_promise_holds_through_a_storm_of_faults(first):
    assert list(filter(None, map(violation, range(first, first + 50)))) == []


def test_a_seed_tells_the_same_story_each_time():
    stories = [], []
    for story in stories:
        Simulation(7, trace=story.append).run()
    assert stories[0] == stories[1] != []


def first_violation(start=0):
    """`start` only saves time, where few seeds show the fault."""
    return next(filter(None, map(violation, range(start, start + 1000))), "none")


def test_it_catches_a_launch_that_is_repeated_with_a_new_token(monkeypatch):
    call = launching.call

    def with_a_new_token(context, token, repeat):
        if repeat:
            token = launching.prepare(context, context.memory.launches.pop(token), "again")
            context.ports.journal.save(context.memory)
        call(context, token, False)

    monkeypatch.setattr(launching, "call", with_a_new_token)
    assert ": 3: " in first_violation()


def test_it_catches_a_sweep_without_a_grace_time(monkeypatch):
    for module in (rules, sweep):
        monkeypatch.setattr(module, "after_grace", lambda world, tracked, why: [Retire(tracked.id, why)])
    assert ": 7: " in first_violation()


def test_it_catches_an_unlisted_instance_being_taken_for_dead(monkeypatch):
    track = observer.track

    def without_a_second_witness(context, location, instances):
        dead = [replace(i, status=Status.GONE) if i.status is Status.MISSING else i for i in instances]
        track(context, location, dead)

    monkeypatch.setattr(observer, "track", without_a_second_witness)
    assert first_violation(start=200).split(": ")[1] in ("3", "4", "7", "8")


def test_it_catches_a_budget_that_forgets_what_the_pass_has_planned(monkeypatch):
    monkeypatch.setattr(Budget, "commit", lambda budget, commitment, since=0: None)
    assert ": 8: " in first_violation()


def test_it_catches_a_requeue_hold_that_is_not_renewed(monkeypatch):
    monkeypatch.setattr(OldRuns, "plan", lambda old_runs: ())
    assert ": overlap: " in first_violation()


def test_it_catches_an_outage_that_is_billed(monkeypatch):
    billed = tracking._billed

    def until_noticed(context, tracked):
        context.memory.last_seen[tracked.id] = context.now
        return billed(context, tracked)

    monkeypatch.setattr(tracking, "_billed", until_noticed)
    assert ": spend: " in first_violation()
