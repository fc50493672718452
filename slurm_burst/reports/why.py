"""Tells the story of a job, node or instance: its state now, how it came to that, and what to do."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from slurm_burst import hostlist
from slurm_burst.core.reason import Reason
from slurm_burst.core.reason_formats import from_comment, from_json, from_slurm, is_ours, lines_of, to_json
from slurm_burst.errors import BurstError
from slurm_burst.journal.split import Amount
from slurm_burst.reports.cost import money
from slurm_burst.reports.history import JOB_ID, NODE_NAME, History
from slurm_burst.reports.slurm import Slurm
from slurm_burst.reports.waiting import causes_of_wait
from slurm_burst.reports.why_client import history_of, overflow_of
from slurm_burst.slurm.types import Job, Node, SlurmError
from slurm_burst.status import DOWN, STATUS_NAME, read_status
from slurm_burst.text import clock_time, printable

_STEPS = 16
# However long the story, these show each run and what ended it.
_OF_A_RUN = ("started", "notice", "requeued", "back in queue", "held", "ended")


def explain(slurm: Slurm, state_dir: Path, subject: str, whole: bool = False) -> list[str]:
    is_job = bool(JOB_ID.fullmatch(subject))
    if not is_job and not NODE_NAME.fullmatch(subject):
        raise BurstError(
            f"{subject[:60]!r} is neither a job id, such as 12, 12_3 or 12+1, nor one node or instance"
        )
    notes = []
    jobs: list[Job] = []
    node, history = None, History()
    try:
        jobs, node = (slurm.job(subject.partition("+")[0]), None) if is_job else ([], slurm.node(subject))
    except SlurmError as error:
        notes.append(f"Slurm does not tell its present state: {error}")
    try:
        history = history_of(state_dir, subject)
    except BurstError as error:
        notes.append(f"this is only what Slurm shows: {error}")
    if not (jobs or node or history.steps or history.instance):
        what = f"job {subject} that you may see" if is_job else f"node or instance {subject}"
        raise BurstError(
            "; ".join([f"there is no {what}, in Slurm or in the history of cloud nodes", *notes])
        )
    if (state_dir / STATUS_NAME).exists() and (status := read_status(state_dir))["health"] == DOWN:
        notes += (f"{key}: {text}" for key, text in status["problems"].items() if key in ("daemon", "Slurm"))
    lines: Iterator[str]
    if is_job:
        lines = chain(_explain_job(slurm, subject, jobs, history, whole), _overflow(state_dir, subject, jobs))
    elif history.is_instance:
        lines = _explain_instance(subject, history, whole)
    else:
        lines = _explain_node(subject, node, history, whole)
    return [*lines, *(_field("Note", note) for note in notes)]


def _explain_job(slurm: Slurm, id: str, jobs: list[Job], history: History, whole: bool) -> Iterator[str]:
    first, _, part = id.partition("+")
    if part:
        jobs = [job for job in jobs if job.id == int(first) + int(part) and job.het_id]
    job = next((job for job in jobs if str(job.id) == id), jobs[0] if jobs else None)
    if job and history.steps and _is_another(job, history):
        history = History()
    if job:
        state = f"{job.state} ({job.reason})" if job.state == "PENDING" else job.state
        yield printable(f"Job {id} of {job.user} in {','.join(job.partitions)} is {state}.")
    else:
        yield printable(f"Job {id} of {history.user} was last {history.state}.")
    if len(jobs) > 1 and jobs[0].het_id:
        yield _field("Parts", f"{len(jobs)}; ask about {jobs[0].het_id}+N for one")
    elif len(jobs) > 1:
        states = Counter(each.state for each in jobs if each.state != "PENDING")
        tasks = [f"{count} {state}" for state, count in states.items()]
        tasks += ["more PENDING"] * any(each.state == "PENDING" for each in jobs)
        yield _field("Array", f"{', '.join(tasks)}; ask about {id}_N for one task")
    if job and not history.steps:
        history.add(job.submitted_at, "submitted", "submitted")
        if job.nodes and job.state != "CONFIGURING":
            history.add(job.started_at, "started", "started", hostlist.fold(job.nodes))
    yield from _timeline(history, whole)
    reason = from_comment(job.comment) if job else None
    if job and job.state == "PENDING":
        yield from _verdict("Waits for", *causes_of_wait(slurm, job))
    elif job and job.state == "CONFIGURING" and reason:
        yield from _verdict("Waits for", reason)
    elif job and job.state == "CONFIGURING":
        yield _field("Waits for", f"{hostlist.fold(job.nodes)[:200]} to boot")
        if failure := _last_trouble(history, ("boot failed",)):
            yield from _advice(failure)
    elif (state := job.state if job else history.state) in ("RUNNING", "COMPLETING"):
        yield from _blocked_port(history, "allocated")
    elif state != "COMPLETED":
        if reason := reason or _last_trouble(
            history, ("requeued", "boot failed", "refused", "port", "faulty")
        ):
            yield from _verdict("Trouble", reason, with_next_try=False)
    yield from _cost(history)


def _overflow(state_dir: Path, id: str, jobs: list[Job]) -> Iterator[str]:
    if any(job.state == "PENDING" for job in jobs):
        with suppress(BurstError):  # another note says that the daemon is out of reach
            yield from _verdict("Overflow", *overflow_of(state_dir, id.partition("+")[0]))


def _is_another(job: Job, history: History) -> bool:
    """Job ids wrap."""
    return job.user != history.user or (not job.restarts and job.submitted_at != history.last_submitted_at)


def _explain_instance(id: str, history: History, whole: bool) -> Iterator[str]:
    yield f"Instance {id} {'has ended' if history.ended else 'exists'}."
    yield _field("Instance", history.instance)
    yield from _timeline(history, whole)
    if history.ended:
        yield from _verdict("Ended", from_json(history.ended))
    yield from _cost(history)


def _cost(history: History) -> Iterator[str]:
    if history.cost:
        yield _field("Cost", f"{money(Amount(*history.cost), 4)} (compute-only estimate)")


def _explain_node(name: str, node: Node | None, history: History, whole: bool) -> Iterator[str]:
    yield f"Node {name} is {'+'.join(sorted(node.state))}." if node else f"Node {name} is not shown by Slurm."
    if history.instance:
        yield _field("Instance", history.instance)
    yield from _timeline(history, whole)
    if not node:
        return
    if node.out_of_service and is_ours(node.reason):
        yield from _verdict("Reason", from_slurm(node.reason))
    elif node.out_of_service:
        yield _field("Reason", f"{node.reason} (set by Slurm or an admin)")
        yield _field("What to do", f"if an admin set it: `scontrol update NodeName={name} State=RESUME`")
    elif "POWERING_UP" in node.state:
        yield _field("Waits for", "slurmd to register" if history.instance else "an instance to boot")
    elif "POWERED_DOWN" in node.state:
        yield _field("Waits for", "a job that needs it")
    if not node.out_of_service:
        yield from _blocked_port(history, "registered")


def _blocked_port(history: History, since: str) -> Iterator[str]:
    if reason := _last_trouble(history, ("port",), since):
        yield from _verdict("Trouble", reason)


def _last_trouble(history: History, kinds: tuple[str, ...], since: str = "started") -> Reason | None:
    """The reason of the last step of these kinds, if it came after the last step of the kind `since`."""
    for step in reversed(history.steps):
        if step["kind"] in kinds:
            return from_json(step["reason"])
        if step["kind"] == since:
            break
    return None


def _verdict(label: str, *reasons: Reason, with_next_try: bool = True) -> Iterator[str]:
    split = [lines_of(reason) for reason in reasons]
    for index, line in enumerate(line for lines, _ in split for line in lines):
        yield _field("" if index else label, line)
    if with_next_try and (next_tries := [next_try for _, next_try in split if next_try]):
        yield _field("Next try", next_tries[0])
    yield from _advice(*reasons)


def _advice(*reasons: Reason) -> Iterator[str]:
    for index, piece in enumerate(dict.fromkeys(piece for reason in reasons for piece in reason.advice())):
        yield _field("" if index else "What to do", piece)


def _field(label: str, text: str) -> str:
    return f"{label + ':' if label else '':<12}{printable(text, 1000)}"


def _chapters(steps: list[dict[str, Any]]) -> list[tuple[bool, list[dict[str, Any]]]]:
    """The steps in groups: one for each run, marked True, and one for the failed tries between two runs.

    For a node, a run is the life of an instance that registered.
    """
    first, success = (
        ("allocated", "started") if any(s["kind"] == "allocated" for s in steps) else ("launch", "registered")
    )
    tries: list[list[dict[str, Any]]] = [[]]
    for step in steps:
        if step["kind"] == first:
            tries.append([])
        tries[-1].append(step)
    chapters: list[tuple[bool, list[dict[str, Any]]]] = []
    for each in tries:
        ran = any(step["kind"] == success for step in each)
        if chapters and not ran and not chapters[-1][0]:
            chapters[-1][1].extend(each)
        else:
            chapters.append((ran, each))
    return chapters


def _folded(steps: list[dict[str, Any]], ran: bool) -> list[tuple[dict[str, Any], int]]:
    """Each kind of step once, where the last of them happened, with how often it did."""
    latest: dict[object, tuple[dict[str, Any], int]] = {}
    for step in steps:
        if step["kind"] == "job" or (step["kind"] == "back in queue" and not ran):
            continue
        reason = from_json(step["reason"])
        if step["kind"] == "requeued" and not ran:
            # The step before it, and the verdict after, have the cloud's message.
            reason = reason.brief()
            step = step | {"reason": to_json(reason)}
        key = (step["kind"], reason.gist())
        latest[key] = (step, latest.pop(key, (step, 0))[1] + 1)
    return list(latest.values())


def _timeline(history: History, whole: bool) -> Iterator[str]:
    steps = [(step, 1) for step in history.steps]
    if not whole:
        folded = [(*each, ran) for ran, chapter in _chapters(history.steps) for each in _folded(chapter, ran)]
        early = [(step, count) for step, count, ran in folded[:-_STEPS] if ran and step["kind"] in _OF_A_RUN]
        steps = early + [(step, count) for step, count, _ in folded[-_STEPS:]]
        if left_out := len(folded) - len(steps):
            yield f"  ({left_out} earlier steps; --all shows them)"
    named = ""
    for step, count in steps:
        nodes = f" [{printable(step['nodes'], 80)}]" if step["nodes"] not in ("", named) else ""
        named = step["nodes"] or named
        text = printable(step["reason"]["message"], 1000)
        yield f"  {clock_time(step['at'])}  {text}{nodes}" + f" (and {count - 1} like it)" * (count > 1)
