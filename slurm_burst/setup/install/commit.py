"""Changes several files together: all of them, or none."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from slurm_burst.errors import BurstError
from slurm_burst.files import sync_directory
from slurm_burst.setup.conf_files import encode, read_text

BACKUPS = "slurm-burst-backups"


@dataclass(frozen=True, slots=True)
class FileChange:
    """The text of one file before and after. None means that there is no such file."""

    path: Path
    old: str | None
    new: str | None
    program: bool = False

    def diff(self) -> str:
        if self.program:
            return f"Write the program {self.path}."
        old, new = (encode(text or "").decode(errors="replace").splitlines() for text in (self.old, self.new))
        names = [os.devnull if text is None else str(self.path) for text in (self.old, self.new)]
        return "\n".join(unified_diff(old, new, names[0], names[1], n=2, lineterm=""))


def commit(changes: Sequence[FileChange], slurm_conf: Path) -> Path | None:
    """Makes the changes in their order, and returns the directory of the backups if there are any."""
    backup, path = None, slurm_conf
    try:
        with ExitStack() as cleanup:
            # Whatever needs room on a disk comes first, so that only renames remain, even to go back.
            staged = []
            for change in changes:
                path = change.path
                new = _draft(path, change.new, change.program, slurm_conf, cleanup)
                staged.append((path, new, _draft(path, change.old, False, slurm_conf, cleanup)))
            for change in changes:
                if read_text(path := change.path) != change.old:
                    raise BurstError(f"{path} was edited meanwhile, so nothing was changed. Run this again.")
            path = slurm_conf.parent / BACKUPS
            backup = _back_up(changes, path)
            with ExitStack() as rollback:
                for path, new, old in staged:
                    rollback.callback(_restore, path, old, _inode(path), backup)
                    _move(new, path)
                rollback.pop_all()
    except OSError as error:
        raise BurstError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from error
    return backup


def _draft(path: Path, text: str | None, program: bool, slurm_conf: Path, cleanup: ExitStack) -> Path | None:
    """A file that is ready to take the place of `path`. A new file gets slurm.conf's mode and owner."""
    if text is None:
        return None
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    draft, model = Path(name), path if path.exists() else slurm_conf
    cleanup.callback(draft.unlink, missing_ok=True)
    with os.fdopen(descriptor, "wb") as file:
        found = model.stat()
        # Only root can give a file away. A new file may stay with whoever runs this.
        with suppress(*(() if model == path else (PermissionError,))):
            os.fchown(descriptor, found.st_uid, found.st_gid)
        shutil.copystat(model, draft)  # for ACLs and SELinux labels
        os.fchmod(descriptor, 0o755 if program else stat.S_IMODE(found.st_mode))
        file.write(encode(text))
        file.flush()
        os.fsync(descriptor)
    return draft


def _back_up(changes: Sequence[FileChange], backups: Path) -> Path | None:
    if not (existing := [change.path for change in changes if change.old is not None]):
        return None
    backups.mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=backups))
    home = backups.parent.resolve()
    for path in existing:
        copy = directory / path.relative_to(home if path.is_relative_to(home) else "/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    return directory


def _move(draft: Path | None, path: Path) -> None:
    if draft:
        draft.replace(path)
    else:
        path.unlink()
    # After a power cut, no later change may be on disk without this one.
    sync_directory(path.parent)


def _restore(path: Path, old: Path | None, inode: int | None, backup: Path | None) -> None:
    try:
        if _inode(path) != inode:
            _move(old, path)
    except OSError as error:
        advice = f"Copy it back from {backup}." if old else "Delete it."
        raise BurstError(
            f"A write failed, and {path} could not be restored: {error.strerror}. {advice}"
        ) from error


def _inode(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None
