"""The passes: observe, plan, act, journal. It never waits, so a simulation can drive it too."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from slurm_burst.config.model import Config
from slurm_burst.core.money.budget import has_monthly_limit, limits_of, needed_until
from slurm_burst.core.money.ledger import Ledger
from slurm_burst.daemon import backoffs, failover, housekeeping, requests
from slurm_burst.daemon.clock import SMALLEST_STEP, shift_timers, shifted
from slurm_burst.daemon.context import Context, Ports
from slurm_burst.daemon.executor import execute
from slurm_burst.daemon.failover import Failover
from slurm_burst.daemon.firewalls import FirewallChecks
from slurm_burst.daemon.notices import SpotNotices
from slurm_burst.daemon.observer import Observer
from slurm_burst.errors import BurstError
from slurm_burst.hostlist import HostlistError
from slurm_burst.journal import controllers
from slurm_burst.journal.migrations import JournalError
from slurm_burst.journal.shared import SharedError
from slurm_burst.plan.actions import RequeueJob
from slurm_burst.plan.holds import may_be_shunned
from slurm_burst.plan.memory import Memory
from slurm_burst.plan.old_runs import last_runs
from slurm_burst.plan.pairs import Phase, Stage
from slurm_burst.plan.planner import Plan, plan
from slurm_burst.plan.world import World
from slurm_burst.slurm.types import Job, Node, SlurmError
from slurm_burst.text import span

# A daemon is blocked when Slurm answers, but the shared state is unreadable or was made on another host.
Role = Literal["starting", "active", "standby", "no controller", "blocked"]

_QUICK = 0.25
_QUICKEST = 0.1
_RETRY = 2
_JOBS_INTERVAL = 30
_LONG_OUTAGE = 10
_LONGEST_REST = 60
_RESERVATIONS_INTERVAL = 300
_INTERRUPTED = ("no controller", "blocked")


@dataclass(frozen=True)
class Pass:
    world: World
    plan: Plan
    jobs: Mapping[int, Job] | None  # if the pass read them
    seconds: float  # to read Slurm and plan


class Engine:
    def __init__(self, ports: Ports, config: Config, memory: Memory) -> None:
        self.context = Context(ports, config, memory)
        self.observer = Observer(self.context)
        self._firewalls = FirewallChecks(self.context)
        self._notices = SpotNotices(self.context)
        self.role: Role = "starting"
        self.last: Pass | None = None
        self.on_pass: list[Callable[[Pass], None]] = []
        self._requests: list[tuple[requests.Request, Callable[[], None]]] = []
        self._failover: Failover | None = None
        self._controller_hosts: list[str] = []
        self._next_pass = self._jobs_at = self._tidied_at = self._reservations_at = -math.inf
        self._last_step = (0.0, 0.0)  # the time that the clock was stepped to, and by how much
        self._acted_at = self._answered_at = self.context.now
        self._stood_by = False
        self._took_over_at = self._aliases_mended = 0.0

    def request(self, request: requests.Request, done: Callable[[], None] = lambda: None) -> None:
        """`done` is called once a pass has taken it into account."""
        self._requests.append((request, done))
        self._acted_at = self.context.now
        self.context.changed = True

    def reconfigure(self, config: Config) -> None:
        context, old = self.context, self.context.config
        context.config = config
        budgets_changed = limits_of(config) != limits_of(old)
        changed = [id for id, new in config.resources.items() if new != old.resources.get(id)]
        backoffs.clear(context, config.resources if budgets_changed else changed)
        context.drop_problems()
        self._reservations_at = -math.inf
        self.observer.refresh()
        context.changed = True

    def step(self) -> float:
        """Does what is due, and returns when to call again at the latest."""
        context = self.context
        if seconds := context.clock.catch_up():
            self._follow_clock_step(seconds)
        if context.changed or context.now >= self._next_pass:
            context.changed = False
            try:
                self._pass()
                context.problem("Slurm", "")
            except BurstError as error:
                # Nothing is planned, and so nothing terminated, without a whole read of Slurm.
                context.problem("Slurm", str(error))
                self.role = "no controller"
                self._next_pass = context.now + _RETRY
            self._save()
        next_read = self.observer.poll() if self._failover else math.inf
        return context.now if context.changed else min(self._next_pass, next_read)

    def take_charge(self) -> bool:
        """False while the other controller of a pair is in charge, or this daemon is blocked."""
        context = self.context
        if not context.ports.slurm.in_charge():
            if self.role != "standby":
                context.tell("standby", "the other controller is in charge")
                context.problem(failover.SUBJECT, "")
                context.memory.ledger = Ledger()
            self.role, self._failover, self.last = "standby", None, None
            self._stood_by = True
            return False
        if self._stood_by:
            self._stood_by, self._took_over_at = False, context.now
        try:
            self._read_shared_state()
        except SharedError as error:
            context.problem(failover.SUBJECT, str(error))
            self.role = "blocked"
            return False
        context.problem(failover.SUBJECT, "")
        if self.role in _INTERRUPTED and context.now - self._answered_at > _LONG_OUTAGE:
            # Nodes need a while to register and answer again.
            context.memory.blind_until = context.now + context.config.sync.settle_time
        if self.role != "active":
            context.memory.slurm_since = context.now
        self.role = "active"
        return True

    def _read_shared_state(self) -> None:
        """Takes over what the last daemon left, unless this one already has."""
        ports = self.context.ports
        settings = ports.slurm.settings()
        if self._failover and self.role in _INTERRUPTED and self._failover.overtaken():
            self._failover = None
        hosts = controllers.configured(settings)
        if self._failover and hosts == self._controller_hosts:
            return
        store = ports.shared(settings)
        confirmed = any(request.kind == "confirm_move" for request, _ in self._requests)
        if difference := store.admit(settings, confirmed):
            raise SharedError(
                f"this looks like a copy of the controller, since {difference}. Nothing is launched or "
                "terminated. If the controller has moved here, run `slurm-burst confirm-move`"
            )
        self._controller_hosts = hosts
        if not self._failover:
            self._failover = Failover(self.context, store)
            self._reservations_at = -math.inf
            self.observer.refresh()

    def _follow_clock_step(self, seconds: float) -> None:
        context = self.context
        context.tell(
            "clock", f"the clock was set {'forward' if seconds > 0 else 'back'} by {span(abs(seconds))}"
        )
        shift_timers(context.memory, seconds)
        self._next_pass = self._jobs_at = self._tidied_at = self._reservations_at = -math.inf
        self._acted_at, self._answered_at = self._acted_at + seconds, self._answered_at + seconds
        self._took_over_at = shifted(self._took_over_at, seconds)
        self.observer.refresh()
        if seconds < 0 and self._failover:
            # If this undoes a step forward, the clock was wrong for all the time between the two.
            stepped_to, ahead = self._last_step
            wrong_since = stepped_to - 1 if abs(ahead + seconds) < SMALLEST_STEP else math.inf
            self._failover.ledger.set_back(-seconds, after=min(wrong_since, context.now))
        self._last_step = (context.now, seconds)

    def decide(self) -> Pass:
        """Reads Slurm and plans, and changes nothing outside this process."""
        context, memory, slurm = self.context, self.context.memory, self.context.ports.slurm
        if self._failover:
            self._failover.ledger.update()
        self._read_reservations()
        now, nodes = context.now, slurm.nodes()
        memory.silent = {
            name: memory.silent.get(name, now)
            for name, node in nodes.items()
            if "NOT_RESPONDING" in node.state and node.powered
        }
        jobs: Mapping[int, Job] | None = None

        def read_jobs() -> Mapping[int, Job]:
            nonlocal jobs
            if jobs is None:
                jobs = slurm.jobs()
            return jobs

        review = now - self._jobs_at >= self._review_interval()
        world = World(
            now, context.config, context.mark, memory, nodes, read_jobs, review, self._aliases_lost_at(nodes)
        )
        if review or (has_monthly_limit(context.config) and self._someone_wakes(world)):
            busy = (node for node in world.nodes.values() if node.busy)
            memory.needed_until = {node.name: needed_until(now, world.jobs_on(node)) for node in busy}
        if review:
            read_jobs()
            self._jobs_at = now
        decided = plan(world)
        if jobs is not None:
            memory.last_runs = last_runs(world)
        if world.aliases_lost_at and not any(isinstance(action, RequeueJob) for action in decided.actions):
            self._aliases_mended = world.aliases_lost_at
        return Pass(world, decided, jobs, context.now - now)

    def close(self) -> None:
        self._save(last=True)

    @property
    def idle(self) -> bool:
        """Nothing is left to do until Slurm or an admin asks."""
        memory = self.context.memory
        if self.role in ("standby", "blocked"):
            return self.role == "standby"
        if not self.last or self._requests or self.last.plan.actions:
            return False
        static = {name for r in self.context.config.resources.values() for name in r.static_names}
        return not (
            memory.launches
            or memory.requeues
            or memory.groups
            or any(losses.delays(self.context.now) for losses in memory.losses.values())
            or (self.last.plan.set_aside and not memory.paused)
            or any(
                t.node not in static or not t.registered_at or t.retired for t in memory.instances.values()
            )
            or any(pair.phase in (Phase.WAKING, Phase.LEAVING) for pair in self.last.plan.pairs.values())
            or not self.observer.has_listed
        )

    def _pass(self) -> None:
        context = self.context
        if self.take_charge():
            pending = list(self._requests)
            for request, _ in pending:
                try:
                    requests.apply(context, request)
                except HostlistError as error:
                    context.tell("request", f"ignored a {request.kind} request: {error}", level="warning")
            done = self.decide()
            # A change that Slurm keeps refusing is no reason to hurry.
            if done.plan.actions and done.plan.actions != (self.last and self.last.plan.actions):
                self._acted_at = context.now
            self.last = done
            waking = (name for name, pair in done.plan.pairs.items() if pair.phase is Phase.WAKING)
            failed = context.memory.failed_boots
            context.memory.failed_boots = (
                {name: failed[name] for name in waking if name in failed} if failed else {}
            )
            self._notices.after_pass(done.plan.pairs)
            execute(context, done.plan.actions, self._save)
            context.problem("planning", "; ".join(dict.fromkeys(map(repr, done.plan.errors))))
            for fault in done.plan.errors:
                context.trace("planning failed", fault)
            self._firewalls.after_pass(done.plan.pairs)
            self._tidy()
            for listener in self.on_pass:
                listener(done)
            self._next_pass = context.now + self._rest(done)
        else:
            # An admin's order waits for a block to end. What a hook asked for will show in Slurm's state.
            pending = [each for each in self._requests if self.role == "standby" or each[0].from_hook]
            self._next_pass = context.now + _RETRY
        if self.role != "blocked":
            self._answered_at = context.now
        handled = set(map(id, pending))
        self._requests = [each for each in self._requests if id(each) not in handled]
        self._save()
        for _, acknowledge in pending:
            acknowledge()

    def _rest(self, done: Pass) -> float:
        """Quick while things move, and ever slower after. Costly passes are spaced further apart."""
        context, memory = self.context, self.context.memory
        waking = [pair for pair in done.plan.pairs.values() if pair.phase is Phase.WAKING]
        if any(pair.stage is Stage.BOOTING or "POWERED_DOWN" in pair.node.state for pair in waking):
            # A job starts only when a pass has seen its nodes up.
            return max(_QUICKEST, min(_QUICK, 10 * done.seconds), 2 * done.seconds)
        interval = context.config.sync.interval
        calm_for = context.now - self._acted_at
        if memory.requeues or memory.launches or done.plan.set_aside:
            rest, longest = calm_for / 20, max(interval, 20 * done.seconds)
        elif memory.instances:
            rest, longest = calm_for / 5, max(interval, 20 * done.seconds)
        else:
            rest, longest = calm_for, max(3 * interval, 200 * done.seconds)
        return min(max(_QUICK, done.seconds, rest), longest, _LONGEST_REST)

    def _review_interval(self) -> float:
        """Slurm forgets a finished job after MinJobAge, 300 s by default, and the cost ledger must see it."""
        if self.last and self.last.plan.set_aside:
            return max(self.context.config.sync.interval, 20 * self.last.seconds)
        active = self.context.memory.instances or self._acted_at > self._jobs_at
        if not active and self.last:
            active = any(map(may_be_shunned, self.last.plan.pairs.values()))
        return min(_JOBS_INTERVAL, 6 * self.context.config.sync.interval) if active else math.inf

    def _read_reservations(self) -> None:
        context = self.context
        if context.now - self._reservations_at >= _RESERVATIONS_INTERVAL:
            try:
                context.memory.reservations = dict(context.ports.slurm.reservations())
                self._reservations_at = context.now
            except SlurmError:
                # If Slurm is down, the read of its nodes reports that. Otherwise only reservations wait.
                context.memory.reservations = None

    def _aliases_lost_at(self, nodes: Mapping[str, Node]) -> float:
        """Asked after the read of the nodes, so that the gate lets no job go across an unseen restart."""
        ours = self.context.config.resource_of
        in_use = any(node.busy and name in ours for name, node in nodes.items())
        started_at = self.context.ports.slurm.aliases_lost_at() if in_use else 0.0
        # A backup takes over long after it started.
        lost_at = started_at and max(started_at, self._took_over_at)
        return 0.0 if lost_at == self._aliases_mended else lost_at

    @staticmethod
    def _someone_wakes(world: World) -> bool:
        return any(not node.powered and node.busy for node in world.nodes.values())

    def _tidy(self) -> None:
        if self.context.now - self._tidied_at >= housekeeping.INTERVAL:
            self._tidied_at = self.context.now
            housekeeping.forget_old(self.context)
            self.observer.forget_ended()

    def _save(self, last: bool = False) -> None:
        context, journal = self.context, self.context.ports.journal
        if self._failover and self.role == "active":
            self._failover.checkpoint(force=last)
        elif self._failover:
            self._failover.ledger.update()  # not shared: the other controller may be in charge
        try:
            journal.save(context.memory)
            context.problem("journal", "")
        except JournalError as error:
            # Work goes on: every instance carries its tags, so none can be lost for want of a record.
            context.problem("journal", str(error))
        if journal.damage:
            context.tell("journal", journal.damage, level="error")
            journal.damage = ""
