"""The daemon's usage tags, on the simulation's models."""

from slurm_burst.backends.types import Cause, Refusal
from slurm_burst.daemon.tagger import Tagger
from tests.sim.test_stories import cluster, running_job


def test_an_instance_that_cannot_be_tagged_holds_up_no_other_and_is_reported_once():
    sim, tagged = cluster(), {}

    def tag(wanted):
        tagged.update({instance.id: usage.job for instance, usage in wanted if instance.id != "i-east-0"})
        refusal = Refusal(Cause.MISCONFIGURED, "TooManyTags")
        return {instance.id: refusal for instance, _ in wanted if instance.id not in tagged}

    vars(sim.clouds["east"]).update(tag=tag, shapes=list, prices=dict)
    sim.engine.on_pass.append(Tagger(sim.engine.context).update)
    running_job(sim)
    job, node = running_job(sim)
    assert tagged == {node.machine.id: str(job.id)}
    sim.advance(700)
    assert [event.kind for event in sim.events].count("tags") == 1
