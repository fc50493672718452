"""Finds ports that a firewall blocks: slurmd's by connecting to it, and srun's from the nodes' own reports.

Registering takes only a connection from the node, so Slurm gives jobs to a node that it cannot reach.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from slurm_burst.daemon import backoffs
from slurm_burst.daemon.context import Context
from slurm_burst.plan.memory import FailedProbes, PortProblem, Tracked
from slurm_burst.plan.pairs import Pair, Phase, Stage
from slurm_burst.plan.reasons import cannot_reach_srun
from slurm_burst.slurm.types import OURS

# One batch is out at a time, which keeps well below the usual limit of 1,024 open files.
_BATCH = 250
_SECOND_TRY_AFTER = 2
_LATER_TRIES_AFTER = 10
# How long `status` goes on showing a blocked port. The next instance is likely to meet the same firewall.
_SHOWN_FOR = 900
# The same for a node that was reachable before, and so is more likely to have died.
_SHOWN_BRIEFLY = 30


class FirewallChecks:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._probing = False
        self._drained: set[str] = set()  # nodes whose report about srun has been told

    def after_pass(self, pairs: Mapping[str, Pair]) -> None:
        memory, now = self._context.memory, self._context.now
        memory.port_problems = {key: each for key, each in memory.port_problems.items() if each.until > now}
        self._note_srun_reports(pairs)
        doubtful = {p.tracked.id: p for p in pairs.values() if p.tracked and _is_in_doubt(p)}
        memory.failed_probes = {id: each for id, each in memory.failed_probes.items() if id in doubtful}
        if not self._probing:
            due = sorted((id for id in doubtful if self._next_probe(id) <= now), key=self._next_probe)
            self._probe([doubtful[id] for id in due[:_BATCH]])

    def _next_probe(self, id: str) -> float:
        failed = self._context.memory.failed_probes.get(id)
        if not failed:
            return self._context.memory.instances[id].reached_at + _LATER_TRIES_AFTER
        return failed.last_at + (_LATER_TRIES_AFTER if failed.confirmed else _SECOND_TRY_AFTER)

    def _probe(self, pairs: Sequence[Pair]) -> None:
        if not pairs:
            return
        ports = self._context.ports
        default = int(ports.slurm.settings()["SlurmdPort"])
        targets = [(pair.node.address, pair.node.port or default) for pair in pairs]
        with suppress(RuntimeError):  # the host is out of threads, so the next pass tries again
            ports.runner.submit(partial(ports.try_ports, targets), partial(self._probed, pairs, targets))
            self._probing = True

    def _probed(self, pairs: Sequence[Pair], targets: Sequence[tuple[str, int]], errors: list[str]) -> None:
        context = self._context
        self._probing = False
        context.changed = True
        newly_blocked: dict[str, list[str]] = {}
        for pair, (_, port), error in zip(pairs, targets, errors, strict=True):
            tracked = context.memory.instances.get(pair.tracked.id) if pair.tracked else None
            if not tracked or tracked.retired:
                continue
            words = f"the controller cannot reach slurmd on port {port} ({error})"
            if not error:
                self._note_success(tracked)
            elif self._note_failure(tracked, words):
                newly_blocked.setdefault(words, []).append(pair.node.name)
        for words, nodes in newly_blocked.items():
            context.tell("port", words, nodes, level="warning")

    def _note_success(self, tracked: Tracked) -> None:
        memory = self._context.memory
        memory.failed_probes.pop(tracked.id, None)
        if not memory.failed_probes:
            memory.port_problems.pop((tracked.resource, "slurmd"), None)
        if not tracked.reached_at:
            backoffs.count_boot_success(self._context, tracked)
        memory.instances[tracked.id] = replace(tracked, reached_at=self._context.now)

    def _note_failure(self, tracked: Tracked, words: str) -> bool:
        """Returns whether this is the second in a row, which is when a failure begins to count."""
        memory, now = self._context.memory, self._context.now
        earlier = memory.failed_probes.get(tracked.id)
        memory.failed_probes[tracked.id] = FailedProbes(words, now, bool(earlier))
        if earlier:
            until = now + (_SHOWN_BRIEFLY if tracked.reached_at else _SHOWN_FOR)
            memory.port_problems[tracked.resource, "slurmd"] = PortProblem(words, until)
        return bool(earlier and not earlier.confirmed)

    def _note_srun_reports(self, pairs: Mapping[str, Pair]) -> None:
        context = self._context
        drained = [p for p in pairs.values() if cannot_reach_srun(p.node) and p.node.out_of_service]
        for pair in drained:
            words = f"a node {pair.node.reason.removeprefix(OURS)}"
            if pair.node.name not in self._drained and pair.resource:
                context.tell("port", words, [pair.node.name], level="warning")
                problem = PortProblem(words, context.now + _SHOWN_FOR)
                context.memory.port_problems[pair.resource.id, "srun"] = problem
        self._drained = {pair.node.name for pair in drained}


def _is_in_doubt(pair: Pair) -> bool:
    """True from a node's registration until one probe succeeds, and whenever Slurm gets no answer from it."""
    if pair.phase is not Phase.UP or pair.stage not in (Stage.BOOTING, Stage.SERVING):
        return False
    assert pair.tracked
    return pair.node.has_address and (not pair.tracked.reached_at or "NOT_RESPONDING" in pair.node.state)
