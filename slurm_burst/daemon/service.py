"""The daemon as a process: its loop, signals, requests and systemd."""

import gc
import signal
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from slurm_burst.config.load import ConfigError, parse_config, read_config
from slurm_burst.config.locate import LAST_GOOD_NAME
from slurm_burst.config.model import Config
from slurm_burst.core import reasons
from slurm_burst.core.reason import Reason
from slurm_burst.core.update import LogEntry
from slurm_burst.daemon import gatekeeping, wiring
from slurm_burst.daemon.address_list import AddressList
from slurm_burst.daemon.balance_writer import BalanceWriter, knows_spend
from slurm_burst.daemon.engine import Engine
from slurm_burst.daemon.grant_warnings import GrantWarner
from slurm_burst.daemon.lock import DaemonLock
from slurm_burst.daemon.metrics import Exporter
from slurm_burst.daemon.overflow_answers import OverflowAnswers
from slurm_burst.daemon.passes import Pass
from slurm_burst.daemon.problems import internal_error
from slurm_burst.daemon.requests import Request
from slurm_burst.daemon.run_recorder import RunRecorder
from slurm_burst.daemon.status_writer import StatusWriter
from slurm_burst.daemon.systemd import Readiness, feed_watchdog, notify
from slurm_burst.daemon.tagger import Tagger
from slurm_burst.daemon.why_server import WhyServer
from slurm_burst.errors import BurstError
from slurm_burst.files import write_atomically
from slurm_burst.gate.keeper import Gatekeeper
from slurm_burst.hooks import spool
from slurm_burst.journal import standing
from slurm_burst.journal.events import JOURNAL_NAME
from slurm_burst.journal.folder import shared_directory
from slurm_burst.journal.migrations import JournalError
from slurm_burst.journal.store import Journal
from slurm_burst.reports.privacy import private_data
from slurm_burst.slurm.connect import connect
from slurm_burst.slurm.types import SlurmError

_REQUEST = TypeAdapter(Request)
_HEARTBEAT = 10
_LINGER = 3
_LONGEST_WAIT_FOR_CALLS = 5
# A detached daemon has nobody to stop it.
_ORPHANED = 120


def _read_config(path: str) -> tuple[Config, bytes]:
    data = read_config(path)
    return parse_config(data, path), data


def _stamp(path: str) -> int:
    try:
        return Path(path).stat().st_mtime_ns
    except OSError:
        return 0


