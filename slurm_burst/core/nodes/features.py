"""Keeps each node's ActiveFeatures true to its instance, so that Slurm gives it only jobs that allow that.

Slurm matches a constraint against ActiveFeatures, and reboots a node only for the features of a
NodeFeaturesPlugin. AvailableFeatures stays as in slurm.conf, and so tells what to give back. A restart or a
reconfigure makes all of them active again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from slurm_burst.core.effects import SetFeatures
from slurm_burst.core.instances.pairing import NodeWithInstance
from slurm_burst.core.launches.allowed import features_of, features_of_instance
from slurm_burst.core.launches.choices import instance_for_jobs
from slurm_burst.core.nodes.states import set_by_admin
from slurm_burst.core.snapshot import Snapshot


def set_active_features(snapshot: Snapshot) -> Iterator[SetFeatures]:
    choices, by_resource = snapshot.choices, defaultdict(list)
    for pair in snapshot.pairs.values():
        if pair.resource and choices.varying_features(pair):
            by_resource[pair.resource.id].append(pair)
    launches = (each for each in snapshot.state.launches.records.values() if each.is_awaited)
    asked = {
        name: features_of(source)
        for launch in launches
        if (source := snapshot.config.sources.get(launch.source))
        for name in launch.nodes
    }
    for pairs in by_resource.values():
        lacking = {pair.node.name: _features_lacked(snapshot, pair, asked) for pair in pairs}
        if spare := _node_to_leave_open(snapshot, pairs, lacking):
            lacking[spare] = frozenset()
        for pair in pairs:
            active, varying = pair.node.active_features, choices.varying_features(pair)
            if varying - active != lacking[pair.node.name]:
                yield SetFeatures(pair.node.name, (active | varying) - lacking[pair.node.name])


def _features_lacked(
    snapshot: Snapshot, pair: NodeWithInstance, asked: Mapping[str, tuple[str, str]]
) -> frozenset[str]:
    node, varying = pair.node, snapshot.choices.varying_features(pair)
    assert pair.resource
    if "DRAIN" in node.state and not set_by_admin(node):
        return frozenset()  # its next job gets a new instance
    if record := instance_for_jobs(pair):
        return varying.difference(features_of_instance(pair.resource, record))
    if node.powered:
        return varying - node.active_features  # its instance has yet to be listed
    return varying.difference(asked[node.name]) if node.name in asked else frozenset()


def _node_to_leave_open(
    snapshot: Snapshot, pairs: Sequence[NodeWithInstance], lacking: Mapping[str, frozenset[str]]
) -> str:
    """A node that keeps all its features, if one of the sources would otherwise show on no node.

    Slurm refuses a job whose constraint no node meets. With this node it lets the job wait. The gate then
    keeps the job from starting there, and the node is drained for it.
    """
    resource = pairs[0].resource
    assert resource
    in_service = [pair.node.name for pair in pairs if not set_by_admin(pair.node)]
    shown = {lacking[name] for name in in_service}
    if not (snapshot.config.gate and snapshot.has_gate) or all(
        any(each.isdisjoint(features_of(source)) for each in shown) for source in resource.sources
    ):
        return ""
    # Slurm takes the first nodes first.
    return next((name for name in reversed(in_service) if name not in resource.static_names), "")
