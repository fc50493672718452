"""What is remembered of Slurm's nodes. All of it is learnt again after a restart."""

from dataclasses import dataclass, field

from slurm_burst.core.moments import Moment
from slurm_burst.core.reason import Code, Reason
from slurm_burst.slurm.types import Reservation


@dataclass(frozen=True, slots=True)
class FailedProbes:
    """Connections to one instance's slurmd that have failed in a row."""

    reason: Reason
    last_at: Moment
    confirmed: bool  # there was more than one


@dataclass(frozen=True, slots=True)
class PortProblem:
    """A blocked port, for `status` to show."""

    reason: Reason
    until: Moment


@dataclass
class Nodes:
    """The state of all nodes. The dicts are by node name, unless their comment says otherwise."""

    suspended_at: dict[str, Moment] = field(default_factory=dict)  # when a hook last gave the node up
    silent_since: dict[str, Moment] = field(default_factory=dict)  # since when it shows NOT_RESPONDING
    power_down_pending_since: dict[str, Moment] = field(default_factory=dict)
    # By node and flag, since when it has shown COMPLETING or REBOOT_ISSUED and run no job.
    stalled_since: dict[tuple[str, str], Moment] = field(default_factory=dict)
    # By node and account, when the account's jobs there must have ended.
    jobs_end: dict[tuple[str, str], Moment] = field(default_factory=dict)
    jobs_end_changed_at: dict[tuple[str, str], Moment] = field(default_factory=dict)
    unused_since: dict[str, Moment] = field(default_factory=dict)  # it has had no job that fits
    with_refused_jobs: set[str] = field(default_factory=set)  # in that time
    logged_reports: set[tuple[str, Code]] = field(default_factory=set)  # from the node script, by node
    failed_probes: dict[str, FailedProbes] = field(default_factory=dict)  # by instance
    port_problems: dict[tuple[str, str], PortProblem] = field(default_factory=dict)  # by resource and program
    reservations: dict[str, Reservation] | None = None  # ours, by their names; None if they are unread
    slurm_answers_since: Moment = 0.0  # without a break
    recovering_until: Moment = 0.0  # until then, an unknown instance may just be unlisted
