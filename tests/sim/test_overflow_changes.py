"""Overflow across a reload, and beside a long queue."""

import json
from dataclasses import replace

import pytest

from slurm_burst.config.load import parse_config
from slurm_burst.core.overflow.room import Room
from slurm_burst.core.planner import plan
from tests.sim.model_overflow import SITE
from tests.sim.test_overflow import AFTER, BOOT, Site
from tests.sim.test_stories import DAY, source


def config(has_overflow=True, **settings):
    queue = {"resources": {"a": {"nodes": "a[1-4]", "sources": source()}}}
    queue |= {"overflow": {"from": [SITE], "after": AFTER}} if has_overflow else {}
    return parse_config(
        json.dumps({"cluster": "sim", "queues": {"q": queue}, **settings}).encode(), "sim.yaml"
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"accounts": {"arts": {"total": 60}}}, {"accounts": {"physics": {"total": 60}}}),
        ({"accounts": {"arts": {"total": 60}}}, {"accounts": {"arts": {"total": 2}}}),
        ({"budget": {"per_month": 60}}, {"budget": {"per_month": 2}}),
    ],
    ids=["grant removed", "grant lowered", "budget lowered"],
)
def test_a_job_that_stops_fitting_during_the_boot_is_neither_started_nor_requeued(old, new):
    sim = Site(**old)
    job = sim.submit(account="arts")  # a day, at 1 an hour
    sim.advance(AFTER + 8)
    sim.reconfigure(config(**new))
    sim.advance(BOOT + 20)
    assert (job.state, job.restarts) == ("PENDING", 0)


def test_a_reload_without_overflow_takes_the_queue_off_a_job():
    sim = Site()
    job = sim.submit()
    sim.slurm.reserved = {"a1"}
    sim.advance(AFTER + BOOT + 10)
    assert job.added == "q"
    sim.reconfigure(config(has_overflow=False))
    sim.advance(90)
    sim.slurm.reserved = set()
    sim.advance(5)
    assert (job.state, job.added) == ("PENDING", "")


def test_a_full_queue_is_not_searched_again_for_each_time_limit(monkeypatch):
    nodes, jobs = 50, 200
    sim = Site(nodes=nodes, rule={"after": 0})
    for _ in range(nodes):
        sim.submit()
    sim.advance(BOOT + 30)
    assert len(sim.running()) == nodes
    for _ in range(jobs):
        sim.submit()
    snapshot, has_room, calls = sim.engine.decide().snapshot, Room.has_room, []
    waiting = [
        replace(each, job=replace(each.job, time_limit=DAY + 60 * number))
        for number, each in enumerate(snapshot.waiting.jobs)
    ]
    monkeypatch.setattr(Room, "has_room", lambda *arguments: calls.append(1) or has_room(*arguments))
    plan(replace(snapshot, waiting=replace(snapshot.waiting, jobs=waiting)))
    assert len(calls) < 5 * (nodes + jobs)
