"""Reads the tree of accounts, and who belongs to them, from slurmctld's own copy of the associations.

slurmctld keeps that copy in memory and in StateSaveLocation, so it answers while slurmdbd is down. It shows
all of it to root and SlurmUser, whatever PrivateData says.
"""

import re

from slurm_burst.slurm.commands import Commands

_ASSOCIATION = re.compile(
    r"^ClusterName=\S* Account=(.*?) UserName=(.*?)(?:\(\d+\))? Partition=.*?"
    r" ParentAccount=(?: |(.*?)\(\d+\) )",
    re.MULTILINE,
)
# Users' associations are most of the output. Asking for a user who cannot exist leaves them all out.
_NO_USER = "-"


def account_parents(commands: Commands) -> dict[str, str]:
    """By account, its parent. Empty without accounting."""
    return {account: parent for account, _, parent in _associations(commands, _NO_USER) if parent}


def accounts_of(commands: Commands, user: str) -> set[str]:
    """The accounts in which the user has an association."""
    return {account for account, name, _ in _associations(commands, user) if name == user}


def _associations(commands: Commands, user: str) -> list[tuple[str, str, str]]:
    """Those of this user and of the accounts themselves, each as its account, user and parent account."""
    shown = commands.run("scontrol", "-o", "show", "assoc_mgr", "flags=assoc", f"users={user}")
    return _ASSOCIATION.findall(shown)
