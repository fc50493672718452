"""What a pass may still spend."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from slurm_burst.config.model import Budget, Config, Resource
from slurm_burst.plan.memory import Memory
from slurm_burst.slurm.types import Job

_CLUSTER = ""
_ROUNDING = 1e-9


def month_of(now: float) -> tuple[float, float]:
    """Its start and end, in UTC."""
    start = datetime.fromtimestamp(now, timezone.utc).replace(
        day=1, hour=0, minute=0, second=0, microsecond=0
    )
    return start.timestamp(), (start + timedelta(days=32)).replace(day=1).timestamp()


def needed_until(now: float, jobs: Iterable[Job]) -> float:
    """When these jobs must have ended. A job's time starts only once its nodes have booted."""
    ends = [
        now + 366 * 86400
        if job.time_limit is None
        else (now if job.state == "CONFIGURING" else job.started_at) + job.time_limit
        for job in jobs
    ]
    return max([now, *ends])


@dataclass(frozen=True, slots=True)
class Charge:
    queue: str
    per_hour: float
    until: float


class Purse:
    """Counts running instances, launches in flight and what this pass has already planned."""

    def __init__(self, now: float, config: Config, memory: Memory) -> None:
        self._now, self._config = now, config
        self._month_end = month_of(now)[1]
        budgets = {_CLUSTER: config.budget} | {name: queue.budget for name, queue in config.queues.items()}
        self._budgets = {scope: budget for scope, budget in budgets.items() if budget != Budget()}
        self.hourly: defaultdict[str, float] = defaultdict(float)
        self.monthly = defaultdict(float, {**memory.spent, _CLUSTER: sum(memory.spent.values())})
        self._next_month_end = month_of(self._month_end)[1]
        self._next_month: defaultdict[str, float] = defaultdict(float)
        self._spent = self.monthly.copy()
        if self._budgets:
            self._count(memory)

    def _count(self, memory: Memory) -> None:
        listed = Counter(tracked.instance.token for tracked in memory.instances.values())
        for tracked in memory.instances.values():
            if tracked.price and not tracked.halted_at:
                resource = self._config.resources.get(tracked.resource)
                until = max(self._now, tracked.keep_until)
                if resource and not tracked.retired:
                    jobs_end = memory.needed_until.get(tracked.node, self._now)
                    until = self.end_of(resource, tracked.node, jobs_end, booted=bool(tracked.registered_at))
                self.add(Charge(tracked.queue, tracked.price, until))
        for token, launch in memory.launches.items():
            unlisted = max(0, len(launch.nodes) - listed[token])
            until = self._now if launch.abandoned_at else launch.needed_until
            self.add(Charge(launch.resource.partition("/")[0], (launch.price or 0) * unlisted, until))

    def end_of(self, resource: Resource, node: str, jobs_end: float, booted: bool = False) -> float:
        """When a node's instance will be gone at the latest, if no other job comes."""
        if node in resource.static_names:
            return self._next_month_end
        idle_time = self._config.queues[resource.queue].idle_time
        return max(self._now, jobs_end) + idle_time + (0 if booted else resource.boot_timeout)

    def covers(self, queue: str) -> bool:
        return _CLUSTER in self._budgets or queue in self._budgets

    def add(self, charge: Charge) -> None:
        for scope in {_CLUSTER, charge.queue}:
            self.hourly[scope] += charge.per_hour
            self.monthly[scope] += _cost(charge, self._now, self._month_end)
            self._next_month[scope] += _cost(charge, self._month_end, self._next_month_end)

    def objection(self, charges: Iterable[Charge]) -> str:
        """Which budget these would pass. The words hold no running figure, so a reason stays as it is."""
        charges = list(charges)
        for scope, budget in self._budgets.items():
            own = [charge for charge in charges if scope in (_CLUSTER, charge.queue)]
            if not own:
                continue
            whose = f"queue {scope}" if scope else "the cluster"
            hourly = self.hourly[scope] + sum(charge.per_hour for charge in own)
            monthly = self.monthly[scope] + sum(_cost(charge, self._now, self._month_end) for charge in own)
            # Or a month's last hour could commit the next to any sum.
            if ahead := sum(_cost(charge, self._month_end, self._next_month_end) for charge in own):
                monthly = max(monthly, self._next_month[scope] + ahead)
            if budget.per_hour is not None and hourly > budget.per_hour + _ROUNDING:
                return f"a launch would pass the budget of {budget.per_hour:g} per hour for {whose}"
            if budget.per_month is not None and monthly > budget.per_month + _ROUNDING:
                return (
                    f"a launch would pass the budget of {budget.per_month:g} per month for {whose}, "
                    "counting each job up to its time limit"
                )
        return ""

    def exhausted(self, queue: str) -> bool:
        return any(
            budget.per_month is not None and self._spent[scope] >= budget.per_month
            for scope, budget in self._budgets.items()
            if scope in (_CLUSTER, queue)
        )


def _cost(charge: Charge, start: float, end: float) -> float:
    return charge.per_hour * max(0.0, min(charge.until, end) - start) / 3600
