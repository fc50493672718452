"""Checks each job that Slurm places on our nodes against the monthly budgets and the grants.

A job on nodes that are up needs no launch, but it keeps their instances running until its time limit. It is
checked at the gate, or as soon as it is seen if it got past that. `restrictions.py` looks after a job that
does not fit.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from slurm_burst.config.model import Config, Resource
from slurm_burst.core import reasons
from slurm_burst.core.capacity.supply import Supply
from slurm_burst.core.decisions import Decision, for_each
from slurm_burst.core.events import ConfigLoaded, Event, JobEndsRead, JobsChecked, JobsFitBudget, TookCharge
from slurm_burst.core.instances.pairing import InstanceState
from slurm_burst.core.instances.record import REPLACEMENT_TIME
from slurm_burst.core.jobs.costs import JobCosts
from slurm_burst.core.jobs.index import is_unfinished
from slurm_burst.core.jobs.record import CheckedRun, Jobs, Restriction
from slurm_burst.core.jobs.taking_back import TakenBack
from slurm_burst.core.money.budget import limits_of, needed_until
from slurm_burst.core.money.commitments import is_unchecked
from slurm_burst.core.nodes.states import NodeState
from slurm_burst.core.reason import Reason
from slurm_burst.core.reason_formats import from_comment
from slurm_burst.core.snapshot import Snapshot
from slurm_burst.core.update import Update
from slurm_burst.slurm.types import Job

# A job that a review has missed, or has failed to stop, is still checked if it began this shortly before.
_SECOND_CHANCE = 60


class BudgetCheck:
    """One pass's checks. The job that Slurm placed first has the first claim."""

    def __init__(self, snapshot: Snapshot, supply: Supply, taken_back: TakenBack) -> None:
        self._snapshot, self._supply, self._taken_back = snapshot, supply, taken_back
        self.costs = JobCosts(snapshot, supply)
        self._fit: dict[int, CheckedRun] = {}
        self.unchecked: set[int] = set()  # the jobs that cannot be judged yet
        self.lacking_grants: set[int] = set()  # those of them whose grants are unknown
        self.wants_accounts = False

    @classmethod
    def admit(cls, snapshot: Snapshot, jobs: Iterable[Job]) -> tuple[list[int], list[Event]]:
        """The ids of those that fit on warm nodes, and the events that record it. It needs no other jobs."""
        supply = Supply(snapshot)
        check = cls(snapshot, supply, TakenBack(snapshot))
        for job in jobs:
            if job.state == "CONFIGURING" and not job.het_id and is_warm(snapshot, job.nodes):
                if not any(snapshot.choices.rules_out(snapshot.pairs[name], job) for name in job.nodes):
                    check._judge(job)
        runs = {**snapshot.state.jobs.checked, **check._fit}
        return list(check._fit), [JobsFitBudget(runs), JobEndsRead(supply.placed_job_ends)]

    def plan(self) -> Iterator[Decision]:
        snapshot, known = self._snapshot, self._snapshot.state.jobs.checked
        if not snapshot.job_index or not snapshot.config.checks_jobs:
            return
        by_node, waiting = snapshot.index.active_by_node, []
        self._fit = {id: run for id, run in known.items() if not self._has_ended(id, run.restarts)}
        ours = (name for name in by_node if name in snapshot.nodes or name in snapshot.config.resource_of)
        for job in {job.id: job for name in ours for job in by_node[name]}.values():
            if is_unchecked(snapshot, job):
                waiting.append(job)
            elif job.id not in self._fit:
                self._fit[job.id] = CheckedRun(job.restarts, job.time_limit)
        self.unchecked = {job.id for job in waiting}
        yield from for_each(sorted(waiting, key=lambda job: (job.started_at, job.id)), self._check)
        yield from self._take_back_if_late([j for j in waiting if j.batch and j.id in self.lacking_grants])
        self.unchecked -= self._taken_back.ids
        if self._fit != known:
            yield from (JobsFitBudget(self._fit), JobEndsRead(self._supply.placed_job_ends))

    def _has_ended(self, id: int, restarts: int) -> bool:
        """Whether that run of the job is known to be over. A late read may be older than the run."""
        index = self._snapshot.index
        if job := index.by_id.get(id):
            return job.restarts > restarts or not is_unfinished(job)
        return index.knows(id) and self._snapshot.state.jobs.checked_changed_at < index.began_at

    def _check(self, job: Job) -> Iterator[Decision]:
        if job.id not in self._taken_back.ids and (reason := self._judge(job)):
            old = self._snapshot.state.jobs.restrictions.get(job.id) or Restriction()
            tried = tuple(sorted(self._resources_of(job)))
            new = replace(old.within_budget(), over_budget_on=tried, node_count=len(job.nodes))
            yield from self._taken_back.add(job, reason, new)

    def _take_back_if_late(self, jobs: Sequence[Job]) -> Iterator[Decision]:
        """Nothing is launched for these. ResumeTimeout would end one that was submitted with --no-requeue."""
        snapshot = self._snapshot
        late = {
            name
            for job in jobs
            for name in job.nodes
            if (pair := snapshot.pairs.get(name)) and pair.resource
            if pair.node_state is NodeState.POWERING_UP and pair.instance_state is InstanceState.NONE
            if snapshot.now - job.started_at > pair.resource.boot_timeout + REPLACEMENT_TIME
        }
        for job in jobs:
            if job.id not in self._taken_back.ids and not late.isdisjoint(job.nodes):
                yield from self._taken_back.add(job, reasons.GRANT_UNCHECKED())

    def _judge(self, job: Job) -> Reason | None:
        """Why the job does not fit. None if it has fitted, and also if it cannot be judged yet."""
        snapshot, budget, costs = self._snapshot, self._supply.budget, self.costs
        if not budget.knows_grants or not self._knows_account(job):
            self.lacking_grants.add(job.id)
            return None
        if barred := budget.bars(job.account):
            return barred
        pairs = [snapshot.pairs[name] for name in job.nodes if name in snapshot.pairs]
        # What a launch in flight will cost is known only with its answer.
        is_launching = not snapshot.nodes_being_launched.isdisjoint(job.nodes)
        is_unread = any(
            name in snapshot.config.resource_of and name not in snapshot.pairs for name in job.nodes
        )
        if is_unread or is_launching or self._supply.spend_is_unknown or not all(map(costs.has_price, pairs)):
            return None
        if exceeded := costs.commit(job, pairs):
            resources, until = self._resources_of(job).values(), needed_until(snapshot.now, [job])
            return costs.refusal(exceeded, job, resources, len(job.nodes), until)
        self._fit[job.id] = CheckedRun(job.restarts, job.time_limit)
        self.unchecked.discard(job.id)
        return None

    def _resources_of(self, job: Job) -> dict[str, Resource]:
        resources = map(self._snapshot.config.resource_of.get, job.nodes)
        return {resource.id: resource for resource in resources if resource}

    def _knows_account(self, job: Job) -> bool:
        """Whether Slurm's accounts were read lately enough. The job's may just have been made or moved."""
        money, account = self._snapshot.state.money, job.account.lower()
        if self._snapshot.config.accounts is None or not account:
            return True
        if account in money.parents:
            is_known = self._supply.budget.grants_of(account) or money.parents_asked_at >= job.submitted_at
        else:
            has_no_accounting = money.parents_read_at and not money.parents
            is_known = bool(has_no_accounting) or money.parents_read_at > job.submitted_at
        self.wants_accounts |= not is_known
        return bool(is_known)


