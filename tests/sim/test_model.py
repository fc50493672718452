"""The simulation's Slurm takes the same steps as the real one, and must show the same states."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from slurm_burst.demo.private_slurm import PrivateSlurm
from slurm_burst.slurm.scontrol import Scontrol
from slurm_burst.slurm.types import SlurmError
from tests.sim.model_slurm import ModelNode, ModelSlurm

# It comes and goes with pings, and differs between releases on a node that is not up.
IGNORED = {"NOT_RESPONDING", "PLANNED"}
# Each story has a node of its own. Both sides come to rest after every step.
STORIES = {
    "refused launch": ["submit", "DOWN", "POWER_DOWN", "RESUME", "lift"],
    "refused --no-requeue job": ["submit once", "DOWN"],
    "shielded --no-requeue job": ["submit once", "allow", "DOWN", "POWER_DOWN"],
    "set aside": ["DOWN", "submit", "IDLE", "IDLE"],
    "drain while waking": ["submit", "DRAIN"],
    "cancel while waking": ["submit", "cancel", "POWER_DOWN"],
    "resume of a free node": ["RESUME"],
    "recycled": ["POWER_UP", "boot", "DRAIN", "POWER_DOWN", "RESUME"],
    "lost under a job": ["submit", "boot", "crash", "DOWN", "POWER_DOWN", "RESUME", "lift"],
    "resume timeout": ["submit", "time out", "RESUME"],
}
SHORT_TIMEOUT = 8


class Real:
    def __init__(self, slurm, name):
        self.slurm, self.name = slurm, name
        self.controller = Scontrol(str(slurm.conf))
        self.job = None

    def submit(self, requeue):
        options = [f"--partition={self.name}", "--exclusive", "--requeue" if requeue else "--no-requeue"]
        self.job = int(
            self.slurm.run("sbatch", "--parsable", "-o/dev/null", *options, "--wrap=sleep 600").stdout
        )

    def cancel(self):
        self.slurm.run("scancel", str(self.job))

    def boot(self):
        self._slurmd = self.slurm.spawn(f"{self.name}.out", ["slurmd", "-D", "-b", "-N", self.name])

    def crash(self):
        self._slurmd.kill()

    def time_out(self):
        pass


class Model:
    def __init__(self, name, modern):
        self.name, self.now, self.job = name, 0.0, None
        self.controller = ModelSlurm(lambda: self.now, [ModelNode(name, name)], modern, 900, 900, 900)
        self._machine = SimpleNamespace(answers=True, image="good")

    def submit(self, requeue):
        self.job = self.controller.submit(self.name, 1, 600, requeue=requeue).id

    def cancel(self):
        self.controller.cancel(self.controller.job[self.job])

    def boot(self):
        self.controller.register(self.name, self._machine)

    def crash(self):
        self._machine.answers = False

    def time_out(self):
        self.controller.resume_timeout = 0

    def rest(self):
        for _ in range(2):
            self.now += 1
            self.controller.tick()


def take(side, step):
    """Whether Slurm accepted it."""
    controller = side.controller
    try:
        if step.isupper():
            controller.change_nodes([side.name], step, "why" if step in ("DOWN", "DRAIN") else "")
        elif step.startswith("submit"):
            side.submit(requeue=step == "submit")
        elif step == "allow":
            controller.allow_requeue([controller.jobs()[side.job]], True)
        elif step == "lift":
            controller.start_jobs_after([controller.jobs()[side.job]], 0)
        else:
            getattr(side, step.replace(" ", "_"))()
    except SlurmError:
        return False
    return True


def seen(side):
    node = side.controller.nodes()[side.name]
    job = side.job and side.controller.jobs()[side.job]
    state = {"ALLOCATED" if flag == "MIXED" else flag for flag in node.state - IGNORED}
    reason = node.reason if node.out_of_service else ""
    return state, reason, job and (job.state, job.restarts if job.state != "NODE_FAIL" else None)


@pytest.fixture(scope="module")
def real_slurm():
    programs = dict.fromkeys(("ResumeProgram", "SuspendProgram"), "/bin/true")
    timeouts = dict.fromkeys(("ResumeTimeout", "SuspendTimeout", "SuspendTime"), 900)
    settings = {"PrivateData": "cloud", "SchedulerParameters": "sched_interval=1,batch_sched_delay=0"}
    with PrivateSlurm(settings=programs | timeouts | settings) as slurm:
        lines = []
        for number, story in enumerate(STORIES.values()):
            short = f" ResumeTimeout={SHORT_TIMEOUT}" * ("time out" in story)
            lines.append(f"NodeName=n{number} NodeAddr=127.0.0.1 CPUs=1 State=CLOUD")
            lines.append(f"PartitionName=n{number} Nodes=n{number}{short}")
        slurm.include("\n".join([*lines, ""]))
        slurm.start()
        yield slurm


def test_the_model_follows_real_slurm_through_every_sequence_that_the_daemon_uses(real_slurm):
    def tell(number, title):
        real, model = Real(real_slurm, f"n{number}"), Model(f"n{number}", real_slurm.version >= (23, 11))
        for step in STORIES[title]:
            assert take(real, step) == take(model, step), f"{title}: {step}"
            model.rest()
            deadline = time.monotonic() + 90
            while seen(real) != seen(model) and time.monotonic() < deadline:
                time.sleep(0.5)
            assert seen(real) == seen(model), f"{title}: after {step}"

    with ThreadPoolExecutor(len(STORIES)) as pool:
        list(pool.map(tell, range(len(STORIES)), STORIES))
