"""Pauses of one queue or one cloud. The cloud `local` has the region east, and `aws` has west."""

import json
from types import SimpleNamespace

import pytest

from slurm_burst.backends.types import Offering
from slurm_burst.config.load import parse_config
from slurm_burst.core.capacity.supply import Blocker, Offer, Supply
from slurm_burst.daemon.metrics import Exporter
from slurm_burst.daemon.requests import Request
from slurm_burst.daemon.status_writer import StatusWriter
from slurm_burst.journal.shared import SharedFiles
from slurm_burst.reports.status_view import render
from slurm_burst.reports.waiting import causes_of_wait
from slurm_burst.setup.include import resume_timeouts
from slurm_burst.status import read_status
from tests.sim.promises import OWNER
from tests.sim.simulation import Simulation
from tests.sim.test_stories import DAY, source

WEST = {
    "cloud": "aws",
    "region": "us-west-2",
    "launch_template": "t",
    "instance_types": ["c6i.large"],
    "subnets": ["subnet-0a"],
    "price_per_hour": 1,
}


def two_clouds(directory=None, **settings):
    """The queue q falls back from east on west, and the queue p has only east."""
    queues = {
        "q": {"resources": {"a": {"nodes": "a[1-4]", "sources": [source(), WEST]}}},
        "p": {"resources": {"b": {"nodes": "b[1-2]", "sources": [source()]}}},
    }
    config = parse_config(json.dumps({"cluster": "sim", "queues": queues, **settings}).encode(), "sim.yaml")
    sim = Simulation(1, config=config)
    for name in ("b1", "b2"):
        sim.slurm.node[name].partition = "p"
    sim.slurm.resume_timeout = resume_timeouts(config)["q"]
    sim.clouds["west"].offerings = lambda source: [Offering("c6i.large", "a", "on-demand")]
    sim.backend = lambda location: sim.clouds["east" if location.cloud == "local" else "west"]
    if directory:
        (directory / "slurm-burst").mkdir()
        (directory / "slurm-burst/owner").write_text(OWNER)
        sim.shared = SharedFiles({"StateSaveLocation": str(directory)}, directory)
        sim.shared.admit = lambda settings, confirmed=False: ""
    return sim.start()


def order(sim, kind, scope="", *names, why="by ann"):
    kind = f"{kind}_scope" if scope else kind
    sim.host.request(Request(kind, sim.now, why=why, scope=scope, names=names))
    sim.advance(2)


def regions(job):
    return [machine.region for machine in job.machines] if job.state == "RUNNING" else []


def states_after_a_while(sim, *jobs):
    sim.advance(90)
    return [job.state for job in jobs]


def test_a_paused_queue_launches_nothing_and_says_why_while_the_others_go_on():
    sim = two_clouds()
    order(sim, "pause", "queue", "q", why="by ann: new image")
    paused, other = sim.slurm.submit("q", 1, DAY), sim.slurm.submit("p", 1, DAY)
    assert (states_after_a_while(sim, paused, other), len(sim.running())) == (["PENDING", "RUNNING"], 1)
    (cause,) = causes_of_wait(None, sim.slurm.jobs()[paused.id])
    assert cause.message() == "launches for queue q are paused (by ann: new image)"
    assert cause.code_names() == ["paused-for"]
    order(sim, "unpause", "queue", "q")
    assert states_after_a_while(sim, paused) == ["RUNNING"]
    assert [event.reason.message() for event in sim.events if event.kind == "control"] == [
        "launches are paused for queue q by ann: new image",
        "launches are unpaused for queue q by ann",
    ]


@pytest.mark.parametrize("settings", [{}, {"budget": {"per_month": 10000}}])
def test_a_resource_falls_back_from_a_paused_cloud_and_one_with_no_other_waits(settings):
    sim = two_clouds(**settings)
    earlier = sim.slurm.submit("q", 1, DAY, cpus=2)
    sim.advance(60)
    order(sim, "pause", "cloud", "local")
    falls_back, waits = sim.slurm.submit("q", 1, DAY, cpus=2), sim.slurm.submit("p", 1, DAY)
    sim.advance(90)
    assert [regions(job) for job in (earlier, falls_back, waits)] == [["east"], ["west"], []]
    assert (earlier.restarts, falls_back.restarts) == (0, 0)
    assert "launches for cloud local are paused (by ann)" in waits.comment
    order(sim, "unpause", "cloud", "local")
    assert states_after_a_while(sim, waits) == ["RUNNING"]


