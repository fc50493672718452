"""What is remembered for the grants."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slurm_burst.core.moments import Moment
from slurm_burst.core.money.grants import Balance
from slurm_burst.core.money.ledger import Lifetime


@dataclass(frozen=True)
class GrantSpend:
    """What the journal and the corrections show each grant to have spent."""

    as_of: float  # the journal knew every job up to then, and later time is left out
    month: tuple[float, float]  # that the monthly grants' balances are for
    balances: Mapping[str, Balance]  # by account, with nothing committed


@dataclass
class Money:
    """The state of the grants."""

    parents: dict[str, str] = field(default_factory=dict)  # by account, in the journal
    parents_read_at: Moment = 0.0  # when the last read that succeeded began
    parents_asked_at: Moment = 0.0  # when the last read began, whether it succeeded or not
    spend: GrantSpend | None = None
    spend_is_current: bool = (
        False  # the grants and the accounts' parents are still those that it was read for
    )
    # By instance and account, the time that the account may have to pay for and that `spend` does not cover.
    unbooked: dict[tuple[str, str], Lifetime] = field(default_factory=dict)
