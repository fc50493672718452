"""Leaves a request for the daemon and wakes it. The hooks run this, so it imports next to nothing."""

import json
import os
import signal
import sys
import time

REQUESTS = "requests"
WAKE = "wake"
LOG = "sync.log"
_LOG_LIMIT = 10_000_000


def submit(config_path: str, state_dir: str, request: dict[str, object]) -> str:
    """Returns the request's file, which the daemon removes once it has acted on it."""
    try:
        return save(state_dir, request)
    finally:
        # On a full disk the daemon still finds the work in Slurm's own state.
        if not wake(state_dir):
            _start_detached_daemon(config_path, state_dir)


def make_spool(state_dir: str) -> str:
    """Only root and the directory's owner, SlurmUser, can leave a request."""
    spool = os.path.join(state_dir, REQUESTS)
    os.makedirs(state_dir, 0o755, exist_ok=True)
    os.makedirs(spool, 0o700, exist_ok=True)
    if os.geteuid() == 0:
        os.chown(spool, os.stat(state_dir).st_uid, -1, follow_symlinks=False)
    return spool


def save(state_dir: str, request: dict[str, object]) -> str:
    name = os.path.join(make_spool(state_dir), f"{time.time_ns()}-{os.getpid()}")
    with open(name + ".tmp", "w", encoding="utf-8") as file:
        os.fchmod(file.fileno(), 0o644)
        json.dump({**request, "at": time.time()}, file)
    os.rename(name + ".tmp", name + ".json")
    return name + ".json"


def wake(state_dir: str, knock: bytes = b"!") -> bool:
    """False if no daemon is listening: opening a pipe that nobody reads fails."""
    try:
        pipe = os.open(os.path.join(state_dir, WAKE), os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        os.write(pipe, knock)
    except BlockingIOError:
        pass  # full of earlier wake-ups
    except BrokenPipeError:
        return False
    finally:
        os.close(pipe)
    return True


def become_owner(state_dir: str) -> None:
    """Files that root left there would lock out the hooks and the service."""
    if os.geteuid() == 0 and os.path.exists(state_dir) and (uid := os.stat(state_dir).st_uid):
        import pwd

        user = pwd.getpwuid(uid)
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(uid)
        os.environ["HOME"] = user.pw_dir


def _start_detached_daemon(config_path: str, state_dir: str) -> None:
    if os.fork():
        return
    try:
        # Slurm kills a hook's process group, and waits for its output to close.
        os.setsid()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        become_owner(state_dir)
        log = os.path.join(state_dir, LOG)
        if os.path.exists(log) and os.path.getsize(log) > _LOG_LIMIT:
            os.replace(log, log + ".1")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 1)
        os.dup2(1, 2)
        os.closerange(3, 1024)
        os.chdir("/")
        arguments = ["-m", "slurm_burst.sync", "--config", config_path, "--until-done"]
        os.execv(sys.executable, [sys.executable, *arguments])
    finally:
        os._exit(1)
