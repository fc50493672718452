"""Drives the real engine on a virtual clock, through a seeded storm of faults and then to rest."""

import heapq
import itertools
from contextlib import suppress
from functools import cache, partial
from random import Random

from slurm_burst import hostlist
from slurm_burst.backends.types import Offering, Status
from slurm_burst.config.model import Config
from slurm_burst.daemon.context import Ports
from slurm_burst.daemon.engine import Engine
from slurm_burst.daemon.requests import Request
from slurm_burst.journal.shared import Shared
from slurm_burst.journal.store import Journal
from slurm_burst.slurm.types import SlurmError
from tests.sim.model_cloud import ModelCloud
from tests.sim.model_slurm import ModelNode, ModelSlurm
from tests.sim.promises import OWNER, Promises, Violation, require

START = 1_800_000_000.0
STORM = 70
LONGEST_RECOVERY = 900
CLOUD_FAULTS = (
    *("lost replies", "throttled", "lag", "stale listings", "empty listings", "zone down", "outage"),
    *("quota", "image hangs", "image invalid", "image firewalled"),
)
LOSSES = ("reclaimed", "stopped", "impaired", "cut off", "shut down")
HIDING = ("listings", "zone down", "outage")


class Crash(BaseException):
    """kill -9."""


@cache
def make_config(static, placement, budget):
    def source(region, capacity, price):
        place = {"cloud": "local", "directory": "/", "region": region, "zones": ["a", "b"]}
        return {**place, "capacity": capacity, "price_per_hour": price}

    first = [source("east", "spot", 1), source("east", "on-demand", 2), source("west", "on-demand", 2)]
    common = {"boot_timeout": 15, "keep_drained": 30, "placement": placement}
    resources = {
        "a": {"nodes": "a[1-5]", "static_nodes": static, "sources": first, **common},
        "b": {"nodes": "b[1-3]", "sources": first[1:], **common},
    }
    sync = {"orphan_grace": 15, "backoff": 10, "max_backoff": 40, "health_interval": 10}
    settings = {"cluster": "sim", "queues": {"q": {"resources": resources}}, "sync": sync}
    return Config.model_validate({**settings, "budget": {"per_hour": budget}})


