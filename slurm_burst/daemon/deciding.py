"""Plans a pass with as few of Slurm's jobs as will do: none, some that are read singly, or the queue."""

import math
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace

from slurm_burst.core.jobs import coverage
from slurm_burst.core.jobs.index import JobIndex, JobsNeeded
from slurm_burst.core.jobs.interim import moves_a_job, plan_meanwhile
from slurm_burst.core.money.commitments import needs_fresh_job_ends
from slurm_burst.core.planner import plan
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.daemon.context import Context
from slurm_burst.daemon.job_reader import JobReader, QueueRead
from slurm_burst.daemon.passes import Pass
from slurm_burst.slurm.types import Job


class Decider:
    """Turns a snapshot without jobs into a planned pass."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.reader = JobReader(context)
        self.jobs_at_gate: Callable[[], Sequence[int]] = list  # 0 for a job whose id is unknown
        self.next_read = math.inf  # when a read of the queue that the last pass wanted may begin
        self._resumed: dict[int, None] = {}  # the jobs that resume hooks have named since the last read
        self._states: object = None  # of the nodes and instances, at the last pass that lacked jobs
        self._cpus_seen: dict[str, int] = {}  # by node, the allocated CPUs whose jobs have been read

    def expect(self, jobs: Iterable[int]) -> None:
        self._resumed |= dict.fromkeys(jobs)

    def decide_patiently(self, snapshot: Snapshot) -> Pass:
        """For a command, which can wait for the queue."""
        if not (snapshot.review_jobs or needs_fresh_job_ends(snapshot, {})):
            with suppress(JobsNeeded):
                return self._plan(snapshot)
        return self._plan(replace(snapshot, job_index=JobIndex(self.reader.read_now(snapshot))))

    def decide(self, snapshot: Snapshot, calm_for: float) -> Pass:
        """A review that cannot have the queue at once is left to the pass that gets it."""
        done, seen = self._decide(snapshot, calm_for), self._cpus_seen
        cpus = {name: node.allocated_cpus for name, node in done.snapshot.nodes.items() if node.busy}
        has_read = done.plan.job_ends is not None and not done.plan.unchecked
        self._cpus_seen = cpus if has_read else {name: min(cpus[name], seen.get(name, 0)) for name in cpus}
        return done

    def _decide(self, snapshot: Snapshot, calm_for: float) -> Pass:
        reader, self.next_read = self.reader, math.inf
        if read := reader.take():
            return self._with_queue(snapshot, read)
        if snapshot.review_jobs and (done := self._with_new_queue(snapshot, calm_for)):
            return done
        snapshot = replace(snapshot, review_jobs=False)
        if not needs_fresh_job_ends(snapshot, self._cpus_seen):
            with suppress(JobsNeeded):
                return self._plan(snapshot)
        if not reader.queue_is_long and (done := self._with_new_queue(snapshot, calm_for)):
            return done
        at_gate = self.jobs_at_gate()
        snapshot = replace(snapshot, job_index=self._read_singly(snapshot, at_gate))
        if (index := snapshot.job_index) and all(map(index.knows, at_gate)):
            with suppress(JobsNeeded):
                done = self._plan(snapshot)
                # A read of the queue that is out would not show such a change.
                if not (reader.is_reading and any(map(moves_a_job, done.decisions))):
                    return done
        # Only a read that would be for the same trouble as the last one is put off.
        states = {name: (pair.node.state, pair.instance_state) for name, pair in snapshot.pairs.items()}
        calm_for, self._states = calm_for if states == self._states else 0, states
        self.next_read = self._context.now + reader.begin(snapshot, calm_for)
        return self._meanwhile(snapshot)

    def _with_new_queue(self, snapshot: Snapshot, calm_for: float) -> Pass | None:
        self.next_read = self._context.now + self.reader.begin(snapshot, calm_for)
        if not (read := self.reader.take()):
            return None
        self.next_read = math.inf
        self._resumed.clear()
        return self._plan(replace(snapshot, job_index=JobIndex(read.jobs)))

    def _with_queue(self, fresh: Snapshot, read: QueueRead) -> Pass:
        """Plans with a read that an earlier pass began. Nodes and jobs may have changed since."""
        changed = coverage.changed_since(read.before, fresh)
        self._resumed = {id: None for id in self._resumed if id not in read.jobs}
        as_before = changed - read.changed_nodes
        done = self._plan_late(fresh, read, changed, as_before)
        if done and (touched := _outdated_nodes_in(done)):
            done = self._plan_late(fresh, read, changed, as_before - touched)
        if not done or _outdated_nodes_in(done) or self._stops_a_changed_job(done, fresh):
            done = self._meanwhile(replace(fresh, job_index=JobIndex(read.jobs, unsure_nodes=changed)))
        # Jobs may have got nodes, or come to the gate, during the read.
        self._context.needs_pass |= bool(changed or fresh.at_gate) or done.lacks_jobs
        return replace(done, fresh_nodes=fresh.nodes)

    def _plan_late(
        self, fresh: Snapshot, read: QueueRead, changed: Set[str], as_before: Set[str]
    ) -> Pass | None:
        """The changed nodes are shown `as_before` the read, or else need their jobs read singly."""
        snapshot, outdated = coverage.as_before_the_read(fresh, read.before, as_before)
        jobs, unsure = read.jobs, frozenset(changed - outdated)
        starting = [job.id for job in jobs.values() if coverage.may_have_started(fresh, job)]
        if (unsure or starting) and (newer := self._read_singly(snapshot, [*self.jobs_at_gate(), *starting])):
            jobs, unsure = {**jobs, **newer.as_read}, unsure & newer.unsure_nodes
        index = JobIndex(jobs, unsure_nodes=unsure, outdated_nodes=outdated, began_at=read.before.now)
        try:
            done = self._plan(replace(snapshot, job_index=index, review_jobs=True))
        except JobsNeeded:
            return None
        return replace(done, jobs_as_of=read.before.now)

    def _stops_a_changed_job(self, done: Pass, fresh: Snapshot) -> bool:
        """Whether the plan takes a job off its nodes that has started or ended since it was read."""
        ids = coverage.jobs_stopped_by(done.decisions)
        planned = [job for job in done.snapshot.jobs_at_hand if job.id in ids and job.active]
        if not planned:
            return False
        jobs, asked = self.reader.read_singly([job.id for job in planned]) or ({}, frozenset())
        newer = JobIndex(jobs, asked)

        def has_changed(job: Job) -> bool:
            if not newer.knows(job.id):
                return coverage.may_have_started(fresh, job)
            now = newer.by_id.get(job.id)
            return not now or (now.state, now.restarts) != (job.state, job.restarts)

        return any(map(has_changed, planned))

    def _read_singly(self, snapshot: Snapshot, starting: Sequence[int]) -> JobIndex | None:
        # The newest come first, since the others may have their instances already.
        named = [*reversed(self._resumed), *filter(None, reversed(starting))]
        if not (found := self.reader.read_singly(coverage.jobs_to_read(snapshot, named))):
            return None
        jobs, asked = found
        self._resumed = {id: None for id in self._resumed if id not in asked and id not in jobs}
        return JobIndex(jobs, asked, coverage.nodes_with_unknown_jobs(snapshot, jobs.values()))

    def _plan(self, snapshot: Snapshot) -> Pass:
        return Pass(snapshot, plan(snapshot), self._context.now - snapshot.now, snapshot.now, snapshot.nodes)

    def _meanwhile(self, snapshot: Snapshot) -> Pass:
        snapshot = replace(snapshot, review_jobs=False)
        decided = plan_meanwhile(snapshot)
        return Pass(snapshot, decided, self._context.now - snapshot.now, -math.inf, snapshot.nodes)


def _outdated_nodes_in(done: Pass) -> set[str]:
    """The nodes that the plan changes, though it saw them as they were before the read."""
    return coverage.nodes_changed_by(done.decisions, done.snapshot) & done.snapshot.index.outdated_nodes
