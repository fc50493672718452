"""Checks a job that waits at the gate on warm nodes, ahead of the pass that its arrival brings on.

A pass reads every node, and so takes longer on a larger cluster. This reads only the job. It can only let
a job go: one that does not fit, or that raises any doubt, is left to the pass.
"""

from collections.abc import Callable, Mapping, Sequence

from slurm_burst.core.jobs.budget_check import BudgetCheck, is_warm
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.daemon.context import Context
from slurm_burst.daemon.deciding import Decider

# Each job is a run of squeue. One pass is quicker for more.
_MOST_JOBS = 4


class QuickCheck:
    """The gate sets `waiting`, which gives each job's nodes by its id, and `release`."""

    def __init__(self, context: Context, decider: Decider) -> None:
        self._context, self._decider = context, decider
        self.waiting: Callable[[], Mapping[int, Sequence[str]]] = dict
        self.release: Callable[[int], None] = lambda job: None
        self._seen: set[int] = set()

    def run(self, last: Snapshot, save: Callable[[], None]) -> bool:
        """Returns whether jobs waited and it has let them all go. `last` is the last pass's snapshot."""
        context, waiting = self._context, self.waiting()
        seen, self._seen = self._seen, set(waiting)
        if not context.config.checks_jobs or last.aliases_lost_at:
            return False
        ids = [id for id, nodes in waiting.items() if id not in seen and is_warm(last, nodes)]
        if not 0 < len(ids) <= _MOST_JOBS or not (found := self._decider.reader.read_singly(ids)):
            return False
        jobs = [found[0][id] for id in ids if id in found[0]]
        fitting, events = BudgetCheck.admit(self._snapshot_of_instances(last), jobs)
        if fitting:
            context.apply(*events)
            save()  # or after a crash, the next daemon would take the job to have got past the gate
            self._decider.expect(fitting)
        for id in fitting:
            self.release(id)
        return len(fitting) == len(waiting)

    def _snapshot_of_instances(self, last: Snapshot) -> Snapshot:
        """The state as it is now, with only the nodes that cost money, as the last pass saw them."""
        context, state = self._context, self._context.state
        names = {record.node for record in state.instances.records.values()}
        names.update(name for name, _ in state.nodes.jobs_end)
        nodes = {name: last.nodes[name] for name in sorted(names) if name in last.nodes}
        return Snapshot.take(context.now, last.show_time, context.config, last.owner, state, nodes)
