"""Keeps the address list in Slurm: the address and instance of each cloud node that is switched on.

From it an instance learns which node it is, and every host the nodes' addresses (node/sh/addresses.sh).
They could read the nodes themselves, but slurmctld can only send one node, by its name, or all of them. A
burst would then cost its size times the cluster's. Triggers are the one place where Slurm keeps text that
is cheap to read, survives a restart and a takeover, and needs no further port in a firewall.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from slurm_burst.core import reasons
from slurm_burst.core.effects import Bind
from slurm_burst.core.instances.pairing import InstanceState
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.daemon.context import Context
from slurm_burst.daemon.passes import Pass
from slurm_burst.slurm.types import SlurmError, SlurmUnreachable

LABEL = "slurm-burst-addresses"
# A trigger's text is one argument of strigger, and Linux caps that at 128 KiB.
_NODES_PER_TRIGGER = 500
# An admin may have cleared the triggers, or slurmctld may have crashed before it saved them.
_RECHECK_AFTER = 30
_RECHECK_DURING_BOOTS_AFTER = 3
# No instance boots this fast, so the changes of a burst can share a write.
_LONGEST_DELAY = 1
_SUBJECT = "the address list"


class AddressList:
    """The list as this daemon last wrote it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._texts: list[str] = []
        self._written_at = -math.inf
        self._delayed_since: float | None = None

    def update(self, done: Pass) -> None:
        """Call after each pass. It asks Slurm only when something has changed, and now and then."""
        context, slurm = self._context, self._context.ports.slurm
        texts = _texts(done, context.state.instances.records)
        booting = any("POWERING_UP" in pair.node.state for pair in done.snapshot.pairs.values())
        interval = _RECHECK_DURING_BOOTS_AFTER if booting else _RECHECK_AFTER
        if texts == self._texts and 0 <= context.now - self._written_at < interval:
            return
        if self._delayed_since is None:
            self._delayed_since = context.now
        if 0 <= context.now - self._delayed_since < _LONGEST_DELAY and _more_will_be_bound(done):
            return
        self._delayed_since = None
        try:
            disabled = "disable_triggers" in slurm.settings().get("SlurmctldParameters", "").lower()
            slurm.keep_triggers(LABEL, [] if disabled else texts)
            context.problems.report(_SUBJECT, None)
        except SlurmUnreachable:
            return
        except SlurmError as error:
            context.problems.report(_SUBJECT, reasons.NO_ADDRESS_LIST(error=str(error)))
            # They do so only if there is no list at all.
            with suppress(SlurmError):
                slurm.keep_triggers(LABEL, [])
        self._texts, self._written_at = texts, context.now


def _more_will_be_bound(done: Pass) -> bool:
    just_bound = {effect.binding.node for effect in done.plan.effects if isinstance(effect, Bind)}
    others = (pair for pair in done.snapshot.powering_up if pair.node.name not in just_bound)
    return any(pair.instance_state in (InstanceState.NONE, InstanceState.NEW) for pair in others)


def _texts(done: Pass, records: Mapping[str, InstanceRecord]) -> list[str]:
    """One text for each range of nodes, so that a change rewrites few. An empty list is one empty text."""
    entries = defaultdict(list)
    for position, entry in _entries(done, records):
        entries[position // _NODES_PER_TRIGGER].append(",".join(entry))
    return [" ".join(group) for group in entries.values()] or [""]


def _entries(done: Pass, records: Mapping[str, InstanceRecord]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each entry, with its node's position in Slurm."""
    pairs = done.snapshot.pairs
    # This pass read the nodes before it bound these.
    bindings = (effect.binding for effect in done.plan.effects if isinstance(effect, Bind))
    just_bound = {b.node: b for b in bindings if (record := records.get(b.instance_id)) and record.bound_at}
    partitions = set().union(*{pair.node.partitions for pair in pairs.values()})
    for position, (name, node) in enumerate(done.snapshot.all_nodes.items()):
        if binding := just_bound.get(name):
            yield position, (name, binding.address, binding.instance_id)
        elif not node.is_addressable:
            continue
        elif pair := pairs.get(name):
            # With cloud_reg_addrs, Slurm before 23.11 keeps no id of a node that has registered.
            remembered = pair.record.id if pair.record and pair.record.bound_at else node.hostname
            yield position, (name, node.address, node.instance_id or remembered)
        elif not partitions.isdisjoint(node.partitions):
            # One of the site's own, which a job may get together with ours.
            yield position, (name, node.address)