class Simulation:
    def __init__(self, seed, trace=None, config=None):
        self.random = random = Random(seed)
        self.trace = trace
        self.now = self.disturbed_at = START
        self.helpless_at = 0.0  # when the daemon last could not have held a job back
        self._queue, self._order = [], itertools.count()
        self._shape = (
            random.choice([0, 0, 1]),
            random.choice(["none", "cluster"]),
            random.choice([None, None, 9]),
        )
        self.config = config or make_config(*self._shape)
        nodes = [
            ModelNode(name, "q", static=name in r.static_names) for name, r in self.config.resource_of.items()
        ]
        nodes.append(ModelNode("site1", "site", flags=set()))
        self.slurm = ModelSlurm(self.clock, nodes, modern=random.random() < 0.5)
        self.slurm.requeue_hold = random.choice([11, 121])
        self.promises = Promises(self)
        self.slurm.on_hook, self.slurm.on_start = self._hook, self._job_started
        self.clouds = {
            name: ModelCloud(name, self.clock, random, name == "east") for name in ("east", "west")
        }
        for cloud in self.clouds.values():
            cloud.owner, cloud.on_create, cloud.on_terminate = OWNER, self._created, self.promises.terminating
        self._journals = [Journal(None), Journal(None)]  # of the two controllers
        self._shared = Shared()
        self._spool = []
        self._engine, self._step_at = None, 0.0
        self._troubles = []  # ongoing: "slurm down", "partial reads", and cloud faults
        self._effects_until_crash = None
        self._launches = {}  # by token: its nodes
        self._forsaken = set()  # tokens that a lost journal took with it, or that were given up
        self.launched_for = {}  # by token: each job, with its restarts
        self.consoles = []  # the instances whose console was saved
        self.crashes = 0
        self.listings_lied = False

    def clock(self):
        return self.now

    def at(self, delay, event):
        heapq.heappush(self._queue, (self.now + delay, next(self._order), event))

    def say(self, text):
        if self.trace:
            self.trace(f"{self.now - START:7.2f} {text}")

    def running(self):
        return [m for cloud in self.clouds.values() for m in cloud.machines.values() if m.runs]

    def given_up(self, machine):
        """Whether the daemon has written the machine off, or could not know that it was for that node."""
        return machine.token in self._forsaken or self._retired(machine)

    def _retired(self, machine):
        memory = self._engine.context.memory if self._engine else self._journals[0].load()
        return machine.id in memory.instances and bool(memory.instances[machine.id].retired)

    def start(self):
        self._start_daemon()
        self.at(0.5, self._tick)
        return self

    def advance(self, seconds):
        end = self.now + seconds
        while self.now < end:
            if self._engine and self._step_at <= self._queue[0][0]:
                self.now = max(self.now, self._step_at)
                event = self._step
            else:
                self.now, _, event = heapq.heappop(self._queue)
            try:
                event()
            except Crash:
                self._crash()

    def run(self):
        self.start()
        self.clouds["east"].ending_time = (0, self.random.choice([3, 3, 30]))
        for _ in range(self.random.randint(2, 7)):
            self.at(self.random.uniform(0, STORM), self._submit)
        for _ in range(self.random.randint(1, 9)):
            self.at(self.random.uniform(0, STORM), self._inject)
        self.advance(STORM)
        while left := self.promises.unsettled() or self._troubles or self.promises.admin_reasons:
            require(self.now < self.disturbed_at + LONGEST_RECOVERY, f"it never comes to rest: {left}")
            self.advance(2)
        rested_at = self.now
        while self._engine and (left := self._engine.context.problems):
            require(self.now < rested_at + 90, f"a problem outlives its cause: {left}")
            self.advance(2)

    # The world.

    def _tick(self):
        self.at(1, self._tick)
        for cloud in self.clouds.values():
            cloud.tick()
        if self._forsaken and any(name.endswith(HIDING) for name in self._troubles):
            self.listings_lied = True
        if self._troubles or not self._engine:
            self.disturbed_at = self.now
        if not self._engine or {"slurm down", "partial reads"}.intersection(self._troubles):
            self.helpless_at = self.now
        if "slurm down" in self._troubles:
            for node in self.slurm.node.values():
                node.heard_at += 1
            return
        for machine in self.running():
            if machine.can_register and not machine.node and self.now >= machine.boots_at:
                self._find_name(machine)
        self.slurm.tick()
        self.promises.each_second()

    def _find_name(self, machine):
        for node in self.slurm.node.values():
            if machine.id in (node.hostname, node.instance_id) and machine.image != "hangs":
                machine.node, machine.late = node.name, self._retired(machine)
                self.promises.named(machine)
                self.say(f"{machine.id} registers as {node.name}")
                self.slurm.register(node.name, machine, valid=machine.image != "invalid")

    def _submit(self):
        random = self.random
        options = {"cpus": random.choice([1, 2, 2]), "requeue": random.random() < 0.8}
        size = random.choice([1, 1, 1, 2, 3, 4])
        for _ in range(random.choice([1, 1, 3]) if size == 1 else 1):
            job = self.slurm.submit("q", size, random.uniform(1, 25), **options)
            self.say(f"job {job.id}: {size} nodes, {options}")

    def _job_started(self, job):
        self.say(f"job {job.id} starts on {[machine.id for machine in job.machines]}")
        self.promises.started(job)
        job.cut_off = ()

    def _created(self, machine):
        if nodes := self._launches.get(machine.token):
            machine.meant_for = nodes[machine.number]
        self.promises.created(machine)

    def _hook(self, kind, names):
        self.say(f"hook {kind} {names}")
        if self.random.random() < 0.9:
            self._spool.append(request := Request(kind, self.now, hostlist.fold(names)))
            if self._engine:
                self._deliver(request)

    # Faults.

    def _inject(self):
        kinds = [self._cloud_fault] * 5 + [self._shortage] * 3 + [self._lose_machine] * 3 + [self._doom] * 4
        self.random.choice(
            [*kinds, self._slurm_fault, self._slurm_fault, self._admin, self._stray, self._cancel]
        )()

    def _during(self, name, seconds, begin=lambda: None, end=lambda: None):
        def finish():
            self._troubles.remove(name)
            self.say(f"over: {name}")
            end()

        self.say(f"fault: {name}")
        self._troubles.append(name)
        begin()
        self.at(seconds, finish)

    def _cloud_fault(self):
        cloud, fault = (
            self.clouds[self.random.choice(["east", "east", "west"])],
            self.random.choice(CLOUD_FAULTS),
        )
        # A listing is out of date for seconds. The grace time is set above that, as the manual asks.
        seconds = self.random.uniform(3, 8 if "listings" in fault and self.config.budget.per_hour else 40)
        self._during(
            f"{cloud.region} {fault}",
            seconds,
            partial(cloud.faults.add, fault),
            partial(cloud.faults.discard, fault),
        )

    def _shortage(self):
        for cloud in self.clouds.values():
            pools = {(z, c) for z in "ab" for c in ("spot", "on-demand") if self.random.random() < 0.75}
            begin, end = partial(cloud.dry.update, pools), partial(cloud.dry.difference_update, pools)
            self._during(f"{cloud.region} dry {sorted(pools)}", self.random.uniform(5, 40), begin, end)

    def _lose_machine(self):
        if machines := [machine for machine in self.running() if machine.answers and machine.owner == OWNER]:
            self.lose(self.random.choice(machines), self.random.choice(LOSSES))

    def lose(self, machine, how):
        self.say(f"fault: {machine.id} is {how}")
        if how == "impaired":
            machine.impaired = True
        elif how == "cut off":
            machine.cut_off = True
        elif how == "stopped":
            machine.status = Status.STOPPED
        elif how == "reclaimed":
            machine.status, machine.ends_at, machine.reclaimed = Status.ENDING, self.now + 2, True
        else:
            machine.status, machine.ends_at = Status.ENDING, self.now + 30
            # The node script does this when job steps outlast its wait for them.
            node = self.slurm.node.get(machine.node)
            steps = any(job.state == "RUNNING" and machine in job.machines for job in self.slurm.job.values())
            if steps and node.name not in self.promises.admin_reasons:
                self.slurm.change_nodes([node.name], "DOWN", "slurm-burst: shutdown")

    def _slurm_fault(self):
        name, longest = self.random.choice([("slurm down", 40), ("partial reads", 6)])
        if name not in self._troubles and self.now > getattr(self, "_slurm_fault_at", 0) + 30:
            self._slurm_fault_at = self.now
            self._during(name, self.random.uniform(2, longest), end=self.slurm.restart)

    def _doom(self):
        self._effects_until_crash = self.random.randint(0, 25)

    def _admin(self):
        node = self.random.choice([node for node in self.slurm.node.values() if "CLOUD" in node.flags])
        unfit = ("POWER_DOWN", "POWERING_UP", "INVALID_REG", "POWER_UP")
        if (
            node.name in self.promises.admin_reasons
            or not node.flags.isdisjoint(unfit)
            or (node.jobs and not node.booted)
        ):
            return

        def release():
            del self.promises.admin_reasons[node.name]
            self.say(f"admin resumes {node.name}")
            with suppress(SlurmError):
                self.slurm.change_nodes([node.name], "RESUME")

        state = self.random.choice(["DRAIN", "DRAIN", "DOWN"]) if not node.jobs else "DRAIN"
        self.say(f"admin: {state} {node.name}")
        self.slurm.change_nodes([node.name], state, "bad fan")
        self.promises.admin_reasons[node.name] = "bad fan"
        self.at(self.random.uniform(5, 60), release)

    def _stray(self):
        source = self.config.resources["q/a"].sources[0]
        owner = self.random.choice([OWNER, "another"])
        self.clouds["east"].create(Offering("small", "a", "spot"), owner, "stray", source)

    def _cancel(self):
        if self.slurm.job:
            self.slurm.cancel(self.random.choice(list(self.slurm.job.values())))

    # The daemon, and the ports through which every effect passes.

    def _effect(self):
        if self._effects_until_crash is not None:
            self._effects_until_crash -= 1
            if self._effects_until_crash < 0:
                raise Crash

    def _crash(self):
        self.crashes += 1
        self.helpless_at = self.now
        self._engine = self._effects_until_crash = None
        fate = self.random.choice(["kept", "kept", "kept", "lost", "takeover"])
        self.say(f"fault: crash; the journal is {fate}")
        if fate == "lost":
            self._journals[0] = Journal(None)
        elif fate == "takeover":
            self._journals.reverse()
        if fate != "kept":
            self._forsaken.update(self._launches)
            self._spool.clear()
        self.at(self.random.uniform(0.1, 12), self._start_daemon)

    def _start_daemon(self):
        journal = self._journals[0]
        ports = Ports(
            slurm=_Controller(self),
            backend=lambda location, mark: self.clouds[location.region],
            shared=lambda: _SharedStore(self),
            journal=_Journal(self, journal),
            runner=self,
            clock=self.clock,
            new_token=lambda: f"t{next(self._order)}",
            log=self._logged,
            save_console=self._save_console,
            try_ports=lambda targets: self.try_ports(targets),
        )
        self._engine, self._step_at = Engine(ports, self.config, journal.load()), self.now
        for request in self._spool:
            self._deliver(request)

    def _save_console(self, node, id, output):
        self.consoles.append(id)
        return id

    def try_ports(self, targets):
        listening = {f"ip-{machine.id}" for machine in self.running() if machine.answers}
        return ["" if address in listening else "timed out" for address, _ in targets]

    def _logged(self, event):
        self.say(f"    {event.text} {list(event.nodes) or ''} {list(event.jobs) or ''}")
        require(not event.text.startswith("planning"), event.text)

    def _deliver(self, request):
        self._engine.request(request, lambda: request in self._spool and self._spool.remove(request))
        self._step_at = self.now

    def _step(self):
        # A step takes time too, or one that always finds work would never let the clock move.
        self._step_at = max(self._engine.step(), self.now + 0.05)

    def note_journal(self, memory):
        for token, launch in memory.launches.items():
            if token not in self._launches:
                self._launches[token] = launch.nodes
                if launch.together:
                    jobs = [launch.job] if launch.job else launch.jobs
                    self.launched_for[token] = [(id, self.slurm.job[id].restarts) for id in jobs]
            if launch.abandoned_at:
                self._forsaken.add(token)

    def submit(self, work, done):
        """The Runner. A call reaches the cloud after a while, whatever has become of the daemon."""
        self._effect()
        engine = self._engine

        def answer(result):
            if self._engine is engine:
                done(result)
                self._step_at = min(self._step_at, self.now + 0.02)

        def arrive():
            self.at(self.random.uniform(0.01, 0.8), partial(answer, work()))

        self.at(self.random.uniform(0.01, 0.5), arrive)


