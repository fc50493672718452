from typing import Literal

from slurm_burst.config.fields import Duration, Keyword, Section


class NodeSetup(Section):
    """What the node script does on an instance."""

    hostname: Keyword[Literal["node", "cloud"]] = "node"
    """Set the host name to the node's name, or keep the cloud's."""
    abandoned_after: Duration = 3600
    """An idle instance ends itself after this long without a controller."""
