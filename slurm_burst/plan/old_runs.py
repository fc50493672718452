"""Keeps a requeued job from starting while an instance may still be running it.

Slurm requeues the jobs of a DOWN node without waiting for them to stop, and holds them only for
cred_expire. So the hold is renewed until the instances have halted. `jobs` then lifts it.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

from slurm_burst.backends.types import Status
from slurm_burst.plan.actions import Action, Amend, StartJobAfter
from slurm_burst.plan.failing import follow
from slurm_burst.plan.memory import Tracked
from slurm_burst.plan.pairs import Pair, Phase, Stage
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import OURS, Job, Node

# An instance that cannot be terminated holds its jobs no longer than this.
_LONGEST_HOLD = 900
# A hold is renewed when half of this is left, so that it outlasts a slow pass or a restart of the daemon.
_RENEWAL = 120


def last_runs(world: World) -> dict[int, Job]:
    """Each unfinished job as it was when it last had nodes. Slurm forgets them when it requeues the job."""
    known = world.memory.last_runs
    return {
        id: job if job.active else known[id]
        for id, job in world.jobs.items()
        if job.active or (id in known and job.state in ("PENDING", "COMPLETING"))
    }


class OldRuns:
    def __init__(self, world: World, pairs: Mapping[str, Pair]) -> None:
        self._world, self._pairs = world, pairs

    def plan(self) -> Iterator[Action]:
        world = self._world
        for tracked, down_at in self._down.values():
            if not tracked.down_at:
                yield Amend(tracked.id, {"down_at": down_at})
        if not self._down and not any(r.waits_for and not r.settled for r in world.memory.requeues.values()):
            return
        for job in world.jobs.values():
            if job.batch and job.restarts and job.state in ("PENDING", "COMPLETING"):
                yield from self._follow(job)
                if job.state == "PENDING" and job.started_at - world.now < _RENEWAL / 2 and self.may_run(job):
                    yield StartJobAfter(job, _RENEWAL, "its requeue hold is renewed: it may still be running")

    def may_run(self, job: Job) -> bool:
        """Whether an instance that is being ended may still be running this requeued job."""
        instances = self._world.memory.instances
        if any(id in instances and self._is_awaited(instances[id]) for id in self._waits_for(job)):
            return True
        return any(self._is_awaited(tracked) for _, tracked in self._taken_off(job))

    def is_unconfirmed(self, job: Job) -> bool:
        """Whether it may have run on a DOWN node that we will not end: the site's, or one an admin keeps."""
        if nodes := self._last_nodes(job):
            return not self._left_down.keys().isdisjoint(nodes)
        return any(not node.partitions.isdisjoint(job.partitions) for node in self._left_down.values())

    def _follow(self, job: Job) -> Iterator[Action]:
        """Slurm, an admin or the node script set the node DOWN, or the job started just before we did."""
        seen = bool(self._last_nodes(job))
        # Without a look at its run, only a job in a requeue hold that nobody follows is worth a guess.
        on_hold = job.state == "PENDING" and job.started_at - job.submitted_at < _LONGEST_HOLD
        if not seen and (not on_hold or str(job.id) in self._world.memory.requeues):
            return
        for name, tracked in self._taken_off(job):
            # Nothing will prove that a missing instance has halted, so the hold is left to run out.
            if tracked.id not in self._waits_for(job) and tracked.instance.status is not Status.MISSING:
                lost = f"lost {name}" if seen else f"it may have run on {name}, which was lost"
                why = f"{lost}: {self._pairs[name].node.reason.removeprefix(OURS)}"
                yield from follow(self._world, job, why, waits_for=(tracked.id,))

    @cached_property
    def _down(self) -> dict[str, tuple[Tracked, float]]:
        """By node, each instance that is to go because the node is DOWN, and since when it is."""
        found = {}
        for name, pair in self._pairs.items():
            tracked = pair.tracked
            if not tracked or (tracked.retired and not self._is_awaited(tracked)):
                continue
            if tracked.retired and tracked.down_at:
                found[name] = (tracked, tracked.down_at)
            elif "DOWN" in pair.node.state and not _is_kept(pair):
                if tracked.registered_at or pair.stage not in (Stage.NEW, Stage.RETIRED):
                    found[name] = (tracked, pair.node.reason_at)
        return found

    @cached_property
    def _left_down(self) -> dict[str, Node]:
        """DOWN nodes that are switched on and will stay so."""
        return {
            name: node
            for name, node in self._world.all_nodes.items()
            if "DOWN" in node.state and (name not in self._pairs or _is_kept(self._pairs[name]))
        }

    @cached_property
    def _first_down(self) -> dict[tuple[str, bool], str]:
        """By partition, the node that went DOWN first among those whose instance has halted, and has not."""
        first: dict[tuple[str, bool], str] = {}
        for name in sorted(self._down, key=lambda name: self._down[name][1]):
            for partition in self._pairs[name].node.partitions:
                first.setdefault((partition, bool(self._down[name][0].halted_at)), name)
        return first

    def _taken_off(self, job: Job) -> Iterator[tuple[str, Tracked]]:
        """The nodes of its last run that went DOWN under it.

        A run between two reads of the queue may have been on any node of the job's partitions. The first to
        go DOWN then stands for them all.
        """
        guesses = (name for (partition, _), name in self._first_down.items() if partition in job.partitions)
        for name in self._last_nodes(job) or guesses:
            if name in self._down and requeued_since(job, self._down[name][1]):
                yield name, self._down[name][0]

    def _last_nodes(self, job: Job) -> tuple[str, ...]:
        """Empty if no pass saw its last run."""
        last = self._world.memory.last_runs.get(job.id)
        return last.nodes if last and last.restarts + 1 == job.restarts else ()

    def _waits_for(self, job: Job) -> tuple[str, ...]:
        requeue = self._world.memory.requeues.get(str(job.id))
        return requeue.waits_for if requeue and not requeue.settled else ()

    def _is_awaited(self, tracked: Tracked) -> bool:
        overdue = tracked.retired and self._world.now - tracked.retired_at >= _LONGEST_HOLD
        return not tracked.halted_at and not overdue


def _is_kept(pair: Pair) -> bool:
    return pair.phase is Phase.HELD and pair.stage not in (Stage.BROKEN, Stage.RETIRED)


def requeued_since(job: Job, moment: float) -> bool:
    """Slurm stamps a new submit time, in whole seconds, when the job's last node is done or DOWN."""
    return job.state == "COMPLETING" or job.submitted_at >= moment - 1
