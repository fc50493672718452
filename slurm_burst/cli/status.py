import json
import sys
from pathlib import Path
from typing import Any

import click

from slurm_burst.cli._options import config_option
from slurm_burst.config import light
from slurm_burst.status import DEGRADED, DOWN, HEALTHY, STATES, read_status
from slurm_burst.text import clock_time, printable

_EXIT_CODES = {HEALTHY: 0, DEGRADED: 1, DOWN: 3}


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(config_path: str, as_json: bool) -> None:
    """Show the daemon's health, nodes by state, back-offs and recent errors.

    Exits 0 when healthy, 1 when degraded, and 3 when the daemon or Slurm is down.
    """
    status = read_status(Path(light.state_dir(config_path)))
    click.echo(json.dumps(status, indent=2) if as_json else _render(status))
    sys.exit(_EXIT_CODES[status["health"]])


def _render(status: dict[str, Any]) -> str:
    lines = [f"{status.get('cluster', 'slurm-burst')}: {status['health']}"]
    lines += [f"{subject}: {text}" for subject, text in status["problems"].items()]
    for id, resource in status.get("resources", {}).items():
        counts = ", ".join(f"{resource['nodes'][s]} {s}" for s in STATES if resource["nodes"][s])
        lines.append(f"{id}: {counts} {resource['set_aside']}")
    lines += [f"{clock_time(error['at'])} {error['text']}" for error in status.get("recent_errors", ())]
    return "\n".join(map(printable, lines))
