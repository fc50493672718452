"""Remembers what Slurm and the hooks have shown of the nodes, and since when."""

from slurm_burst.core import events, reasons
from slurm_burst.core.capacity.record import LONGEST_LISTING_LAG
from slurm_burst.core.nodes import ports
from slurm_burst.core.nodes.states import reports_blocked_srun, reports_spot_notice
from slurm_burst.core.reason_formats import from_slurm
from slurm_burst.core.update import Update


def note_slurm_answered(update: Update, event: events.SlurmAnswered) -> None:
    update.state.nodes.slurm_answers_since = update.now
    if event.after_long_outage:  # nodes need a while to register and answer again
        update.state.nodes.recovering_until = update.now + update.config.sync.settle_time


def begin_recovery(update: Update, event: events.TookCharge) -> None:
    update.state.nodes.jobs_end = {}  # they date from when this daemon was last in charge
    if event.may_lack_instances:
        update.state.nodes.recovering_until = update.now + update.config.sync.settle_time


def note_silent_nodes(update: Update, event: events.NodesRead) -> None:
    nodes = update.state.nodes
    nodes.silent_since = {
        name: nodes.silent_since.get(name, event.at)
        for name, node in event.nodes.items()
        if "NOT_RESPONDING" in node.state and node.powered
    }


def note_job_ends(update: Update, event: events.JobEndsRead) -> None:
    nodes = update.state.nodes
    ends = {(name, account): end for name, each in event.ends.items() for account, end in each.items()}
    nodes.jobs_end_changed_at = {
        key: nodes.jobs_end_changed_at[key] if nodes.jobs_end.get(key) == end else update.now
        for key, end in ends.items()
    }
    nodes.jobs_end = ends


def note_refused_jobs(update: Update, event: events.NodesPaired) -> None:
    """Slurm starts a node's idle time again for each job, also for one that does not fit and never starts."""
    nodes, in_use = update.state.nodes, {name for name, _ in update.state.nodes.jobs_end}
    pairs = event.pairs.items() if update.config.checks_jobs else ()
    up = {name: pair.node for name, pair in pairs if pair.instance and pair.node.powered}
    nodes.unused_since = {name: nodes.unused_since.get(name, update.now) for name in up if name not in in_use}
    nodes.with_refused_jobs = {n for n in nodes.unused_since if up[n].busy or n in nodes.with_refused_jobs}


def note_suspension(update: Update, event: events.NodesSuspended) -> None:
    update.state.nodes.suspended_at.update(dict.fromkeys(event.nodes, min(event.at, update.now)))


def log_reports(update: Update, event: events.NodesPaired) -> None:
    """Puts the node script's reports into the history, once each. It makes them as the Reason of a drain."""
    nodes, present = update.state.nodes, set()
    for name, pair in event.pairs.items():
        node = pair.node
        if not node.reason or not node.out_of_service:
            continue
        if reports_spot_notice(node) and pair.record:
            kind, reason = "notice", reasons.SPOT_NOTICE()
        elif reports_blocked_srun(node) and pair.resource:
            kind, reason = "port", from_slurm(node.reason)
        else:
            continue
        present.add((name, reason.code))
        if (name, reason.code) not in nodes.logged_reports:
            update.log_shared(kind, reason, [name], level="warning" if kind == "port" else "info")
            if kind == "port" and pair.resource:
                ports.show_problem(update, pair.resource.id, "srun", reason)
    nodes.logged_reports = present


def forget_old(update: Update, event: events.HousekeepingDue) -> None:
    nodes, oldest = update.state.nodes, update.now - LONGEST_LISTING_LAG
    nodes.suspended_at = {name: at for name, at in nodes.suspended_at.items() if at > oldest}
