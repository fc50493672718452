"""What the limits of associations and QOS still allow a submitter's jobs."""

import re
from collections.abc import Iterator, Mapping, Sequence

from slurm_burst.slurm.assoc_mgr import Association, Associations, Fields, Qos
from slurm_burst.slurm.waiting_types import Limit, Submitter

_AMOUNT = re.compile(r"(?:([^=]+)=)?(\d+)(?:\(([\d.]+)\))?")
_COUNTED = ("jobs", "cpu", "mem", "node", "gres/gpu")
# What a job would take of these is not worked out. Once one is used up, no job starts.
_OVER_TIME = ("GrpWall", "GrpTRESMins", "GrpTRESRunMins")
_OF_GROUPS = ("GrpJobs", "GrpTRES", *_OVER_TIME)
# A QOS that sets one of these replaces the association's limit, even with a looser one.
_REPLACES = {"MaxJobsPU": "MaxJobs", "MaxJobsPA": "MaxJobs"}


def limits(
    submitter: Submitter, uid: int, own: Association | None, associations: Associations, qos: Sequence[Qos]
) -> tuple[Limit, ...]:
    """`qos` has the job's and the partition's. Both apply, since scontrol does not show which one wins."""
    found: list[Limit] = []
    replaced: set[tuple[str, str]] = set()
    for key, holder, left in (each for one in qos for each in _of_qos(one, submitter, uid)):
        found += _limit(key, holder, left)
        replaced |= {(_REPLACES.get(key, key), name) for name in left}
    for key, holder, left in _of_associations(own, associations) if own else ():
        found += _limit(key, holder, {name: left[name] for name in left if (key, name) not in replaced})
    return tuple(found)


def max_wall(own: Fields, qos: Sequence[Qos]) -> float | None:
    """In seconds. None is unlimited."""
    minutes = [int(text) for each in qos if (text := each.fields.get("MaxWallPJ"))]
    if not minutes and own.get("MaxWallPJ"):
        minutes = [int(own["MaxWallPJ"])]
    return 60 * min(minutes) if minutes else None


_Left = tuple[str, str, dict[str, float]]  # the limit's key, whose it is, and what is left


def _of_qos(qos: Qos, submitter: Submitter, uid: int) -> Iterator[_Left]:
    holder = f"QOS {qos.name}"
    for key in (*_OF_GROUPS, "MaxTRESPJ"):
        yield key, holder, _left(qos.fields.get(key, ""))
    for key in ("MaxJobsPU", "MaxTRESPU"):
        left = _share(key, qos.users.get(uid), next(iter(qos.users.values()), {}))
        yield key, f"{holder} for user {submitter.user}", left
    for key in ("MaxJobsPA", "MaxTRESPA"):
        left = _share(key, qos.accounts.get(submitter.account), next(iter(qos.accounts.values()), {}))
        yield key, f"{holder} for account {submitter.account}", left


def _share(key: str, own: Fields | None, other: Fields) -> dict[str, float]:
    """Slurm shows such a limit only beside someone's use of it. Whoever is not listed has used none."""
    return _left(own.get(key, "") if own else re.sub(r"\(.*?\)", "", other.get(key, "")))


def _of_associations(own: Association, associations: Associations) -> Iterator[_Left]:
    """A user's association already shows the Max limits that it inherits, but not the Grp limits."""
    holder = f"user {own.user} in account {own.account}"
    holder += f" and partition {own.partition}" if own.partition else ""
    for key in (*_OF_GROUPS, "MaxJobs", "MaxTRESPJ"):
        yield key, holder, _left(associations.fields[own].get(key, ""))
    for account in associations.lineage(own.account):
        for key in _OF_GROUPS:
            yield key, f"account {account}", _left(associations.fields[Association(account)].get(key, ""))


def _left(text: str) -> dict[str, float]:
    """From `2(1)`, which counts jobs, or from a list such as `cpu=8(2),mem=N(100)`."""
    amounts = filter(None, map(_AMOUNT.fullmatch, text.split(",")))
    return {each[1] or "jobs": max(float(each[2]) - float(each[3] or 0), 0) for each in amounts}


def _limit(key: str, holder: str, left: Mapping[str, float]) -> list[Limit]:
    """One limit, or none if it holds nothing back."""
    counted = {} if key in _OVER_TIME else {name: left[name] for name in _COUNTED if name in left}
    # Every job takes some of these, whereas a lack of GPUs must not stop a job that wants none.
    if any(left.get(name) == 0 for name in ("jobs", "cpu", "mem", "node", "billing") if name not in counted):
        counted["jobs"] = 0
    return [Limit(f"{key} of {holder}", counted, is_per_job=key == "MaxTRESPJ")] if counted else []
