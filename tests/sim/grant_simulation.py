"""The same storms on a cluster with grants, whose jobs belong to several accounts and often cost too much."""

from random import Random

from slurm_burst.config.model import Config
from slurm_burst.setup.include import resume_timeouts
from tests.sim.model_gate import ModelGate
from tests.sim.promises import require
from tests.sim.simulation import LONGEST_RECOVERY, STORM, Simulation, settings_of
from tests.sim.spending import CLUSTER, Spending

PARENTS = {"physics": "root", "lasers": "physics", "optics": "physics", "arts": "root", "law": "root"}
IDLE_TIME = 10


class GrantSimulation(Simulation):
    """Its own choices come from a separate Random. A job of a minute costs about 0.05 for each node."""

    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        self._choices = random = Random(f"grants {seed}")
        limits = {"physics": random.choice([0.15, 0.3, 0.6, 2]), "arts": random.choice([0.3, 1000])}
        for scope, amounts in (("lasers", [0.1, 0.3, 5]), ("*", [0.1, 0.5]), (CLUSTER, [0.5, 1, 3])):
            # A static node would need a whole month's budget.
            if random.random() < 0.5 and not (scope is CLUSTER and self._shape[0]):
                limits[scope] = random.choice(amounts)
        kinds = ["total", "per_month"]
        grants = {name: {random.choice(kinds): limit} for name, limit in limits.items() if name}
        self.config = self._configured(grants, limits.get(CLUSTER))
        self.slurm.parents = dict(PARENTS)
        # A job that waits for its grant to be read relies on the ResumeTimeout that `conf` writes.
        self.slurm.resume_timeout = resume_timeouts(self.config)["q"]
        let_by = random.choice([0, 0, 0, 0.3, 1])  # 1 is a gate that is off
        self._gate = ModelGate(self, lets_by=lambda job: random.random() < let_by)
        self._spending = Spending(self, limits, PARENTS, self.config.resources["q/a"].boot_timeout, IDLE_TIME)
        self._has_limits = True
        self.say(f"limits: {limits}; the gate lets by {let_by:.0%}")

    def _configured(self, grants, per_month):
        settings = settings_of(*self._shape, per_month)
        settings["queues"]["q"]["idle_time"] = IDLE_TIME
        return Config.model_validate({**settings, "accounts": grants})

    def start(self):
        # These come late enough to find warm nodes, and some come during the outages.
        for _ in range(self._choices.randint(2, 4)):
            self.at(self._choices.uniform(15, STORM), self._submit_small)
        return super().start()

    def _submit_small(self):
        random = self._choices
        self._describe(
            self.slurm.submit("q", 1, random.uniform(1, 15), cpus=1, requeue=random.random() < 0.8)
        )

    def _submit(self):
        known = len(self.slurm.job)
        super()._submit()
        for job in list(self.slurm.job.values())[known:]:
            self._describe(job)

    def _describe(self, job):
        random = self._choices
        job.account, job.submitted_at = random.choice(list(PARENTS)), self.now
        if random.random() < 0.25:
            job.seconds, job.spare_time = random.choice([job.seconds, 50]), random.choice([300, 900, 86400])
        self.say(f"job {job.id} is for {job.account}, with a time limit of {job.time_limit:.0f} s")

    def _job_started(self, job):
        super()._job_started(job)
        if self._has_limits:
            self._spending.note_start(job, was_checked=not self._gate.has_let_by(job))

    def may_be_stopped(self, job):
        # A daemon that has lost track checks a job again, though the gate may have let it go.
        is_checked_again = self.lost_track_at <= job.started_at and self.now < self.lost_track_at + 30
        return is_checked_again or (
            self._gate.has_let_by(job) and self.now < max(job.started_at, self.disturbed_at) + 100
        )

    def _tick(self):
        super()._tick()
        if self._has_limits:
            self._spending.each_second()

    def _lift_limits(self):
        """First, every job that the limits can pay for must have run."""
        while left := self.troubles or [job.id for job in self.slurm.job.values() if self._is_due(job)]:
            require(self.now < self.disturbed_at + LONGEST_RECOVERY, f"8: affordable jobs starve: {left}")
            self.advance(2)
        self.say("the limits are lifted, and all but one of the jobs that wait are cancelled")
        for job in [job for job in self.slurm.job.values() if job.state == "PENDING"][1:]:
            self.slurm.cancel(job)
        self._has_limits, self.disturbed_at = False, self.now
        self.reconfigure(self._configured({"*": {"total": 10000}}, None))

    def _is_due(self, job):
        return job.state == "RUNNING" or (
            job.state in ("PENDING", "CONFIGURING") and self._spending.is_affordable(job)
        )
