"""Makes up the faults of a storm."""

from contextlib import suppress
from functools import partial

from slurm_burst.backends.types import Offering
from slurm_burst.slurm.types import SlurmError
from tests.sim.promises import OWNER

CLOUD_FAULTS = (
    *("lost replies", "throttled", "lag", "stale listings", "empty listings", "zone down", "outage"),
    *("quota", "image hangs", "image invalid", "image firewalled"),
)
LOSSES = ("reclaimed", "stopped", "impaired", "cut off", "shut down")


class Faults:
    def __init__(self, simulation):
        self.sim, self.random = simulation, simulation.random
        self._slurm_fault_at = 0

    def inject(self):
        kinds = [self._cloud_fault] * 5 + [self._shortage] * 3 + [self._lose_machine] * 3 + [self._doom] * 4
        kinds += [self._slurm_fault, self._slurm_fault, self._admin, self._stray, self._cancel]
        kinds += [self._health_check, self._health_check]
        self.random.choice([*kinds, self._outage, self._failover, self._clock_step])()

    def _during(self, name, seconds, begin=lambda: None, end=lambda: None):
        def finish():
            self.sim.troubles.remove(name)
            self.sim.say(f"over: {name}")
            end()

        self.sim.say(f"fault: {name}")
        self.sim.troubles.append(name)
        begin()
        self.sim.at(seconds, finish)

    def _cloud_fault(self):
        cloud, fault = (
            self.sim.clouds[self.random.choice(["east", "east", "west"])],
            self.random.choice(CLOUD_FAULTS),
        )
        # A listing is out of date for seconds. The grace time is set above that, as the manual asks.
        budgeted = self.sim.config.budget.per_hour or self.sim.config.budget.per_month
        seconds = self.random.uniform(3, 8 if "listings" in fault and budgeted else 40)
        self._during(
            f"{cloud.region} {fault}",
            seconds,
            partial(cloud.faults.add, fault),
            partial(cloud.faults.discard, fault),
        )

    def _shortage(self):
        for cloud in self.sim.clouds.values():
            pools = {(z, c) for z in "ab" for c in ("spot", "on-demand") if self.random.random() < 0.75}
            begin, end = partial(cloud.dry.update, pools), partial(cloud.dry.difference_update, pools)
            self._during(f"{cloud.region} dry {sorted(pools)}", self.random.uniform(5, 40), begin, end)

    def _lose_machine(self):
        if machines := [
            machine for machine in self.sim.running() if machine.answers and machine.owner == OWNER
        ]:
            self.sim.lose(self.random.choice(machines), self.random.choice(LOSSES))

    def _slurm_fault(self):
        name, longest = self.random.choice([("slurm down", 40), ("partial reads", 6)])
        if name not in self.sim.troubles and self.sim.now > self._slurm_fault_at + 30:
            self._slurm_fault_at = self.sim.now
            self._during(name, self.random.uniform(2, longest), end=self.sim.slurm.restart)

    def _doom(self):
        self.sim.effects_until_crash = self.random.randint(0, 25)

    def _admin(self):
        node = self.random.choice([node for node in self.sim.slurm.node.values() if "CLOUD" in node.flags])
        unfit = ("POWER_DOWN", "POWERING_UP", "INVALID_REG", "POWER_UP")
        if (
            node.name in self.sim.promises.admin_reasons
            or not node.flags.isdisjoint(unfit)
            or (node.jobs and not node.booted)
        ):
            return

        def release():
            del self.sim.promises.admin_reasons[node.name]
            self.sim.say(f"admin resumes {node.name}")
            if node.down and node.machine and self.sim.is_retired(node.machine):
                node.machine.late = True
            with suppress(SlurmError):
                self.sim.slurm.change_nodes([node.name], "RESUME")

        state = self.random.choice(["DRAIN", "DRAIN", "DOWN"]) if not node.jobs else "DRAIN"
        self.sim.say(f"admin: {state} {node.name}")
        self.sim.slurm.change_nodes([node.name], state, "bad fan")
        self.sim.promises.admin_reasons[node.name] = "bad fan"
        self.sim.at(self.random.uniform(5, 60), release)

    def _health_check(self):
        """Slurm or a health check drains a node that has an instance, and nobody resumes it."""
        if nodes := [node for node in self.sim.slurm.node.values() if node.machine and node.available]:
            node, reason = self.random.choice(nodes), self.random.choice(["NHC: no GPU", "Epilog error"])
            self.sim.say(f"fault: {node.name} is drained with {reason}")
            self.sim.slurm.change_nodes([node.name], "DRAIN", reason)

    def _stray(self):
        source = self.sim.config.resources["q/a"].sources[0]
        owner = self.random.choice([OWNER, "another"])
        self.sim.clouds["east"].create(Offering("small", "a", "spot"), owner, "stray", source)

    def _cancel(self):
        if self.sim.slurm.job:
            self.sim.slurm.cancel(self.random.choice(list(self.sim.slurm.job.values())))

    def _outage(self):
        """No daemon runs for minutes, and instances end meanwhile."""
        if self.sim.engine:
            seconds = self.random.uniform(30, 400)
            self.sim.stop_daemon(cleanly=self.random.random() < 0.5)
            self._during("no daemon", seconds, end=self.sim.host.start_daemon)
            for machine in self.sim.running():
                if machine.owner == OWNER and self.random.random() < 0.6:
                    self.sim.at(self.random.uniform(0, seconds / 2), partial(self._reclaim, machine))

    def _reclaim(self, machine):
        if machine.answers:
            self.sim.lose(machine, "reclaimed")

    def _failover(self):
        """The backup takes over from a primary whose daemon lives on, and later hands back."""
        if self.sim.host is self.sim.hosts[0]:
            self.sim.take_over(self.sim.hosts[1])
            self.sim.hosts[1].start_daemon()
            seconds = self.random.uniform(5, 200)
            self._during("on the backup", seconds, end=partial(self.sim.take_over, self.sim.hosts[0]))

    def _clock_step(self):
        if not self.sim.clock_error:
            begin, end = partial(self.sim.step_clock, 7200), partial(self.sim.step_clock, -7200)
            self._during("clock ahead", self.random.uniform(2, 40), begin, end)
