"""Plans one pass from fresh reads, and says what it would do."""

import threading
from collections import defaultdict
from collections.abc import Iterator

from slurm_burst import hostlist
from slurm_burst.config.model import Config
from slurm_burst.core import events
from slurm_burst.core.effects import Description
from slurm_burst.daemon import failover, wiring
from slurm_burst.daemon.engine import Engine
from slurm_burst.daemon.passes import Pass
from slurm_burst.errors import BurstError
from slurm_burst.journal.events import JOURNAL_NAME
from slurm_burst.journal.store import Journal
from slurm_burst.text import printable, span


def plan_without_acting(config: Config, config_path: str) -> tuple[Engine, Pass]:
    """Reads Slurm and every cloud beside any running daemon, and changes nothing."""
    answered = threading.Event()
    threads, journal = wiring.Threads(answered.set), Journal(None)
    state = journal.load_copy_of(config.state_dir / JOURNAL_NAME)
    engine = Engine(wiring.real_ports(config, config_path, journal, threads, dry_run=True), config, state)
    if not engine.take_charge():
        blocked = engine.context.problems.current.get(failover.SUBJECT)
        raise BurstError(
            blocked.message() if blocked else "the other controller is in charge; run this there"
        )
    engine.grants.trust_journal()
    # Offerings, listings and accounts first; then prices, health, spend and what a listing left out.
    for _ in range(2):
        engine.poller.poll()
        engine.grants.poll()
        while threads.pending:
            answered.wait()
            answered.clear()
            threads.deliver()
    return engine, engine.decide()


def describe(engine: Engine, done: Pass) -> Iterator[str]:
    """A line for each of the pass's effects, and for each decision that leads to one in a later pass."""
    for subject, reason in engine.context.problems.current.items():
        yield f"problem: {subject}: {printable(reason.message())}"
    at_once = [effect.describe() for effect in engine.context.accept(done.plan)]
    grouped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for action, names, why in (*at_once, *_later(done)):
        grouped[action, why] += names
    for (action, why), names in grouped.items():
        yield f"would {action} {hostlist.fold(dict.fromkeys(names))}: {printable(why)}"
    if not grouped:
        yield "nothing to do"


def _later(done: Pass) -> Iterator[Description]:
    snapshot = done.snapshot
    for event in done.plan.events:
        match event:
            case events.InstanceRetired(id, reason):
                yield Description("terminate", [id], reason.message())
            case events.InstanceUnclaimed(id):
                grace = span(snapshot.config.sync.orphan_grace)
                yield Description("later terminate", [id], f"no node in service needs it (grace: {grace})")
            case events.LaunchGivenUp(token, reason):
                yield Description(
                    "give up the launch for", snapshot.state.launches.records[token].nodes, reason.message()
                )
