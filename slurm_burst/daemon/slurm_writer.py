"""One pass's changes to Slurm, in as few calls as possible. One that fails does not stop the others."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from slurm_burst.daemon.context import Context
from slurm_burst.plan import actions as act
from slurm_burst.plan.holds import BACK_IN_SERVICE
from slurm_burst.slurm.types import NodeChange, SlurmError, SlurmUnreachable

A = TypeVar("A")
K = TypeVar("K", bound=Hashable)

# A change rests on what Slurm said a moment ago. After this long the next pass decides it afresh.
_FRESH_FOR = 5
# Setting aside comes before releasing, and DOWN before the POWER_DOWN that follows it.
_ORDER: tuple[NodeChange, ...] = ("DOWN", "DRAIN", "POWER_DOWN", "IDLE", "RESUME", "POWER_UP")
_TOLD = {"DOWN": "set down", "DRAIN": "drained", "POWER_UP": "powered up"}
_BINDS_PER_PASS = 2000


def _grouped(items: Iterable[A], key: Callable[[A], K]) -> dict[K, list[A]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class SlurmWriter:
    def __init__(self, context: Context) -> None:
        self._context, self._slurm = context, context.ports.slurm
        self._deadline = context.now + _FRESH_FOR
        self._unreachable = False

    def _try(self, write: Callable[[], None], subject: str = "") -> bool:
        """Nodes and jobs move on after a read, so a refusal is a problem only with a `subject`."""
        if self._unreachable or self._context.now > self._deadline:
            self._context.changed |= not self._unreachable
            return False
        try:
            write()
        except SlurmError as error:
            # Later changes may rest on this one, as DOWN does on allowing a requeue.
            self._unreachable = isinstance(error, SlurmUnreachable)
            if subject:
                self._context.problem(subject, str(error))
            else:
                self._context.tell("slurm", str(error))
            return False
        if subject:
            self._context.problem(subject, "")
        return True

    def allow_requeue(self, actions: Sequence[act.AllowRequeue], allowed: bool) -> None:
        jobs = {action.job.id: action.job for action in actions if action.allowed == allowed}
        if not jobs or self._unreachable:
            return
        # Allowing, changing the nodes and forbidding again belong together, however late.
        self._deadline = math.inf
        self._try(partial(self._slurm.allow_requeue, list(jobs.values()), allowed))
        self._deadline = self._context.now + _FRESH_FOR

    def requeue(self, actions: Sequence[act.RequeueJob]) -> None:
        if jobs := {action.job.id: action.job for action in actions}:
            self._try(partial(self._slurm.requeue, list(jobs.values())))

    def hold(self, actions: Sequence[act.HoldJob]) -> None:
        for why, group in _grouped(actions, lambda action: action.why).items():
            if self._try(partial(self._slurm.hold, [action.job for action in group])):
                self._context.tell("held", why, jobs=(action.job.id for action in group), level="warning")

    def unbind(self, actions: Sequence[act.Unbind]) -> None:
        if actions:
            self._try(partial(self._slurm.unbind, [action.node for action in actions]))

    def change_nodes(self, actions: Sequence[act.ChangeNode]) -> None:
        groups = _grouped(actions, lambda action: (action.state, action.reason, action.why))
        # Many losses have a reason each, but can share the power-down.
        power_down = [action.node for action in actions if action.state == "POWER_DOWN"]
        for state in _ORDER:
            if state == "POWER_DOWN":
                if power_down:
                    self._try(partial(self._slurm.change_nodes, list(dict.fromkeys(power_down)), state))
                continue
            for (each, reason, why), group in groups.items():
                nodes = sorted({action.node for action in group}, key=lambda name: (len(name), name))
                subject = "changing nodes in Slurm" if state not in ("IDLE", "RESUME") else ""
                if each == state and self._try(
                    partial(self._slurm.change_nodes, nodes, state, reason), subject
                ):
                    if state in _TOLD or why == BACK_IN_SERVICE:
                        self._context.tell("node", f"{_TOLD[state]}: {why}" if state in _TOLD else why, nodes)

    def bind(self, actions: Sequence[act.Bind]) -> None:
        bindings = [action.binding for action in actions[:_BINDS_PER_PASS]]
        if bindings and self._try(partial(self._slurm.bind, bindings), "setting addresses in Slurm"):
            instances = self._context.memory.instances
            for action in actions[:_BINDS_PER_PASS]:
                id = action.binding.instance_id
                instances[id] = replace(instances[id], bound_at=self._context.now, waiting=action.jobs)
            self._context.memory.vacated.difference_update(binding.node for binding in bindings)
            self._context.tell("bound", "address set; booting", (binding.node for binding in bindings))
            self._context.changed |= len(actions) > len(bindings)

    def start_jobs(self, actions: Sequence[act.StartJobAfter]) -> None:
        for (delay, why), group in _grouped(actions, lambda a: (round(a.delay), a.why)).items():
            jobs = [action.job for action in group]
            if self._try(partial(self._slurm.start_jobs_after, jobs, delay)):
                self._context.tell("job", why, jobs=(job.id for job in jobs))

    def reserve(self, actions: Sequence[act.Reserve]) -> None:
        for action in actions:
            name, wanted, known = action.name, action.reservation, self._context.memory.reservations
            nodes, start = (sorted(wanted.nodes), wanted.start) if wanted else ([], 0.0)
            if self._try(partial(self._slurm.reserve, name, nodes, start), f"reservation {name}"):
                assert known is not None
                if wanted:
                    known[name] = wanted
                else:
                    del known[name]

    def comment(self, actions: Sequence[act.Comment]) -> None:
        last = {action.job.id: action for action in actions}
        for text, group in _grouped(last.values(), lambda action: action.text).items():
            self._try(partial(self._slurm.comment_jobs, [action.job for action in group], text))
