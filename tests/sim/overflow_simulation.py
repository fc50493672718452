"""The same storms, while jobs overflow from a partition of the site's own. It checks promise 10."""

from random import Random

from slurm_burst.config.model import Config
from tests.sim.grant_simulation import GrantSimulation
from tests.sim.model_overflow import SITE, SlurmWithSite
from tests.sim.promises import require
from tests.sim.simulation import LONGEST_RECOVERY, STORM, Simulation

SITE_NODES = 3
OPT_OUT = "overflow=no"


def with_overflow(config, **rule):
    settings = config.model_dump(by_alias=True, exclude_unset=True, serialize_as_any=True)
    settings["queues"]["q"]["overflow"] = {"from": [SITE], **rule}
    return Config.model_validate(settings)


class Promise10:
    """The site's jobs fare no worse for the cloud."""

    def __init__(self, simulation):
        self.sim, self.slurm = simulation, simulation.slurm
        self.slurm.on_placed = self._placed
        self._as_submitted = {}

    def _placed(self, job):
        sim = self.sim
        sim.say(f"job {job.id} overflows to {job.nodes}")
        require(job.user_comment != OPT_OUT, f"10: job {job.id} has opted out")
        # Only a daemon takes the queue off a job again.
        is_watched = sim.now > sim.helpless_at + 10 and not job.restarts
        nodes = [self.slurm.node[name] for name in job.nodes]
        require(all(n.booted for n in nodes) or not is_watched, f"10: job {job.id} gets nodes that are off")
        regions = {node.machine.region for node in nodes if node.machine}
        require(len(regions) <= 1 or not is_watched, f"10: job {job.id} spans {regions}")

    def each_second(self):
        for job in self.slurm.site_jobs:
            if not job.runs_in_cloud and job.state != "CANCELLED":
                now = (job.submitted_at, job.eligible_at, job.restarts, job.held, job.requeue)
                require(self._as_submitted.setdefault(job.id, now) == now, f"10: job {job.id} is changed")
                require("site" not in job.excluded, f"10: job {job.id} is kept off the site's nodes")


class _WithOverflow:
    """One long job fills the site's nodes, for a while or until the cloud has run all the others."""

    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        self._site_random = random = Random(f"overflow {seed}")
        self._after = random.choice([0, 5, 20])
        self.config = with_overflow(self.config, after=self._after)
        SlurmWithSite.extend(self.slurm, SITE_NODES)
        self.slurm.suspend_time = random.choice([10, 10, 30])
        gate = self.slurm.gate
        self.slurm.gate = lambda job: job.partition == SITE or gate(job)
        self._promise_10 = Promise10(self)

    def start(self):
        random = self._site_random
        self._blocker = self.slurm.submit_to_site(
            SITE_NODES, random.choice([30, 60, 10**6]), user_comment=OPT_OUT
        )
        for _ in range(random.randint(2, 6)):
            self.at(random.uniform(1, STORM - 1), self._submit_to_site)
        return super().start()

    def reconfigure(self, config):
        super().reconfigure(with_overflow(config, after=self._after))

    def _submit_to_site(self):
        random = self._site_random
        size, cpus = random.choice([(1, 1), (1, 1), (1, 2), (2, 2), (3, 2)])
        options = {"cpus": cpus, "requeue": random.random() < 0.8, "priority": -random.randint(1, 3)}
        options |= {"user_comment": OPT_OUT} if random.random() < 0.15 else {}
        for _ in range(random.choice([1, 1, 3]) if size == 1 else 1):
            job = self.slurm.submit_to_site(size, random.uniform(1, 25), **options)
            self.say(f"job {job.id} at the site: {size} nodes, {options}")
            self._describe_site_job(job)

    def _describe_site_job(self, job):
        pass

    def _tick(self):
        super()._tick()
        self._promise_10.each_second()

    def _job_started(self, job):
        if job.partition != SITE:
            super()._job_started(job)

    def _wait_for_overflow(self):
        def waiting():
            jobs = (job for job in self.slurm.site_jobs if not job.user_comment)
            return [job.id for job in jobs if job.state == "PENDING"]

        while left := self.troubles or waiting():
            require(self.now < self.disturbed_at + 2 * LONGEST_RECOVERY, f"jobs never overflow: {left}")
            self.advance(2)
        self.slurm.cancel(self._blocker)
        self.disturbed_at = self.now


class OverflowSimulation(_WithOverflow, Simulation):
    def _lift_limits(self):
        super()._lift_limits()
        self._wait_for_overflow()


class OverflowWithGrants(_WithOverflow, GrantSimulation):
    def _describe_site_job(self, job):
        self._describe(job)

    def _is_due(self, job):
        return job.partition != SITE and super()._is_due(job)

    def _lift_limits(self):
        super()._lift_limits()
        self._wait_for_overflow()
