"""The local cloud has no account to check and no templates to manage."""

from collections.abc import Sequence

from slurm_burst.backends.interface import Finding, Setup, Template, Use
from slurm_burst.backends.types import Cause, CloudError, Location


def connect(location: Location, cluster: str) -> Setup:
    return LocalSetup()


class LocalSetup:
    def check(self, uses: Sequence[Use]) -> list[list[Finding]]:
        return [[] for _ in uses]

    def wanted_template(self, use: Use) -> Template | None:
        return None

    def templates(self) -> list[Template]:
        return []

    def put_template(self, template: Template) -> None:
        raise CloudError(Cause.MISCONFIGURED, "Unsupported: the local cloud has no templates")

    def delete_template(self, name: str) -> None:
        """There is none, so it is already gone."""
