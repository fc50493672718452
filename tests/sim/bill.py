"""What the model clouds would charge, against what the daemon reports."""

from pathlib import Path
from types import SimpleNamespace

from slurm_burst.backends.types import Instance, Status
from slurm_burst.core.money.commitments import budget_of
from slurm_burst.core.money.ledger import month_of
from slurm_burst.daemon.status_writer import StatusWriter
from slurm_burst.reports import cost
from tests.sim.promises import OWNER, require

# A call takes time.
SLACK = 3
# What a daemon has seen reaches StateSaveLocation this much later at most.
CHECKPOINT = 65


class Bill:
    def __init__(self, simulation):
        self.sim = simulation
        self.asked_at = {}  # by token
        self.doubt = 0.0  # seconds of each instance's life that crashes and takeovers leave unknowable
        self.unwatched = 0.0  # seconds with no daemon in charge
        self.without_slurm = 0.0  # seconds for which slurmctld was down
        self.clock_set_back_unwatched = False
        self._seen_running_at = {}  # by instance: when a daemon in charge was last told so

    def note_answer(self, result):
        for each in getattr(result, "instances", result if isinstance(result, list) else ()):
            if isinstance(each, Instance) and each.status in (Status.RUNNING, Status.ENDING):
                self._seen_running_at[each.id] = self.sim.now

    def true(self):
        return self._sum(lambda machine: self._end(machine) - machine.created_at)

    def least(self):
        """An instance may be taken to have ended when it was last seen."""

        def seconds(machine):
            seen_at = min(self._seen_running_at.get(machine.id, 0), self._end(machine))
            return seen_at - machine.created_at - self.doubt - self._clock_doubt - SLACK

        return self._sum(seconds)

    def most(self, only=None):
        """An instance may count from its request, and for as long as a stale listing showed it."""

        def seconds(machine):
            end = max(self._seen_running_at.get(machine.id, 0), self._end(machine))
            start = self.asked_at.get(machine.token, machine.created_at)
            return end - start + SLACK + self._clock_doubt

        return self._sum(lambda machine: seconds(machine) if only is None or machine in only else 0)

    def reported(self):
        """This month's spend, as `status`, the budget and `cost` have it after a fresh pass."""
        host = self.sim.host
        context = host.engine.context
        context.needs_pass = True
        host.step()
        writer = StatusWriter(host.engine, SimpleNamespace(detached=False, state_dir=Path("/dev/null")))
        writer.publish()
        month = month_of(context.now)[0]
        rows = host.journal.query(lambda db: cost.report(db, "queue", month, context.now, 0).rows)
        return {
            "status": writer.latest["spend"][""]["this_month"],
            "budget": sum(budget_of(host.engine.last.snapshot).spent.values()),
            "cost": sum(row.total.cost for row in rows),
        }

    def is_settled(self):
        """Whether the daemon has caught up with which instances run."""
        counted = {
            id for id, each in self.sim.engine.context.state.instances.records.items() if not each.halted_at
        }
        return counted == {machine.id for machine in self.sim.running() if machine.owner == OWNER}

    def check(self):
        reported = self.reported()
        figures = ", ".join(f"{name} {amount:.4f}" for name, amount in reported.items())
        least, most = self.least(), self.most()
        require(max(reported.values()) - min(reported.values()) < 1e-6, f"spend: figures differ: {figures}")
        require(
            least - 1e-6 <= reported["cost"] <= most + 1e-6,
            f"spend: {figures}, but the bill is {self.true():.4f} (knowable: {least:.4f} to {most:.4f})",
        )

    @property
    def _clock_doubt(self):
        """Of a step that no daemon saw, the next one knows only the size less the outage."""
        return self.unwatched + CHECKPOINT if self.clock_set_back_unwatched else 0

    def _end(self, machine):
        return self.sim.now if machine.runs else machine.ends_at

    def _sum(self, seconds):
        machines = (m for cloud in self.sim.clouds.values() for m in cloud.machines.values())
        return sum(m.price * max(0, seconds(m)) / 3600 for m in machines if m.owner == OWNER)
