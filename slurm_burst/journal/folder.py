"""The directory that a pair of controllers shares, and its files as the shared history uses them."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from slurm_burst.files import write_atomically


def shared_directory(settings: Mapping[str, str]) -> Path:
    """StateSaveLocation/slurm-burst, given Slurm's settings."""
    return Path(settings["StateSaveLocation"]) / "slurm-burst"


class Folder(Protocol):
    """Files by name. Only their owner may read them, since they name every user's jobs."""

    @property
    def path(self) -> str: ...

    def names(self) -> list[str]: ...

    def size(self, name: str) -> int: ...

    def read(self, name: str) -> bytes: ...

    def append(self, name: str, data: bytes) -> None: ...

    def replace(self, name: str, data: bytes) -> None: ...

    def delete(self, name: str) -> None: ...


class MemoryFolder:
    """For a cluster that has no directory to share."""

    path = ""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def names(self) -> list[str]:
        return list(self._files)

    def size(self, name: str) -> int:
        return len(self._files[name])

    def read(self, name: str) -> bytes:
        return self._files[name]

    def append(self, name: str, data: bytes) -> None:
        self._files[name] = self._files.get(name, b"") + data

    def replace(self, name: str, data: bytes) -> None:
        self._files[name] = data

    def delete(self, name: str) -> None:
        del self._files[name]


class DiskFolder:
    """A directory. `reporting` is given what is being done, and turns an OSError into the caller's error."""

    def __init__(
        self, directory: Path, reporting: Callable[[str], AbstractContextManager[None]], read_only: bool
    ) -> None:
        self.path, self._directory = str(directory), directory
        self._reporting, self._read_only = reporting, read_only

    def names(self) -> list[str]:
        with self._reporting("list"):
            try:
                return [path.name for path in self._directory.iterdir()]
            except FileNotFoundError:
                return []

    def size(self, name: str) -> int:
        # Opening makes an NFS client ask its server, where stat may give a size from its cache.
        with self._reporting(f"read {name} in"), (self._directory / name).open("rb") as file:
            return file.seek(0, os.SEEK_END)

    def read(self, name: str) -> bytes:
        with self._reporting(f"read {name} in"):
            return (self._directory / name).read_bytes()

    def append(self, name: str, data: bytes) -> None:
        if not self._read_only:
            with self._reporting("write to"):
                self._directory.mkdir(exist_ok=True)
                with (self._directory / name).open("ab") as file:
                    os.fchmod(file.fileno(), 0o600)
                    file.write(data)

    def replace(self, name: str, data: bytes) -> None:
        if not self._read_only:
            with self._reporting("write to"):
                self._directory.mkdir(exist_ok=True)
                write_atomically(self._directory / name, data, 0o600, durable=True)

    def delete(self, name: str) -> None:
        if not self._read_only:
            with self._reporting("write to"):
                (self._directory / name).unlink(missing_ok=True)
