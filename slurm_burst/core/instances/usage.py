"""Says who uses each instance, for the tags by which the cloud's own bill can be split."""

from slurm_burst.backends.tags import UsageTags
from slurm_burst.core.snapshot import Snapshot


def usage_in(snapshot: Snapshot) -> dict[str, UsageTags]:
    """By instance, its node and the job that has it alone. It omits those whose jobs were not read."""
    index, found = snapshot.job_index, {}
    for name, pair in snapshot.pairs.items():
        if not pair.record:
            continue
        if not pair.node.busy:
            found[pair.record.id] = UsageTags(name)
        elif index and name not in index.unsure_nodes and name not in index.outdated_nodes:
            match index.active_by_node.get(name):
                case [job]:
                    id = f"{job.array_id}_{job.array_task}" if job.array_task else str(job.id)
                    found[pair.record.id] = UsageTags(name, id, job.account, job.user)
                case _:
                    found[pair.record.id] = UsageTags(name)
    return found
