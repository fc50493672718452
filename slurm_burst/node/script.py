"""Puts the node script together from the parts in sh/ that the settings use."""

from importlib.resources import files
from math import ceil

from slurm_burst.node.settings import NodeSetup


def render(setup: NodeSetup) -> str:
    """The whole node script, for user data or a startup script."""
    rename = setup.hostname == "node"
    agent = [
        "#!/bin/sh",
        f"abandoned_after={ceil(setup.abandoned_after)}",
        *map(_part, ["base", "join", "spot", *["hostname"] * rename]),
        "before_name() { :; }",
        f"after_name() {{ {'step hostname set_hostname' if rename else ':'}; }}",
        "start_slurmd() { run_slurmd; }",
        "on_spot_notice() { :; }",
        "on_shutdown() { :; }",
        _part("main"),
    ]
    return _part("install").replace("@END@", "SLURM_BURST_END").replace("@AGENT@", "\n".join(agent)) + "\n"


def _part(name: str) -> str:
    """User data is scarce, so indentation goes, and every comment that does not start with ##."""
    lines = map(str.strip, (files(__package__) / "sh" / f"{name}.sh").read_text().splitlines())
    return "\n".join(line.replace("## ", "# ", 1) for line in lines if line and not line.startswith("# "))