class Service:
    """The engine with all that surrounds it in a running daemon."""

    def __init__(self, config_path: str, lock: DaemonLock) -> None:
        self._config_path, self._lock = config_path, lock
        self._stopping = self._reloading = self._is_heap_frozen = False
        self._noted_journal: int | None = None  # its `times_made`, once it knows the shared directory
        self._seen: set[Path] = set()
        self._last_good = lock.state_dir / LAST_GOOD_NAME
        self._config_stamp = _stamp(config_path)
        config, complaint = self._first_config()
        self._threads = wiring.Threads(lock.wake_up)
        journal = Journal(lock.state_dir / JOURNAL_NAME)
        self._engine = Engine(
            wiring.real_ports(config, config_path, journal, self._threads), config, journal.load()
        )
        self._status = StatusWriter(self._engine, lock)
        self._balances, self._warner = BalanceWriter(lock.state_dir), GrantWarner(self._engine.context)
        self._why_server = WhyServer(config_path, lock.state_dir, lambda: self._balances.latest)
        answers = OverflowAnswers(self._engine.context)
        self._why_server.overflow = answers.answer
        self._engine.on_pass.append(answers.note)
        self._exporter = Exporter(self._engine, self._status) if config.metrics else None
        self._engine.on_pass.append(AddressList(self._engine.context).update)
        self._engine.on_pass.append(RunRecorder(self._engine.context).note)
        self._engine.on_pass.append(Tagger(self._engine.context).update)
        self._engine.on_pass.append(self._follow_grants)
        self._engine.context.problems.report("config", complaint)

    def run(self, once: bool) -> None:
        engine, lock = self._engine, self._lock
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        signal.set_wakeup_fd(lock.own_in, warn_on_full_buffer=False)
        with ExitStack() as stack:
            stack.callback(self._finish)
            gate = stack.enter_context(closing(Gatekeeper(lock.state_dir, self._want_pass)))
            gatekeeping.attach(gate, engine)
            engine.on_pass.append(self._follow_privacy)
            stack.enter_context(closing(self._why_server))
            self._listen()
            if not lock.detached:
                self._status.publish()  # so that `status` tells the truth while slurmctld keeps us waiting
            self._loop(once, stack.enter_context(closing(Readiness())))

    def _loop(self, once: bool, readiness: Readiness) -> None:
        engine, lock = self._engine, self._lock
        busy_at = answered_at = time.monotonic()
        self._collect_requests()
        while not (self._stopping or lock.is_asked_to_leave) and lock.keep():
            due = engine.context.now + 1
            try:
                if self._reloading or self._config_is_behind():
                    self._reload()
                self._deliver_answers()
                self._listen()
                due = engine.step()
                self._follow_role()
                self._freeze_heap_once()
                engine.context.problems.report("daemon", None)
            except Exception as error:
                # A restart would meet the same fault, and status should show it.
                engine.context.log_traceback("the pass failed", error)
                engine.context.problems.report("daemon", internal_error(error))
            notify(f"WATCHDOG=1\nSTATUS={self._status.publish()}")
            if self._status.latest["daemon"]["role"] != "starting":
                readiness.announce()
            now = time.monotonic()
            if (
                once
                and not self._threads.pending
                and (not engine.context.needs_pass or engine.role != "active")
            ):
                return
            busy_at = busy_at if engine.idle and not self._warner.is_sending else now
            answered_at = answered_at if engine.role in ("no controller", "blocked") else now
            if lock.detached and (now - busy_at > _LINGER or now - answered_at > _ORPHANED) and self._leave():
                return
            rest = min(due, self._status.due) - engine.context.now
            if lock.wait(min(rest, 1 if lock.detached else _HEARTBEAT)):
                engine.context.needs_pass = True
                self._collect_requests()

    def _deliver_answers(self) -> None:
        engine = self._engine
        calls_out = set(engine.context.state.launches.calling)
        self._threads.deliver()
        if engine.role == "active" and not calls_out <= engine.context.state.launches.calling:
            engine.poller.ask_for_addresses()

    def _freeze_heap_once(self) -> None:
        """The SDKs' objects live for good. Each full collection would hold up a pass to go through them."""
        if not self._is_heap_frozen and self._engine.role == "active" and self._engine.poller.has_listed:
            self._is_heap_frozen = True
            gc.freeze()

    def _listen(self) -> None:
        """Neither is worth stopping for, so one that fails is a problem and is tried again."""
        context = self._engine.context
        errors = {"users' why": self._why_server.listen()}
        if self._exporter and context.config.metrics:
            errors["metrics"] = self._exporter.serve(context.config.metrics)
        for subject, error in errors.items():
            context.problems.report(subject, reasons.CANNOT_LISTEN(error=error) if error else None)

    def _follow_privacy(self, done: Pass) -> None:
        with suppress(SlurmError):
            settings = self._engine.context.ports.slurm.settings()
            self._status.private = self._why_server.private = private_data(settings)

    def _follow_grants(self, done: Pass) -> None:
        # Until the spend has been read, a grant would seem to be untouched.
        if not knows_spend(done):
            return
        with suppress(SlurmError):
            directory = shared_directory(self._engine.context.ports.slurm.settings())
            self._warner.note(self._balances.note(done, directory))

    def _follow_role(self) -> None:
        if self._engine.role != "active":
            self._warner.forget()
        if self._engine.role == "standby":
            self._balances.withdraw()
            self._note_shared_directory()

    def _note_shared_directory(self) -> None:
        """Lets `cost` and `export` see who is in charge, even if this controller never has been."""
        ports = self._engine.context.ports
        if self._noted_journal != ports.journal.times_made:
            with suppress(SlurmError, JournalError):  # the next round tries again
                directory = str(shared_directory(ports.slurm.settings()))
                ports.journal.change(lambda db: standing.note_directory(db, directory))
                self._noted_journal = ports.journal.times_made

    def _leave(self) -> bool:
        """From now on a hook starts a new daemon. One that has just sent a wake-up must not be missed."""
        self._lock.refuse_wake_ups()
        if self._collect_requests():
            self._lock.accept_wake_ups()
            return False
        return True

    def _finish(self) -> None:
        notify("STOPPING=1")
        self._lock.refuse_wake_ups()
        # A call that is still out is settled by the next daemon, through its token.
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_CALLS
        while self._engine.context.state.launches.calling and time.monotonic() < deadline:
            time.sleep(0.02)
            self._threads.deliver()
        self._engine.close()
        self._status.publish(running=False)
        self._engine.context.ports.journal.close()

    def _on_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self._stopping = True

    def _want_pass(self) -> None:
        self._engine.context.needs_pass = True
        self._lock.wake_up()

    def _collect_requests(self) -> bool:
        fresh = sorted(set((self._lock.state_dir / spool.REQUESTS).glob("*.json")) - self._seen)
        for path in fresh:
            try:
                self._engine.request(
                    _REQUEST.validate_json(path.read_bytes()), partial(self._acknowledge, path)
                )
                self._seen.add(path)
            except (OSError, ValidationError):
                # Torn by a power cut. What it asked for shows in Slurm's state.
                path.unlink(missing_ok=True)
        return bool(fresh)

    def _acknowledge(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._seen.discard(path)

    def _first_config(self) -> tuple[Config, Reason | None]:
        try:
            config, data = _read_config(self._config_path)
        except ConfigError as error:
            if not self._last_good.exists():
                raise
            # A half-made edit must not leave running instances unattended after a restart.
            return parse_config(self._last_good.read_bytes(), self._config_path), reasons.INVALID_CONFIG(
                error=str(error)
            )
        self._remember(data)
        return config, None

    def _config_is_behind(self) -> bool:
        """Nobody reloads a detached daemon. And nodes that only Slurm knows were added without a reload."""
        last = self._engine.last
        if self._lock.detached or (
            last and not last.snapshot.nodes.keys() <= last.snapshot.config.resource_of.keys()
        ):
            return self._config_stamp != _stamp(self._config_path)
        return False

    def _reload(self) -> None:
        self._reloading = False
        self._config_stamp = _stamp(self._config_path)
        context = self._engine.context
        try:
            config, data = _read_config(self._config_path)
            for key in ("state_dir", "cluster", "metrics"):
                if getattr(config, key) != getattr(context.config, key):
                    raise ConfigError(f"{self._config_path}: a change of `{key}` needs a restart")
            context.ports.slurm = connect(config, self._config_path, feed_watchdog)
        except BurstError as error:
            context.problems.report("config", reasons.INVALID_CONFIG(error=str(error)))
            return
        self._engine.reconfigure(config)
        self._warner.retry_now()
        self._remember(data)
        context.log(LogEntry("reload", reasons.RELOADED(path=self._config_path)))

    def _remember(self, data: bytes) -> None:
        with suppress(OSError):
            write_atomically(self._last_good, data, 0o600)
