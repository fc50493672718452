"""The little that belongs to the Slurm cluster rather than to one host: kept in its StateSaveLocation.

A controller pair shares that directory, and a cluster whose config was copied from another's does not.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import TypeAdapter, ValidationError

from slurm_burst.backends.types import Location
from slurm_burst.errors import BurstError
from slurm_burst.files import write_atomically


@dataclass(frozen=True)
class Shared:
    journal: str = ""  # the id of the journal whose daemon acted last
    paused: str = ""
    spent: dict[str, float] = field(default_factory=dict)  # by queue, in the month of `spent_through`
    spent_through: float = 0.0
    locations: tuple[Location, ...] = ()


_CODEC = TypeAdapter(Shared)


class SharedStore(Protocol):
    def owner(self) -> str:
        """The id that marks this cluster's instances. Made on first use."""

    def load(self) -> Shared: ...

    def save(self, shared: Shared) -> None: ...


class SharedFiles:
    def __init__(self, settings: Mapping[str, str], state_dir: Path, read_only: bool = False) -> None:
        self._directory = Path(settings["StateSaveLocation"]) / "slurm-burst"
        self._read_only = read_only
        user = settings.get("SlurmUser", "root(0)").partition("(")[0]
        if not read_only and os.geteuid() == 0 and user != "root":
            fix = f"run `chown -R {user} {state_dir}` and start it again"
            raise BurstError(f"the daemon runs as root, where the hooks cannot reach it; {fix}")
        # A spare copy outlives a wiped StateSaveLocation. Its name keeps another cluster from using it.
        keys = ("ClusterName", "SlurmctldHost[0]", "SlurmctldPort", "StateSaveLocation")
        identity = hashlib.sha256(repr([settings.get(key) for key in keys]).encode()).hexdigest()[:12]
        self._owner_files = (self._directory / "owner", state_dir / f"owner-{identity}")

    def owner(self) -> str:
        try:
            found = [
                path.read_text("ascii", "replace").strip() for path in self._owner_files if path.exists()
            ]
            valid = [text for text in found if re.fullmatch("[0-9a-f]{12}", text)]
            if found and not valid:
                raise BurstError(f"{self._owner_files[0]} is damaged; put in it an instance's owner tag")
            owner = valid[0] if valid else secrets.token_hex(6)
            if found != [owner, owner] and not self._read_only:
                self._directory.mkdir(exist_ok=True)
                write_atomically(self._owner_files[0], f"{owner}\n".encode(), durable=True)
                with suppress(OSError):
                    write_atomically(self._owner_files[1], f"{owner}\n".encode())
        except OSError as error:
            fix = "run as SlurmUser, on the controller"
            raise BurstError(f"cannot keep the cluster's id in {self._directory}: {error}; {fix}") from error
        return owner

    def load(self) -> Shared:
        try:
            return _CODEC.validate_json((self._directory / "shared.json").read_bytes())
        except FileNotFoundError:
            return Shared()
        except (OSError, ValidationError):
            return Shared(journal="unknown")

    def save(self, shared: Shared) -> None:
        if not self._read_only:
            try:
                self._directory.mkdir(exist_ok=True)
                write_atomically(self._directory / "shared.json", _CODEC.dump_json(shared), durable=True)
            except OSError as error:
                raise BurstError(f"cannot write to {self._directory}: {error}") from error
