"""The saved consoles of faulty instances: a file each in state_dir, for SlurmUser only."""

import re
from collections.abc import Iterable
from pathlib import Path

from slurm_burst.files import write_atomically

_DIRECTORY = "consoles"
_KEPT = 100
_COLOUR_OR_CURSOR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def without_control_characters(output: str) -> str:
    """A console's text, safe for a terminal. Anything on the instance may have written to it."""
    lines = _COLOUR_OR_CURSOR.sub("", re.sub(r"\r+\n", "\n", output)).splitlines()
    return "\n".join("".join(c if c.isprintable() or c == "\t" else " " for c in line) for line in lines)


def save(state_dir: Path, node: str, instance_id: str, output: str) -> str:
    """Returns where it is, for a person. The oldest files make room."""
    path = state_dir / _DIRECTORY / _name(node, instance_id)
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        write_atomically(path, without_control_characters(output).encode(), 0o600)
        for old in sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime)[:-_KEPT]:
            old.unlink()
    except OSError as error:
        return f"no file ({error})"
    return str(path)


def find(state_dir: Path, instances: Iterable[tuple[str, str]]) -> tuple[str, str, Path] | None:
    """The first of these pairs of an instance's id and its node that has a saved console, and its file."""
    names = {path.name: path for path in (state_dir / _DIRECTORY).glob("*.log")}
    for instance_id, node in instances:
        # One that failed before it got its node's name is saved without.
        if path := names.get(_name(node, instance_id)) or names.get(_name("", instance_id)):
            return instance_id, node, path
    return None


def _name(node: str, instance_id: str) -> str:
    return f"{node}-{instance_id}.log" if node else f"{instance_id}.log"
