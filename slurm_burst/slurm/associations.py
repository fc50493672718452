"""Reads the tree of accounts, and who belongs to them, from slurmctld's own copy of the associations.

slurmctld keeps that copy in memory and in StateSaveLocation, so it answers while slurmdbd is down. It shows
all of it to root and SlurmUser, whatever PrivateData says.
"""

import re

from slurm_burst.slurm.commands import Commands

_ASSOCIATION = re.compile(
    r"^ClusterName=\S* Account=(.*?) UserName=(.*?)(?:\(\d+\))? Partition=.*?"
    r" ParentAccount=(?:(.*?)\(\d+\))? ",
    re.MULTILINE,
)


def account_parents(commands: Commands) -> dict[str, str]:
    # Users' associations are most of the output. No user has this name, so it leaves them all out.
    shown = _show(commands, "assoc", "-")
    return {account: parent for account, user, parent in _ASSOCIATION.findall(shown) if parent and not user}


def _show(commands: Commands, records: str, user: str) -> str:
    return commands.run("scontrol", "-o", "show", "assoc_mgr", f"flags={records}", f"users={user}")
