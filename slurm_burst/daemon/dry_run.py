"""Plans one pass from fresh reads, and says what it would do."""

import threading
from collections import defaultdict
from collections.abc import Iterator

from slurm_burst import hostlist
from slurm_burst.config.model import Config
from slurm_burst.daemon import failover, wiring
from slurm_burst.daemon.engine import Engine, Pass
from slurm_burst.errors import BurstError
from slurm_burst.journal.events import JOURNAL_NAME
from slurm_burst.journal.store import Journal
from slurm_burst.plan import actions as act
from slurm_burst.slurm.types import Reservation
from slurm_burst.text import counted, printable, span


def look(config: Config, config_path: str) -> tuple[Engine, Pass]:
    """Reads Slurm and every cloud beside any running daemon, and changes nothing."""
    answered = threading.Event()
    threads, journal = wiring.Threads(answered.set), Journal(None)
    memory = journal.load_copy_of(config.state_dir / JOURNAL_NAME)
    engine = Engine(wiring.real_ports(config, config_path, journal, threads, dry_run=True), config, memory)
    if not engine.take_charge():
        blocked = engine.context.problems.get(failover.SUBJECT)
        raise BurstError(blocked or "the other controller is in charge; run this there")
    # Offerings and listings first; then prices, health and the instances that a listing left out.
    for _ in range(2):
        engine.observer.poll()
        while threads.pending:
            answered.wait()
            answered.clear()
            threads.deliver()
    return engine, engine.decide()


def describe(engine: Engine, done: Pass) -> Iterator[str]:
    for subject, text in engine.context.problems.items():
        yield f"problem: {subject}: {text}"
    subjects: dict[tuple[str, str], list[str]] = defaultdict(list)
    for action in done.plan.actions:
        if said := _say(engine, action):
            verb, names, why = said
            subjects[verb, why] += names
    for (verb, why), names in subjects.items():
        yield f"would {verb} {hostlist.fold(dict.fromkeys(names))}: {printable(why)}"
    if not subjects:
        yield "nothing to do"


def _say(engine: Engine, action: act.Action) -> tuple[str, list[str], str] | None:
    config, memory = engine.context.config, engine.context.memory
    match action:
        case act.StartLaunch(launch, why):
            source = config.sources[launch.source].title
            return f"ask {source} for {counted(len(launch.nodes), 'instance')} for", list(launch.nodes), why
        case act.RepeatLaunch(token, why):
            return "repeat the launch for", list(memory.launches[token].nodes), why
        case act.AbandonLaunch(token, why):
            return "give up the launch for", list(memory.launches[token].nodes), why
        case act.Bind(binding):
            return "set the address of", [binding.node], "its instance has one"
        case act.Retire(id, why) | act.Terminate(id, why):
            return "terminate", [id], why
        case act.Amend(id, changes) if changes.get("unclaimed_since"):
            return (
                "later terminate",
                [id],
                f"no node in service needs it (grace: {span(config.sync.orphan_grace)})",
            )
        case act.DeleteGroup(_, name):
            return "delete the placement group", [name], "it is empty"
        case act.ChangeNode(node, state, why):
            return f"set State={state} on", [node], why
        case act.Reserve(_, None):
            return "delete the reservation", [action.name], "no resource needs it"
        case act.Reserve(_, Reservation(nodes)):
            return "reserve", sorted(nodes), "their reserved capacity ends"
        case act.HoldJob(job, why):
            return "hold job", [str(job.id)], why
        case act.RequeueJob(job, why):
            return "requeue job", [str(job.id)], why
        case act.StartJobAfter(job, _, why):
            return "move the start time of job", [str(job.id)], why
        case act.Comment(job, text):
            return "set the AdminComment of job", [str(job.id)], text or "its reason no longer holds"
    return None
