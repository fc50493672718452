"""Promise 8, checked against what the model clouds charge. It uses none of the product's sums or records."""

from collections import defaultdict

from tests.sim.bill import SLACK
from tests.sim.promises import OWNER, require

CLUSTER = None  # the scope of the monthly budget; any other is the account that holds a grant
# A job that got past the gate is seen by the next read of the queue, which comes every 30 s.
TIME_TO_STOP = 35


class Spending:
    """Adds up, second by second, what each scope owes. It leaves out only the limits of promise 8."""

    def __init__(self, simulation, limits, parents, boot_timeout, idle_time):
        """`limits` is by scope, and may have "*"."""
        self.sim, self._limits, self._parents = simulation, limits, parents
        self._boot_timeout, self._idle_time = boot_timeout, idle_time
        self._owed = defaultdict(float)
        self._machines = defaultdict(set)  # by scope, those whose node one of its jobs has had
        self._waited = defaultdict(float)  # by machine
        self._last = {}  # by machine: the jobs that last ran on it, and until when
        self._unchecked = {}  # by run that got past the gate: when it began
        self._never_checked = set()

    def scopes_of(self, account):
        """Empty if the account has no grant."""
        line = [account]
        while line[-1] in self._parents:
            line.append(self._parents[line[-1]])
        grants = [name for name in line if name in self._limits] or [account] * ("*" in self._limits)
        return grants and grants + [CLUSTER] * (CLUSTER in self._limits)

    def limit_of(self, scope):
        return self._limits.get(scope, self._limits.get("*"))

    def note_start(self, job, was_checked):
        if was_checked:
            require(self.scopes_of(job.account), f"8: job {job.id} starts without a grant")
        else:
            self._unchecked[job.id, job.restarts] = self.sim.now

    def each_second(self):
        committed = defaultdict(float)
        for machine in self.sim.running():
            if machine.owner == OWNER and (
                node := self.sim.slurm.node.get(machine.node or machine.meant_for)
            ):
                for scope, seconds in self._charge(machine, node).items():
                    committed[scope] += machine.price * seconds / 3600
        for scope, owed in self._owed.items():
            total, limit = owed + committed[scope], self.limit_of(scope)
            require(
                total <= limit or total <= limit + self._unknowable(scope),
                f"8: {scope or 'the cluster'} has spent {owed:.3f} and committed {total:.3f} of {limit}",
            )

    def is_affordable(self, job):
        """Whether it surely fits, on the most expensive nodes and once no other job has any."""
        price = max(source.price_per_hour for source in self.sim.config.sources.values())
        cost = job.size * price * (self._boot_timeout + job.time_limit + self._idle_time) / 3600
        scopes = self.scopes_of(job.account)
        return bool(scopes) and all(self._most_spent(each) + cost <= self.limit_of(each) for each in scopes)

    def _charge(self, machine, node):
        """Charges one second. Returns by scope how long its running jobs may yet keep the machine."""
        now, left = self.sim.now, defaultdict(float)
        for job in node.jobs:
            for scope in self.scopes_of(job.account):
                self._machines[scope].add(machine)
        payers = [job for job in node.jobs if job.state == "RUNNING" and machine in job.machines]
        if payers:
            counted = [job for job in payers if now < job.started_at + job.time_limit and self._counts(job)]
            self._last[machine] = (payers, counted, now)
            for job in counted:
                for scope in self.scopes_of(job.account):
                    left[scope] = max(left[scope], job.started_at + job.time_limit - now)
        elif node.jobs:
            self._waited[machine] += 1
            payers = node.jobs
            counted = (
                [job for job in payers if job.ran] if self._waited[machine] <= self._boot_timeout else []
            )
        else:
            payers, counted, ended_at = self._last.get(machine, ((), (), 0))
            counted = counted if now <= ended_at + self._idle_time and not node.static else ()
        for job in counted:
            for scope in self.scopes_of(job.account):
                self._owed[scope] += machine.price / 3600 * job.cpus / sum(each.cpus for each in payers)
        return left

    def _counts(self, job):
        """False while a job that got past the gate may yet be stopped, and for good if it may have fit."""
        sim, run = self.sim, (job.id, job.restarts)
        if run in self._unchecked:
            if sim.lost_track_at > self._unchecked[run] - TIME_TO_STOP:
                self._never_checked.add(run)
            if sim.now < max(self._unchecked[run], sim.disturbed_at) + TIME_TO_STOP + 2 * sim.queue_seconds:
                return False
            del self._unchecked[run]
            has_grant = self.scopes_of(job.account) or run in self._never_checked
            require(has_grant, f"8: job {job.id} runs on without a grant")
        return run not in self._never_checked

    def _unknowable(self, scope):
        """What no daemon can have seen: a call's time, outages, and what a crash or a takeover has lost."""
        seconds = SLACK + self.sim.bill.doubt + self.sim.bill.unwatched
        return sum(m.price * min(seconds, self.sim.now - m.created_at) for m in self._machines[scope]) / 3600

    def _most_spent(self, scope):
        return self.sim.bill.most(None if scope is CLUSTER else self._machines[scope])
