"""Turns one pass's effects on Slurm into as few calls as possible. A refused one does not stop the rest."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from typing_extensions import assert_never

from slurm_burst.core import effects, events, reasons
from slurm_burst.core.jobs.exclusions import users_part
from slurm_burst.core.overflow import partitions
from slurm_burst.core.overflow.record import key_of
from slurm_burst.core.update import LogEntry
from slurm_burst.daemon.context import Context
from slurm_burst.slurm.types import OURS, NodeChange, SlurmError, SlurmUnreachable

E = TypeVar("E")
K = TypeVar("K", bound=Hashable)

# A change rests on what Slurm said a moment ago. After this long the next pass decides it afresh.
_FRESH_FOR = 5
# Blocking comes before releasing, and DOWN before the POWER_DOWN that follows it.
_STATE_ORDER: tuple[NodeChange, ...] = ("DOWN", "DRAIN", "POWER_DOWN", "IDLE", "RESUME", "POWER_UP")
_LOGGED_STATES = {"DOWN": reasons.SET_DOWN, "DRAIN": reasons.SET_DRAINING, "POWER_UP": reasons.POWERED_UP}
_BINDS_PER_PASS = 2000


def _grouped(items: Iterable[E], key: Callable[[E], K]) -> dict[K, list[E]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class SlurmWriter:
    """The writes of one pass."""

    def __init__(self, context: Context) -> None:
        self._context, self._slurm = context, context.ports.slurm
        self._deadline = context.now + _FRESH_FOR
        self._is_unreachable = False
        self._cancelled: set[int] = set()
        self._deferred: set[int] = set()

    def write(self, wanted: Sequence[effects.SlurmEffect]) -> None:
        self._cancelled = {effect.job.id for effect in wanted if isinstance(effect, effects.CancelJob)}
        delays = (effect for effect in wanted if isinstance(effect, effects.StartJobAfter))
        self._deferred = {each.job.id for each in delays if each.reason.code == reasons.WAITS_FOR_BUDGET}
        steps = _grouped(wanted, self._step_for)
        for position, write in sorted(steps, key=lambda step: step[0]):
            write(steps[position, write])

    def _step_for(self, effect: effects.SlurmEffect) -> tuple[int, Callable[[Sequence[Any]], None]]:
        """When in the pass the effect is written, and by which method. All that share both go together."""
        match effect:
            case effects.SetComment():
                # Slurm takes no comment once a job has ended, as an srun or salloc does with its node.
                if not effect.job.batch or effect.job.id in self._cancelled:
                    return 0, self._set_comments
                # A daemon without this journal knows a deferral as ours only by its comment.
                return 78 if effect.job.id in self._deferred else 100, self._set_comments
            case effects.RemoveQueue():
                # Before a node that is off returns to service, and before a requeue hold is lifted.
                return 5, self._remove_queues
            case effects.AllowRequeue():
                return 10 if effect.allowed else 50, self._allow_requeue
            case effects.Unbind() | effects.PromptSlurm():
                return 20, self._unbind
            case effects.RequeueJob():
                # Before its node goes down, or a failed job would be over and its dependents would give up.
                return 30, self._requeue
            case effects.CancelJob():
                return 35, self._cancel
            case effects.SetNodeState():
                return 40, self._set_node_states
            case effects.SetFeatures():
                # After a drain, which keeps jobs off a node that gets all its features back.
                return 55, self._set_features
            case effects.Bind():
                return 60, self._bind
            case effects.HoldJob():
                return 70, self._hold
            case effects.ExcludeNodes():
                # Before the job may start again, and after a hold.
                return 75, self._exclude_nodes
            case effects.StartJobAfter():
                return 80, self._start_jobs
            case effects.Reserve():
                return 90, self._reserve
            case effects.AddQueue():
                return 110, self._add_queues
            case _:
                assert_never(effect)

    def _try(self, write: Callable[[], None], subject: str = "") -> bool:
        """Nodes and jobs move on after a read, so a refusal is a problem only with a `subject`."""
        context = self._context
        if self._is_unreachable or context.now > self._deadline:
            context.needs_pass |= not self._is_unreachable
            return False
        try:
            write()
        except SlurmError as error:
            # Later changes may rest on this one, as DOWN does on allowing a requeue.
            self._is_unreachable = isinstance(error, SlurmUnreachable)
            if subject:
                context.problems.report(subject, reasons.SLURM_ERROR(error=str(error)))
            else:
                context.log(LogEntry("slurm", reasons.SLURM_REFUSED(error=str(error))))
            return False
        if subject:
            context.problems.report(subject, None)
        return True

    def _set_comments(self, batch: Sequence[effects.SetComment]) -> None:
        last = {effect.job.id: effect for effect in batch}
        for text, group in _grouped(last.values(), lambda effect: effect.text).items():
            self._try(partial(self._slurm.comment_jobs, [effect.job for effect in group], text))

    def _allow_requeue(self, batch: Sequence[effects.AllowRequeue]) -> None:
        jobs = {effect.job.id: effect.job for effect in batch}
        # Allowing, changing the nodes and forbidding again belong together, however late.
        self._deadline = math.inf
        self._try(partial(self._slurm.allow_requeue, list(jobs.values()), batch[0].allowed))
        self._deadline = self._context.now + _FRESH_FOR

    def _unbind(self, batch: Sequence[effects.Unbind | effects.PromptSlurm]) -> None:
        self._try(partial(self._slurm.unbind, [effect.node for effect in batch]))

    def _requeue(self, batch: Sequence[effects.RequeueJob]) -> None:
        jobs = {effect.job.id: effect.job for effect in batch}
        self._try(partial(self._slurm.requeue, list(jobs.values())))

    def _cancel(self, batch: Sequence[effects.CancelJob]) -> None:
        for effect in batch:
            if self._try(
                partial(self._slurm.notify_and_cancel, [effect.job], OURS + effect.reason.message())
            ):
                self._context.log(LogEntry("cancelled", effect.reason, "warning", jobs=[effect.job.id]))

    def _exclude_nodes(self, batch: Sequence[effects.ExcludeNodes]) -> None:
        def exclude(effect: effects.ExcludeNodes) -> None:
            by_user = users_part(self._slurm.excluded_nodes(effect.job), effect)
            self._slurm.exclude_nodes([effect.job], ",".join(filter(None, (by_user, effect.nodes))))
            self._context.apply(events.NodesExcluded(effect.job.id, effect.nodes, by_user))

        for effect in batch:
            self._try(partial(exclude, effect))

    def _set_node_states(self, batch: Sequence[effects.SetNodeState]) -> None:
        by_state = _grouped(batch, lambda effect: effect.state)
        for state in sorted(by_state, key=_STATE_ORDER.index):
            if state == "POWER_DOWN":
                # Many lost nodes have a reason each, but can share the power-down.
                names = list(dict.fromkeys(effect.node for effect in by_state[state]))
                self._try(partial(self._slurm.change_nodes, names, state))
                continue
            for (text, reason), group in _grouped(
                by_state[state], lambda e: (e.slurm_reason, e.reason)
            ).items():
                names = sorted({effect.node for effect in group}, key=lambda name: (len(name), name))
                subject = "changing nodes in Slurm" if state in _LOGGED_STATES else ""
                if not self._try(partial(self._slurm.change_nodes, names, state, text), subject):
                    continue
                if state in _LOGGED_STATES:
                    self._context.log(LogEntry("node", _LOGGED_STATES[state](cause=reason), nodes=names))
                elif reason.code == reasons.BACK_IN_SERVICE:
                    self._context.log(LogEntry("node", reason, nodes=names))

    def _set_features(self, batch: Sequence[effects.SetFeatures]) -> None:
        groups = _grouped(batch, lambda effect: effect.features)
        # Slurm refuses a job whose constraint no node meets, so features are given before any are taken.
        for features in sorted(groups, key=len, reverse=True):
            names = [effect.node for effect in groups[features]]
            self._try(partial(self._slurm.set_active_features, names, features), "setting features in Slurm")

    def _bind(self, batch: Sequence[effects.Bind]) -> None:
        now = batch[:_BINDS_PER_PASS]
        if self._try(
            partial(self._slurm.bind, [effect.binding for effect in now]), "setting addresses in Slurm"
        ):
            self._context.apply(
                *(events.InstanceBound(e.binding.instance_id, e.binding.node, e.jobs) for e in now)
            )
            self._context.needs_pass |= len(batch) > len(now)

    def _hold(self, batch: Sequence[effects.HoldJob]) -> None:
        for reason, group in _grouped(batch, lambda effect: effect.reason).items():
            if self._try(partial(self._slurm.hold, [effect.job for effect in group])):
                self._context.apply(*(events.JobHeld(effect.job.id) for effect in group))
                self._context.log(
                    LogEntry("held", reason, "warning", jobs=[effect.job.id for effect in group])
                )

    def _start_jobs(self, batch: Sequence[effects.StartJobAfter]) -> None:
        for (delay, reason), group in _grouped(
            batch, lambda effect: (round(effect.delay), effect.reason)
        ).items():
            if self._try(partial(self._slurm.start_jobs_after, [effect.job for effect in group], delay)):
                self._context.log(LogEntry("job", reason, jobs=[effect.job.id for effect in group]))

    def _add_queues(self, batch: Sequence[effects.AddQueue]) -> None:
        for each in batch:
            if self._try(partial(self._context.ports.overflow.set_partitions, each.job, *each.update)):
                reason = reasons.QUEUE_ADDED(queue=each.queue)
                self._context.log(
                    LogEntry("overflow", reason, nodes=list(each.job.nodes), jobs=[each.job.id])
                )

    def _remove_queues(self, batch: Sequence[effects.RemoveQueue]) -> None:
        client = self._context.ports.overflow

        def remove(key: str, effect: effects.RemoveQueue) -> None:
            for waiting in client.waiting_jobs({effect.queue, *effect.job.partitions}, (), only=key).jobs:
                is_same_run = waiting.job.restarts == effect.job.restarts
                if is_same_run and partitions.changed_for(waiting.job) == effect.queue:
                    job = replace(waiting.job, array_task=effect.job.array_task)
                    client.set_partitions(job, *partitions.without_queue(waiting, effect.queue, effect.nodes))
                    reason = reasons.QUEUE_REMOVED(queue=effect.queue)
                    self._context.log(LogEntry("overflow", reason, jobs=[job.id]))

        for key, effect in {key_of(effect.job): effect for effect in batch}.items():
            self._try(partial(remove, key, effect))

    def _reserve(self, batch: Sequence[effects.Reserve]) -> None:
        for effect in batch:
            name, wanted = effect.name, effect.reservation
            nodes, start = (sorted(wanted.nodes), wanted.start) if wanted else ([], 0.0)
            if self._try(partial(self._slurm.reserve, name, nodes, start), f"reservation {name}"):
                self._context.apply(events.ReservationWritten(name, wanted))
