"""Finds a cloud's code by its name in the config, and imports its SDK only on first use.

A cloud is a package with these modules:

    settings      its Source class; imports no SDK
    backend       connect(location, mark) -> Backend
    setup         connect(location, cluster) -> Setup
    offline       check(use) -> list[Finding]; permissions(cluster, uses) -> str; imports no SDK
"""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Annotated, cast

from pydantic import Field

from slurm_burst.backends.ec2.settings import Ec2Source
from slurm_burst.backends.gce.settings import GceSource
from slurm_burst.backends.interface import Backend, Finding, Setup, Use
from slurm_burst.backends.local.settings import LocalSource
from slurm_burst.backends.types import Location, Mark

PACKAGES = {"aws": "ec2", "gcp": "gce", "local": "local"}
AnySource = Annotated[Ec2Source | GceSource | LocalSource, Field(discriminator="cloud")]


def _module(cloud: str, name: str) -> ModuleType:
    return import_module(f"slurm_burst.backends.{PACKAGES[cloud]}.{name}")


def open_backend(location: Location, mark: Mark) -> Backend:
    return cast(Backend, _module(location.cloud, "backend").connect(location, mark))


def open_setup(location: Location, cluster: str) -> Setup:
    return cast(Setup, _module(location.cloud, "setup").connect(location, cluster))


def check_offline(use: Use) -> list[Finding]:
    return cast(list[Finding], _module(use.source.cloud, "offline").check(use))


def permissions(cloud: str, cluster: str, uses: Sequence[Use]) -> str:
    """The least permissions for these uses, as the document that the cloud's own tools take."""
    return cast(str, _module(cloud, "offline").permissions(cluster, uses))