def is_warm(snapshot: Snapshot, nodes: Sequence[str]) -> bool:
    """Whether all these nodes are ours and up, on instances that work, in one region."""
    pairs = [snapshot.pairs[name] for name in nodes if name in snapshot.pairs]
    places = [
        pair.record.location.place
        for pair in pairs
        if pair.record and pair.node_state is NodeState.UP and pair.instance_state is InstanceState.SERVING
    ]
    return len(places) == len(nodes) and len(set(places)) == 1


def is_kept_off(config: Config, jobs: Jobs, job: Job) -> bool:
    """Whether the job was given nodes that it has not been allowed to use. It is not to pay for them."""
    if job.state == "CONFIGURING":
        run = jobs.checked.get(job.id)
        return config.checks_jobs and not (run and run.restarts == job.restarts)
    reason = from_comment(job.comment) if job.state in ("CANCELLED", "COMPLETING") else None
    return bool(reason and reason.code in reasons.JOB_DOES_NOT_FIT)


def note_jobs(update: Update, event: JobsFitBudget) -> None:
    update.state.jobs.checked, update.state.jobs.checked_changed_at = dict(event.runs), update.now


def note_review(update: Update, event: JobsChecked) -> None:
    jobs = update.state.jobs
    for key, since in jobs.unchecked_since.items():
        jobs.unchecked_since[key] = max(since, event.as_of - _SECOND_CHANCE)


def take_over(update: Update, event: TookCharge) -> None:
    """Jobs that began while no daemon ran are checked, unless the records of earlier checks may be lost."""
    _exempt_jobs(update, before=update.now if event.may_lack_instances else event.may_lack_checks_until)


def note_new_limits(update: Update, event: ConfigLoaded) -> None:
    _exempt_jobs(update, before=0.0)


def _exempt_jobs(update: Update, before: float) -> None:
    """If the limits have changed, that goes for every job that has begun."""
    jobs, key = update.state.jobs, _hash_of_limits(update.config)
    if update.config.checks_jobs:
        jobs.unchecked_since = {key: max(before, jobs.unchecked_since.get(key, update.now))}
    else:
        jobs.unchecked_since, jobs.checked = {}, {}


def _hash_of_limits(config: Config) -> str:
    monthly = sorted((scope, limits.per_month) for scope, limits in limits_of(config).items())
    grants = config.accounts and sorted(config.accounts.items())
    return hashlib.sha256(repr((monthly, grants)).encode()).hexdigest()[:16]
