"""Jobs save their work on a spot notice, and go on from there on another instance."""

import sys

import pytest

from tests.e2e.steps import NEVER_IDLE, queues, resource

# It counts until it has been started again, and returns the step at which each of its runs began.
TRAINING = """
import pathlib, sys, time
import submitit

class Training(submitit.helpers.Checkpointable):
    def __init__(self):
        self.step, self.starts = 0, []

    def __call__(self):
        self.starts.append(self.step)
        while len(self.starts) == 1:
            self.step += 1
            if self.step == 5:
                pathlib.Path("under-way").touch()
            time.sleep(0.1)
        pathlib.Path("starts").write_text(" ".join(map(str, self.starts)))

executor = submitit.AutoExecutor("submitit-logs", cluster="slurm")
executor.update_parameters(slurm_partition="q", timeout_min=60)
print(executor.submit(Training()).job_id)
"""


@pytest.mark.parametrize("cloud", ["aws", pytest.param("gcp", marks=pytest.mark.long)])
def test_a_submitit_job_resumes_from_its_checkpoint_after_a_spot_notice(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(NEVER_IDLE, q=resource(standin.source(capacity="spot"), max_nodes=2)))
    job = int(site.slurm.run(sys.executable, "-c", TRAINING).stdout)
    site.wait_until((site.directory / "under-way").exists)
    node = site.job(job, "NodeList")
    site.machine_of(node).spot_notice = True
    site.wait_for_job(job, patience=60)
    first, second = map(int, (site.directory / "starts").read_text().split())
    assert first == 0 and second >= 5
    assert site.job(job, "RestartCnt") == "1"
    assert site.job(job, "NodeList") != node