def test_a_job_that_was_given_a_warm_node_of_a_paused_cloud_moves_whole_to_the_other():
    sim = two_clouds()
    sim.slurm.submit("q", 1, 10)
    sim.advance(70)
    order(sim, "pause", "cloud", "local")
    job = sim.slurm.submit("q", 2, DAY)
    sim.advance(200)
    assert (regions(job), len(sim.clouds["east"].machines)) == (["west", "west"], 1)


def test_the_supply_shows_each_pause_to_whoever_plans():
    sim = two_clouds()
    sim.advance(10)
    order(sim, "pause", "cloud", "local")
    supply, (a, b) = Supply(sim.engine.last.snapshot), sim.config.resources.values()
    assert [type(supply.offer(each, 2)) for each in a.sources] == [Blocker, Offer]
    assert supply.blocker_of_resource(a) is None
    assert supply.blocker_of_resource(b).reason["scope"] == "cloud local"
    order(sim, "pause", "queue", "q")
    assert Supply(sim.engine.last.snapshot).blocker_of_resource(a).reason["scope"] == "queue q"


def test_a_paused_queue_sends_no_probe_after_boot_failures():
    sim = two_clouds(boot_timeout=30)
    sim.clouds["east"].faults.add("image hangs")
    sim.slurm.submit("p", 1, DAY)
    while not any(event.kind == "breaker" for event in sim.events):
        sim.advance(5)
    order(sim, "pause", "queue", "p")
    launched = len(sim.clouds["east"].machines)
    sim.advance(300)
    assert len(sim.clouds["east"].machines) == launched
    assert all("paused-for" in sim.slurm.node[name].reason for name in ("b1", "b2"))


def test_each_pause_ends_by_itself_and_a_plain_unpause_ends_them_all():
    sim = two_clouds()
    order(sim, "pause", "queue", "q", "p")
    order(sim, "pause")
    jobs = sim.slurm.submit("q", 1, DAY), sim.slurm.submit("p", 1, DAY)
    order(sim, "unpause", "queue", "q")
    assert states_after_a_while(sim, *jobs) == ["PENDING", "PENDING"]
    order(sim, "unpause", "cluster")
    assert states_after_a_while(sim, *jobs) == ["RUNNING", "PENDING"]
    order(sim, "unpause")
    assert states_after_a_while(sim, *jobs) == ["RUNNING", "RUNNING"]


@pytest.mark.parametrize("how", ["crash", "takeover"])
def test_pauses_outlast_the_daemon(tmp_path, how):
    sim = two_clouds(tmp_path)
    order(sim, "pause", "cloud", "local", why="by ann: no credits")
    order(sim, "pause", "queue", "p", why="by bob: new image")
    sim.stop_daemon(cleanly=False)
    if how == "takeover":
        sim.take_over(sim.hosts[1])
    sim.host.start_daemon()
    falls_back, waits = sim.slurm.submit("q", 1, DAY), sim.slurm.submit("p", 1, DAY)
    sim.advance(150)
    assert (regions(falls_back), len(sim.running())) == (["west"], 1)
    assert "queue p are paused (by bob: new image)" in waits.comment


def test_status_and_the_metrics_show_each_pause_with_its_note(tmp_path):
    sim = two_clouds()
    writer = StatusWriter(sim.engine, SimpleNamespace(state_dir=tmp_path, detached=False))
    exporter = Exporter(sim.engine, writer)

    def published():
        sim.advance(20)
        writer.publish()
        samples = (sample for family in exporter.collect() for sample in family.samples)
        ones = {(each.name, *each.labels.values()) for each in samples if each.value and "pause" in each.name}
        return read_status(tmp_path), ones

    order(sim, "pause", "cloud", "aws", why="by ann: no credits")
    status, ones = published()
    assert (status["health"], ones) == ("healthy", {("slurm_burst_paused_for", "cloud/aws")})
    order(sim, "pause", "queue", "p", why="by bob")
    status, ones = published()
    assert (status["health"], status["paused"], status["resources"]["p/b"]["codes"]) == (
        "degraded",
        "",
        ["paused-for"],
    )
    assert status["paused_for"] == [
        {"scope": "cloud", "name": "aws", "note": "by ann: no credits"},
        {"scope": "queue", "name": "p", "note": "by bob"},
    ]
    assert ones == {
        ("slurm_burst_paused_for", "cloud/aws"),
        ("slurm_burst_paused_for", "queue/p"),
        ("slurm_burst_resource_paused", "p/b"),
    }
    shown = render(status)
    assert "cloud aws are paused (by ann: no credits); `slurm-burst unpause --cloud aws` ends that" in shown
    assert "queue p are paused (by bob); `slurm-burst unpause --queue p` ends that" in shown
