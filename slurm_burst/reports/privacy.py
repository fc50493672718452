"""Who may see what, by Slurm's PrivateData."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from slurm_burst.core.reason import Reason


@dataclass(frozen=True)
class Viewer:
    """Someone who asks the daemon. The default is an admin. Slurm's operators count as ordinary users."""

    user: str = ""
    private: frozenset[str] = frozenset()

    def sees(self, kind: str, owner: str | None = None) -> bool:
        return kind not in self.private or owner == self.user

    def shown(self, reason: Reason) -> Reason:
        """The reason without what would tell of other users' jobs, such as the size of a shared launch."""
        return reason if self.sees("jobs") else reason.redacted()


# Until Slurm has said otherwise.
ALL_PRIVATE = frozenset({"jobs", "nodes", "events", "usage"})


def is_admin(state_dir: Path) -> bool:
    """Whether this process is root's or SlurmUser's, on a host where the daemon has run."""
    return state_dir.exists() and os.geteuid() in (0, state_dir.stat().st_uid)


def private_data(settings: Mapping[str, str]) -> frozenset[str]:
    return ALL_PRIVATE.intersection(settings.get("PrivateData", ",".join(ALL_PRIVATE)).lower().split(","))
