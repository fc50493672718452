"""The hosts that may act for a cluster. A copy of a controller has the owner id, but is not one of them."""

import hashlib
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

MACHINE_ID = Path("/etc/machine-id")


@dataclass(frozen=True)
class ControllerHost:
    """One entry of controllers.json. A field may be added if it has a default."""

    name: str
    state_save_location: str
    machine: str = ""  # a hash of its machine id; empty if it has none, or has never been in charge


_CODEC = TypeAdapter(list[ControllerHost])


def this_host(settings: Mapping[str, str]) -> ControllerHost:
    machine_id = b""
    with suppress(FileNotFoundError, PermissionError):
        machine_id = MACHINE_ID.read_bytes().strip()
    # machine-id(5) asks that the id itself not be passed on.
    machine = hashlib.sha256(b"slurm-burst" + machine_id).hexdigest()[:12] if machine_id else ""
    return ControllerHost(_short(socket.gethostname()), str(Path(settings["StateSaveLocation"])), machine)


def configured(settings: Mapping[str, str]) -> list[str]:
    """The short names of the hosts in slurm.conf's SlurmctldHost lines."""
    return [_short(value) for key, value in settings.items() if key.startswith("SlurmctldHost[")]


def difference(known: Sequence[ControllerHost], here: ControllerHost) -> str:
    """How this host differs from the known ones, or "" if it is one of them."""
    if here in known or replace(here, machine="") in known:
        return ""
    if not known:
        return "controllers.json is damaged"
    namesakes = [host for host in known if host.name == here.name]
    if not namesakes:
        return f"it was in use on {', '.join(sorted({host.name for host in known}))}, and this is {here.name}"
    if all(host.state_save_location != here.state_save_location for host in namesakes):
        return f"it was in use at {namesakes[-1].state_save_location}"
    return f"it was in use on another machine called {here.name}"


def including(
    known: Sequence[ControllerHost], here: ControllerHost, settings: Mapping[str, str]
) -> list[ControllerHost]:
    """The known hosts, this one, and the other controllers that its slurm.conf names."""
    hosts = list(known)
    if here not in hosts:
        hosts = [*(host for host in hosts if host != replace(here, machine="")), here]
    for name in configured(settings):
        if not any(
            (host.name, host.state_save_location) == (name, here.state_save_location) for host in hosts
        ):
            hosts.append(ControllerHost(name, here.state_save_location))
    return hosts


def encode(hosts: list[ControllerHost]) -> bytes:
    return _CODEC.dump_json(hosts, indent=1)


def decode(text: bytes) -> list[ControllerHost]:
    """The hosts in the file. A damaged one admits none."""
    try:
        return _CODEC.validate_json(text)
    except ValueError:
        return []


def _short(host: str) -> str:
    """A name without its domain, or the address that slurm.conf may give after it."""
    return host.partition("(")[0].partition(".")[0]
