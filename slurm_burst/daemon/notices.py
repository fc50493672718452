"""Puts the nodes' spot notices into the history. A node reports one only as the Reason of its drain."""

from collections.abc import Mapping

from slurm_burst.daemon.context import Context
from slurm_burst.plan.pairs import Pair
from slurm_burst.plan.rules import SPOT_NOTICE


class SpotNotices:
    """Tells of each instance's notice once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._told: set[str] = set()  # instances

    def after_pass(self, pairs: Mapping[str, Pair]) -> None:
        noticed = {
            pair.tracked.id: name
            for name, pair in pairs.items()
            if pair.tracked and pair.node.reason.startswith(SPOT_NOTICE) and pair.node.out_of_service
        }
        if nodes := [name for id, name in noticed.items() if id not in self._told]:
            self._context.tell(
                "notice", "spot notice: the cloud is taking the instance back", nodes, level="warning"
            )
        self._told = set(noticed)