class _Controller:
    def __init__(self, simulation):
        self._sim = simulation

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, *arguments):
        sim = self._sim
        if "slurm down" in sim._troubles:
            raise SlurmError("Unable to contact slurm controller")
        if name not in ("nodes", "jobs", "settings", "in_charge", "aliases_lost_at", "reserve"):
            sim._effect()
            sim.say(
                f"    scontrol {name} {[getattr(a, 'id', a) for a in arguments[0]]} {str(arguments[1:])[:90]}"
            )
        if name == "change_nodes":
            sim.promises.changing(*(*arguments, "")[:3])
        elif name == "start_jobs_after":
            sim.promises.lifting(*arguments)
        result = getattr(sim.slurm, name)(*arguments)
        if name == "nodes":
            # slurmctld does not stand still between our read and our writes.
            if sim.random.random() < 0.2:
                sim.slurm.schedule()
            if "partial reads" in sim._troubles:
                return {name: node for name, node in result.items() if name[0] != "a"}
        return result


class _Journal:
    def __init__(self, simulation, journal):
        self._sim, self._journal = simulation, journal

    def __getattr__(self, name):
        return getattr(self._journal, name)

    def save(self, memory):
        self._sim._effect()
        self._journal.save(memory)
        self._sim.note_journal(memory)


class _SharedStore:
    def __init__(self, simulation):
        self._sim = simulation

    def owner(self):
        return OWNER

    def load(self):
        return self._sim._shared

    def save(self, shared):
        self._sim._effect()
        self._sim._shared = shared


def violation(seed):
    """None if every promise held."""
    try:
        Simulation(seed).run()
    except Violation as broken:
        return f"seed {seed}: {broken}"
    return None
