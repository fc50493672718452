"""Reads associations and QOS, with their limits and what is in use, from `scontrol show assoc_mgr`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from slurm_burst.slurm.commands import Commands

_ASSOCIATION = re.compile(
    r"^ClusterName=\S* Account=(.*?) UserName=(.*?)(?:\(\d+\))? Partition=(\S*) .*?"
    r" ParentAccount=(?: |(.*?)\(\d+\) )(.*)",
    re.MULTILINE,
)
_QOS = re.compile(r"^QOS=(.*?)\(\d+\) (.*?) Account Limits=(.*?) User Limits=(.*)", re.MULTILINE)
_HOLDER = re.compile(r" *(.*?)=\{(.*?)\}")
# With more users than this, the command line could grow too long, so everyone's associations are read.
_MOST_USERS = 1000

# As scontrol prints them: `2(1)` is a limit of 2 with 1 in use, and N is no limit.
Fields = Mapping[str, str]


class Association(NamedTuple):
    """An account's own has no user, and one for every partition has no partition."""

    account: str
    user: str = ""
    partition: str = ""


@dataclass(frozen=True)
class Associations:
    """Those of some users, and those of all accounts."""

    fields: Mapping[Association, Fields]
    parents: Mapping[str, str]

    def find(self, account: str, user: str, partition: str) -> Association | None:
        """The one that Slurm gives the user's job in this partition."""
        choices = (Association(account, user, partition), Association(account, user))
        return next((each for each in choices if each in self.fields), None)

    def lineage(self, account: str) -> tuple[str, ...]:
        """The account, and then its parents."""
        accounts = []
        while account and account not in accounts:
            accounts.append(account)
            account = self.parents.get(account, "")
        return tuple(accounts)


class Qos(NamedTuple):
    """Slurm lists only the accounts and users that have had a job in it."""

    name: str
    fields: Fields
    accounts: Mapping[str, Fields]
    users: Mapping[int, Fields]  # by uid


def read_associations(commands: Commands, users: Collection[str]) -> Associations:
    chosen = [f"users={','.join(sorted(users))}"] if len(users) <= _MOST_USERS else []
    shown = commands.run("scontrol", "-o", "show", "assoc_mgr", "flags=assoc", *chosen)
    fields, parents = {}, {}
    for account, user, partition, parent, rest in _ASSOCIATION.findall(shown):
        fields[Association(account, user, partition)] = _fields(rest)
        if not user:
            parents[account] = parent
    return Associations(fields, parents)


def read_qos(commands: Commands, names: Collection[str]) -> dict[str, Qos]:
    shown = commands.run("scontrol", "-o", "show", "assoc_mgr", "flags=qos", f"qos={','.join(sorted(names))}")
    return {
        name: Qos(
            name,
            _fields(general),
            {account: _fields(text) for account, text in _HOLDER.findall(accounts)},
            {_uid(user): _fields(text) for user, text in _HOLDER.findall(users)},
        )
        for name, general, accounts, users in _QOS.findall(shown)
    }


def _uid(user: str) -> int:
    """22.05 prints `1000`, and later releases print `ada(1000)`."""
    return int(user.rpartition("(")[2].rstrip(")"))


def _fields(text: str) -> Fields:
    # An association's comment comes last, and may hold anything.
    return dict(re.findall(r"(\w+)=(\S*)", text.partition(" Comment=")[0]))
