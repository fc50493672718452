"""Joins the gate to the engine."""

from contextlib import suppress
from functools import partial

from slurm_burst.core.effects import SetNodeState
from slurm_burst.core.jobs.capacity_check import guarded_at_gate, watched_at_gate
from slurm_burst.core.nodes.regions import Regions
from slurm_burst.daemon.engine import Engine
from slurm_burst.daemon.passes import Pass
from slurm_burst.gate.keeper import Gatekeeper
from slurm_burst.slurm.types import SlurmError


def attach(gate: Gatekeeper, engine: Engine) -> None:
    engine.at_gate, engine.decider.jobs_at_gate = gate.waiting, gate.waiting_jobs
    engine.quick_check.waiting, engine.quick_check.release = gate.nodes_by_job, gate.release
    engine.on_pass.insert(0, partial(_release_jobs, gate, engine))  # first, since jobs wait for it


def _release_jobs(gate: Gatekeeper, engine: Engine, done: Pass) -> None:
    with suppress(SlurmError):
        gate.heed(engine.context.ports.slurm.settings())
    snapshot, guarded = done.snapshot, guarded_at_gate(done.snapshot)
    watched = Regions(snapshot).up_beside_another_region() | watched_at_gate(snapshot) | guarded
    seen = (snapshot.nodes if snapshot.aliases_lost_at else watched, done.jobs_as_of)
    # The next pass may free these for a job before it updates the gate.
    changed = {each.node for each in done.plan.effects if isinstance(each, SetNodeState)}
    changed.update(name for name, node in snapshot.nodes.items() if node.powered and node.out_of_service)
    gate.update(done.fresh_nodes, snapshot.now, watched | changed, seen, guarded, done.plan.unchecked)
