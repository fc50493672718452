"""The same storms on a cluster whose jobs choose their capacity."""

from contextlib import suppress
from random import Random

from slurm_burst.slurm.types import SlurmError
from tests.sim.model_gate import ModelGate
from tests.sim.promises import require
from tests.sim.simulation import STORM, Simulation

CONSTRAINTS = ("", "", "spot", "spot", "on-demand", "on-demand", "a&on-demand", "spot|b", "spot&local")


class WithFeatures(Simulation):
    """The nodes have the features that `conf` gives them."""

    has_source_features = True


class ConstraintSimulation(WithFeatures):
    """Its own choices come from a separate Random. `Promises.started` checks each job's constraint."""

    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        self._choices = Random(f"constraints {seed}")
        self._without_requeue = set()
        ModelGate(self, waits_for_boot=True)

    def start(self):
        # These come late enough to find warm nodes.
        for _ in range(self._choices.randint(2, 5)):
            self.at(self._choices.uniform(10, STORM), self._submit)
        return super().start()

    def _submit(self):
        random = self._choices
        size = random.choice([1, 1, 1, 1, 2, 3])
        options = {"cpus": random.choice([1, 1, 2]), "requeue": random.random() < 0.75}
        options["constraint"] = random.choice(CONSTRAINTS)
        with suppress(SlurmError):  # too few nodes have its features now
            job = self.slurm.submit("q", size, random.uniform(1, 25), **options)
            self.say(f"job {job.id}: {size} nodes, {options}")
            if not job.requeue and "spot" not in job.constraint:
                self._without_requeue.add(job.id)

    def _job_started(self, job):
        # A daemon that loses track of a job between lifting and restoring its --no-requeue leaves it lifted.
        if job.id in self._without_requeue and not job.requeue and not self.lost_track_at:
            on_spot = [machine.id for machine in job.machines if machine.capacity == "spot"]
            require(not on_spot, f"choice: job {job.id} cannot be requeued, and starts on {on_spot}")
        super()._job_started(job)
