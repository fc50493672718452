from typing import Literal

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Limits, Location
from slurm_burst.config.fields import Keyword, Many


class GceSource(Source):
    """A source on Compute Engine."""

    cloud: Literal["gcp"]
    project: str
    region: str
    zones: Many[str] = ()
    instance_template: str | None = None
    machine_types: Many[str] = ()
    capacity: Keyword[Literal["on-demand", "spot", "flex-start"]] = "on-demand"
    credentials_file: str | None = None
    endpoint_url: str | None = None

    def locate(self) -> Location:
        access = {
            "credentials_file": self.credentials_file,
            "endpoint_url": self.endpoint_url,
            "project": self.project,
        }
        return Location(self.cloud, self.region, tuple((k, v) for k, v in access.items() if v))

    def limits(self) -> Limits:
        return Limits(per_call=5000, concurrent=10)
