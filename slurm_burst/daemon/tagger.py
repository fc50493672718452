"""Keeps each instance's usage tags up to date. Nothing waits for them, so they are written at leisure."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from slurm_burst.backends.interface import Backend, TaggingBackend
from slurm_burst.backends.tags import UsageTags
from slurm_burst.backends.types import Cause, Instance, Location, Refusal
from slurm_burst.core import reasons
from slurm_burst.core.instances.usage import usage_in
from slurm_burst.core.update import LogEntry
from slurm_burst.daemon.context import Context
from slurm_burst.daemon.passes import Pass

_AFTER_REGISTRATION = 2  # its job starts first
_PAUSE = 5  # between a location's calls
_PAUSE_IF_MISCONFIGURED = 600  # between an instance's tries

Wanted = Sequence[tuple[Instance, UsageTags]]
Refusals = Mapping[str, Refusal]


class Tagger:
    """The tags as this daemon last wrote them. The next daemon writes them all again."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._wanted: dict[str, UsageTags] = {}
        self._written: dict[str, UsageTags] = {}
        # These two are by the steady clock.
        self._next_call: dict[Location, float] = {}
        self._next_try: dict[str, float] = {}
        self._reported: set[Location] = set()

    def update(self, done: Pass) -> None:
        """Call after each pass."""
        context, records = self._context, self._context.state.instances.records
        self._wanted = {id: tags for id, tags in self._wanted.items() if id in records}
        self._wanted |= usage_in(done.snapshot)
        self._written = {id: tags for id, tags in self._written.items() if id in records}
        now = context.ports.steady_clock()
        self._next_try = {id: at for id, at in self._next_try.items() if at > now}
        outdated = defaultdict(list)
        for id, tags in self._wanted.items():
            record = None if id in self._next_try else records.get(id)
            if record and tags != self._written.get(id) and record.is_alive and not record.is_retired:
                if record.registered_at and context.now - record.registered_at >= _AFTER_REGISTRATION:
                    outdated[record.location].append((record.instance, tags))
        for location, wanted in outdated.items():
            if now >= self._next_call.get(location, -math.inf):
                self._next_call[location] = math.inf
                context.call(location, partial(_tag, wanted), partial(self._note_answer, location, wanted))

    def _note_answer(self, location: Location, wanted: Wanted, answer: Refusals | Refusal) -> None:
        tags = {instance.id: usage for instance, usage in wanted}
        refusals = dict.fromkeys(tags, answer) if isinstance(answer, Refusal) else answer
        # A call that failed may still have changed the tags.
        self._written = {id: each for id, each in (self._written | tags).items() if id not in refusals}
        lasting = {id: each for id, each in refusals.items() if each.cause is Cause.MISCONFIGURED}
        now = self._context.ports.steady_clock()
        self._next_call[location] = now + _PAUSE
        self._next_try |= dict.fromkeys(lasting, now + _PAUSE_IF_MISCONFIGURED)
        if lasting and location not in self._reported:
            self._reported.add(location)
            # It is no problem for `status`, since no job waits and nothing bills for it.
            reason = reasons.CANNOT_TAG(location=str(location), message=next(iter(lasting.values())).message)
            self._context.log(LogEntry("tags", reason, "warning"))


def _tag(wanted: Wanted, backend: Backend) -> Refusals:
    return backend.tag(wanted) if isinstance(backend, TaggingBackend) else {}
