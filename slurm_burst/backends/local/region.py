"""A region of the local cloud, which is a directory:

instances/ID/       a machine's disk, with its record in instance.json
launches/TOKEN      what that launch answered
groups/NAME         a placement group, which holds its owner tags
stock.json          optional caps on live instances, as [[{"zone": "a"}, 2], ...]
"""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from slurm_burst.backends.local.machine import Machine
from slurm_burst.backends.types import Cause, CloudError, Instance, LaunchResult, OwnerTags, Status
from slurm_burst.files import write_atomically

Pool = dict[str, str]  # any of type, zone, capacity and source


@dataclass(frozen=True, slots=True)
class Record:
    """An instance as it is stored, with the name of its cluster."""

    cluster: str
    instance: Instance
    usage_tags: dict[str, str] = field(default_factory=dict)


_RECORD, _RESULT, _OWNER_TAGS = TypeAdapter(Record), TypeAdapter(LaunchResult), TypeAdapter(OwnerTags)


@dataclass(frozen=True, slots=True)
class Region:
    """The files of one region of the local cloud. Call its methods inside `locked`."""

    directory: Path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other threads and other processes."""
        try:
            for name in ("instances", "launches", "groups"):
                (self.directory / name).mkdir(parents=True, exist_ok=True)
            with (self.directory / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except PermissionError as error:
            raise CloudError(Cause.MISCONFIGURED, f"Directory: {error}", lacks="permission") from error
        except OSError as error:
            raise CloudError(Cause.MISCONFIGURED, f"Directory: {error}") from error

    def machine(self, id: str) -> Machine:
        return Machine(self.directory / "instances" / id)

    def records(self) -> dict[str, Record]:
        """By id, each with its present status."""
        records = (_RECORD.validate_json(p.read_bytes()) for p in self.directory.glob("instances/*/*.json"))
        return {record.instance.id: self._present(record) for record in records}

    def save(self, record: Record) -> None:
        home = self.machine(record.instance.id).home
        home.mkdir(exist_ok=True)
        write_atomically(home / "instance.json", _RECORD.dump_json(record))

    def end(
        self, record: Record, message: str, status: Status = Status.GONE, reclaimed: bool = False
    ) -> None:
        self.machine(record.instance.id).halt()
        ended = replace(record.instance, status=status, message=message, reclaimed=reclaimed)
        ended = replace(ended, ended_at=ended.ended_at or time.time())
        self.save(replace(record, instance=ended))

    def answer(self, token: str) -> LaunchResult | None:
        """What that launch answered, if it was made before."""
        path = self.directory / "launches" / token
        return _RESULT.validate_json(path.read_bytes()) if path.exists() else None

    def answers(self) -> dict[str, LaunchResult]:
        """By token."""
        return {
            path.name: _RESULT.validate_json(path.read_bytes())
            for path in self.directory.glob("launches/[!.]*")
        }

    def save_answer(self, token: str, result: LaunchResult) -> None:
        write_atomically(self.directory / "launches" / token, _RESULT.dump_json(result))

    def groups(self) -> dict[str, OwnerTags]:
        return {
            path.name: _OWNER_TAGS.validate_json(path.read_bytes())
            for path in self.directory.glob("groups/[!.]*")
        }

    def save_group(self, name: str, owner_tags: OwnerTags) -> None:
        write_atomically(self.directory / "groups" / name, _OWNER_TAGS.dump_json(owner_tags))

    def delete_group(self, name: str) -> None:
        (self.directory / "groups" / name).unlink(missing_ok=True)

    def stock(self) -> list[tuple[Pool, int]]:
        path = self.directory / "stock.json"
        return [(pool, count) for pool, count in json.loads(path.read_text())] if path.exists() else []

    def save_stock(self, stock: list[tuple[Pool, int]]) -> None:
        write_atomically(self.directory / "stock.json", json.dumps(stock).encode())

    def _present(self, record: Record) -> Record:
        if record.instance.status is not Status.RUNNING or self.machine(record.instance.id).on:
            return record
        stopped = replace(record.instance, status=Status.STOPPED, message="Stopped: its processes have ended")
        return replace(record, instance=stopped)
