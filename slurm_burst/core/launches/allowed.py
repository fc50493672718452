"""Which of a resource's sources and instances a job allows.

A job chooses with --constraint. Each source has two features for that: its cloud and its capacity.
"""

from collections.abc import Sequence, Set

from slurm_burst.backends.source import Source
from slurm_burst.config.model import OUR_FEATURE, Resource
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.slurm.constraints import is_met, names_in
from slurm_burst.slurm.types import Job

SPOT, ON_DEMAND = "spot", "on-demand"


def own_features(resource: Resource) -> list[str]:
    """The features that the resource's nodes have on any instance."""
    return list(dict.fromkeys([OUR_FEATURE, resource.name, *resource.features]))


def features_of(source: Source) -> tuple[str, str]:
    return source.cloud, source.capacity


def features_of_instance(resource: Resource, record: InstanceRecord) -> tuple[str, str]:
    """Those of its source, or what its cloud shows if that source has left the config."""
    source = next((each for each in resource.sources if each.key == record.instance.source), None)
    return features_of(source) if source else (record.location.cloud, record.instance.capacity)


def allowed_sources(
    resource: Resource,
    jobs: Sequence[Job],
    other_features: frozenset[str] = frozenset(),
    absent: Set[str] = frozenset(),
) -> list[Source]:
    """The sources that all these jobs allow, in the config's order.

    `other_features` are any that the node has in Slurm and the config does not give it. `absent` has
    the keys of the sources that are not worth waiting for, when a job could have spot instead.
    """
    return [
        source
        for source in resource.sources
        if all(_allows(resource, features_of(source), job, other_features, absent) for job in jobs)
    ]


def may_run_on(
    resource: Resource,
    record: InstanceRecord,
    job: Job,
    other_features: frozenset[str] = frozenset(),
    absent: Set[str] = frozenset(),
) -> bool:
    return _allows(resource, features_of_instance(resource, record), job, other_features, absent)


def can_be_requeued(job: Job) -> bool:
    return job.batch and job.requeue


def _allows(
    resource: Resource, offered: tuple[str, str], job: Job, others: frozenset[str], absent: Set[str]
) -> bool:
    def meets(features: tuple[str, str]) -> bool:
        return not job.constraint or is_met(job.constraint, others.union(own_features(resource), features))

    if not meets(offered):
        return False
    if SPOT not in offered or can_be_requeued(job) or SPOT in names_in(job.constraint):
        return True
    # A reclaim would end this job for good, so spot is its last resort.
    safer = (each for each in resource.sources if each.capacity != SPOT and each.key not in absent)
    return not any(meets(features_of(source)) for source in safer)
