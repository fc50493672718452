from typing import Literal

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Limits, Location
from slurm_burst.config.fields import Keyword, Many


class Ec2Source(Source):
    """A source on EC2."""

    cloud: Literal["aws"]
    region: str
    launch_template: str | None = None
    instance_types: Many[str] = ()
    subnets: Many[str] = ()
    capacity: Keyword[Literal["on-demand", "spot", "capacity-block"]] = "on-demand"
    profile: str | None = None
    endpoint_url: str | None = None

    def locate(self) -> Location:
        access = {"endpoint_url": self.endpoint_url, "profile": self.profile}
        return Location(self.cloud, self.region, tuple((k, v) for k, v in access.items() if v))

    def limits(self) -> Limits:
        return Limits(per_call=1000, concurrent=50, burst=1000, per_second=2)
