"""The settings that every cloud's sources share."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PrivateAttr

from slurm_burst.backends.types import Limits, Location
from slurm_burst.config.fields import Keyword, Section, shaped

AbsolutePath = Annotated[str, shaped(r"/[^\0]+", "is not an absolute path")]


class Source(Section):
    """One place to get a resource's instances from."""

    # Settings whose change leaves running instances as good as new ones.
    SPARES_INSTANCES: ClassVar[frozenset[str]] = frozenset({"price_per_hour", "tags", "template"})

    cloud: str
    capacity: str = "on-demand"
    price_per_hour: float | None = Field(default=None, ge=0)
    """The price of one instance. Wins over looked-up prices."""
    address: Keyword[Literal["private", "public", "ipv6"]] = "private"
    """Which of an instance's addresses Slurm reaches it on."""
    tags: dict[str, str] = {}
    """Tags or labels for instances, on top of those of the cluster, queue and resource."""

    _place_in_config: tuple[str, str, int] = PrivateAttr(("", "", 1))

    def bind(self, queue: str, resource: str, ordinal: int) -> None:
        """`ordinal` counts, from 1, the resource's sources in this same location."""
        self._place_in_config = (queue, resource, ordinal)

    @property
    def queue(self) -> str:
        return self._place_in_config[0]

    @property
    def resource(self) -> str:
        return self._place_in_config[1]

    @property
    def ordinal(self) -> int:
        return self._place_in_config[2]

    @cached_property
    def key(self) -> str:
        """Tagged on each instance. An instance whose key has left the config is replaced once idle."""
        settings = self.model_dump(mode="json", exclude_defaults=True, exclude=set(self.SPARES_INSTANCES))
        if "template" in self.model_fields_set:
            settings["template"] = self.ordinal  # its name, whatever its version
        text = json.dumps([self.queue, self.resource, settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @cached_property
    def location(self) -> Location:
        return self.locate()

    @property
    def title(self) -> str:
        return f"{self.location} {self.capacity}"

    def locate(self) -> Location:
        raise NotImplementedError

    def limits(self) -> Limits:
        raise NotImplementedError

    @property
    def windowed(self) -> bool:
        """Whether its offerings exist only for a reserved span of time."""
        return False
