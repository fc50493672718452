"""The choice of capacity when a job cannot have just any node or source."""

import pytest

from tests.e2e.steps import NEVER_IDLE, queues, resource, wait_until_up
from tests.harness.site import one_queue

pytestmark = pytest.mark.long


def both(site):
    return site.ec2.source(capacity="spot"), site.ec2.source()


def test_a_no_requeue_job_that_names_a_static_spot_node_runs(site):
    site.start(queues(q=resource(*both(site), static_nodes=1, max_nodes=3)))
    site.wait_until(site.live)
    wait_until_up(site, "q-r-1")
    site.wait_for_job(site.sbatch("true", "--no-requeue", "--nodelist=q-r-1"))


def test_a_warm_spot_node_that_a_no_requeue_job_names_gets_a_new_instance(site):
    site.start(queues(NEVER_IDLE, q=resource(*both(site), max_nodes=2)))
    site.wait_for_job(site.sbatch("true"))
    site.wait_for_job(site.sbatch("true", "--no-requeue", "--nodelist=q-r-1"))
    assert site.machine_of("q-r-1").capacity == "on-demand"


@pytest.mark.parametrize("option", ["--no-requeue", "--constraint=on-demand"])
def test_a_node_that_an_admin_has_drained_is_not_counted_on(site, option):
    site.start(queues(NEVER_IDLE, q=resource(*both(site), max_nodes=2)))
    site.scontrol("update", "NodeName=q-r-2", "State=DRAIN", "Reason=ticket 7")
    site.wait_for_job(site.sbatch("true"))
    site.wait_for_job(site.sbatch("true", option))
    assert site.machine_of("q-r-1").capacity == "on-demand"


def test_a_batch_job_runs_beside_an_srun_whose_cloud_is_paused(site):
    config = one_queue(site.ec2.source(capacity="spot"), site.gce.source(), cpus=4, memory="1GiB")
    site.start(config)
    site.burst("pause", "--cloud", "gcp")
    site.slurm.spawn("srun.log", ["srun", "-p", "q", "--mem=10", "true"], site.environment)
    site.wait_for_node("q-r-1", "POWERING_UP")
    site.wait_for_job(site.sbatch("true", "--mem=10"))


def test_an_srun_of_two_nodes_runs_beside_a_warm_spot_node(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source(capacity="spot"), site.gce.source())))
    site.wait_for_job(site.sbatch("true"))
    site.srun("--nodes=2", "true")


def test_a_constraint_holds_at_a_site_that_has_its_own_prolog(site):
    config = queues(NEVER_IDLE, q=resource(*both(site), max_nodes=1))
    site.start(config, settings={"PrologSlurmctld": "/bin/true"})
    site.wait_for_job(site.sbatch("true"))
    done = site.srun("--constraint=on-demand", "echo", "ran", check=False)
    assert not done.stdout or site.live()[-1].capacity == "on-demand"
