"""Whose a node's drain or down is, which only its Reason tells."""

import re

from slurm_burst.slurm.types import OURS, Node

NO_SRUN = "cannot reach srun at "

# A failed prolog or epilog is not here: that is the site's own verdict on a node.
_SLURMS_VERDICTS = re.compile(
    r"Not responding|ResumeTimeout reached|Node unexpectedly rebooted.*|reboot timed out"
    r"|Kill task failed( \(JobId=.*)?|Duplicate jobid|batch job complete failure"
)
_LEFT_OVER = re.compile(r"POWER_DOWN_ASAP|[Rr]eboot (ASAP|requested|issued|complete)")
_REFUSED_REGISTRATION = re.compile(
    r"(Low (CPUs|RealMemory|TmpDisk|socket)|gres/|Reported |CoreSpec |RestrictedCoresPerGPU"
    r"|Could not unpack|Failed to (parse|set topology))"
)


def set_by_admin(node: Node) -> bool:
    """Then it is not ours to clear or reword. A reason that is not recognised counts as an admin's."""
    if not node.out_of_service or not node.reason or node.reason.startswith(OURS):
        return False
    if "INVALID_REG" in node.state and _REFUSED_REGISTRATION.match(node.reason):
        return False
    # Slurm appends to a reason that is already there.
    *earlier, last = node.reason.split(" : ")
    if not _SLURMS_VERDICTS.fullmatch(last):
        return True
    if all(_SLURMS_VERDICTS.fullmatch(part) or _LEFT_OVER.fullmatch(part) for part in earlier):
        return False
    # Only a node in service is found not to respond, so without a drain the admin's words are from before.
    return last != "Not responding" or not node.state.isdisjoint(("DRAIN", "FAIL"))


def cannot_reach_srun(node: Node) -> bool:
    """Whether the Reason is the node script's report of a blocked port. It may be left over from before."""
    return node.reason.startswith(OURS + NO_SRUN)
