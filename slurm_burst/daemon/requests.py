"""What hooks and admins ask of the daemon."""

from dataclasses import dataclass, replace

from slurm_burst import hostlist
from slurm_burst.daemon import backoffs
from slurm_burst.daemon.context import Context


@dataclass(frozen=True)
class Request:
    kind: str  # resume, suspend, resume_fail, pause, unpause, retry, recycle or confirm_move
    at: float
    nodes: str = ""
    resources: tuple[str, ...] = ()  # for retry; empty means all
    why: str = ""

    @property
    def from_hook(self) -> bool:
        return self.kind in ("resume", "suspend", "resume_fail")


def apply(context: Context, request: Request) -> None:
    memory = context.memory
    nodes = hostlist.expand(request.nodes)
    if request.kind in ("suspend", "resume_fail"):
        memory.suspended.update(dict.fromkeys(nodes, min(request.at, context.now)))
    elif request.kind in ("pause", "unpause"):
        memory.paused = (request.why or "by an admin") if request.kind == "pause" else ""
        context.tell("control", f"launches are {request.kind}d {request.why}")
    elif request.kind == "retry":
        resources = context.config.resources
        backoffs.clear(context, [id for id in request.resources or resources if id in resources])
        context.tell("control", f"back-offs and breakers are cleared {request.why}")
    elif request.kind == "confirm_move":
        context.tell("control", f"this host is confirmed as the cluster's controller {request.why}")
    elif request.kind == "recycle":
        wanted = set(nodes)
        for id, tracked in memory.instances.items():
            if tracked.node in wanted:
                memory.instances[id] = replace(
                    tracked, recycle=f"recycled {request.why}".strip(), keep_until=0.0
                )
        context.tell("control", f"to be replaced once idle {request.why}", nodes)
