from typing import Literal

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Limits, Location
from slurm_burst.config.fields import Keyword, Many


class LocalSource(Source):
    """A source whose instances are processes on this machine, for the demo."""

    cloud: Literal["local"]
    directory: str
    """Where its instances keep their files."""
    region: str = "here"
    zones: Many[str] = ("a",)
    instance_types: Many[str] = ("small",)
    capacity: Keyword[Literal["on-demand", "spot"]] = "on-demand"

    def locate(self) -> Location:
        return Location(self.cloud, self.region, (("directory", self.directory),))

    def limits(self) -> Limits:
        return Limits(per_call=1000, concurrent=8)
