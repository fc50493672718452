"""Writes an export so that nobody sees half a file, and only its owner can read it."""

import io
import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from slurm_burst.errors import BurstError
from slurm_burst.files import sync_directory


def to_standard_output(lines: Iterable[str]) -> None:
    """Returns once the pipe has taken every line, or a redirected file has them on its disk."""
    stream = sys.stdout.buffer
    try:
        stream.writelines(map(str.encode, lines))
        stream.flush()
        with suppress(io.UnsupportedOperation):
            if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                os.fsync(stream.fileno())
    except BrokenPipeError:
        raise  # click ends quietly, as after `| head`
    except OSError as error:
        with suppress(OSError):
            stream.close()  # or Python would try the write again as it exits
        raise BurstError(f"cannot write to standard output: {error.strerror}") from error


def to_file(path: Path, lines: Iterable[str]) -> None:
    """Replaces the file once the new one is whole."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise BurstError(f"{path} is not a regular file, so it is left alone; redirect standard output to it")
    if _belongs_to_database(path):
        raise BurstError(f"{path} belongs to an SQLite database, such as a cursor, so it is left alone")
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        write_draft(draft, lines)
        publish(draft, path)
    except OSError as error:
        raise BurstError(f"cannot write {path}: {error.strerror}") from error


def _belongs_to_database(path: Path) -> bool:
    """Whether it is an SQLite database, or one of the files that SQLite keeps beside one."""
    for each in {path, Path(re.sub("-(journal|wal|shm)$", "", str(path)))}:
        with suppress(OSError):
            if each.is_file():
                with each.open("rb") as file:
                    if file.read(16) == b"SQLite format 3\0":
                        return True
    return False


def write_draft(draft: Path, lines: Iterable[str]) -> None:
    """Makes a new file that survives a power cut. After an error there is none."""
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "w", buffering=2**20, encoding="utf-8", newline="") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(descriptor)
        sync_directory(draft.parent)
    except BaseException:
        draft.unlink()
        raise


def publish(draft: Path, path: Path) -> None:
    draft.replace(path)
    sync_directory(path.parent)
