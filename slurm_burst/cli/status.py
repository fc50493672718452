import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from slurm_burst.cli._options import config_option
from slurm_burst.config import light
from slurm_burst.reports.balance import visible_grants
from slurm_burst.reports.status_view import render, render_nodes
from slurm_burst.status import DEGRADED, DOWN, HEALTHY, read_nodes, read_status

_EXIT_CODES = {HEALTHY: 0, DEGRADED: 1, DOWN: 3}
_REFRESH = 2


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--nodes", is_flag=True, help="Also list every node that is not off, with its instance.")
@click.option("--watch", is_flag=True, help="Refresh every 2 s until Ctrl-C. With --json, a line each time.")
def command(config_path: str, as_json: bool, nodes: bool, watch: bool) -> None:
    """Show the daemon's health, waiting jobs, nodes by state, back-offs, spend, grants and errors.

    Exits 0 when healthy, 1 when degraded, and 3 when the daemon or Slurm is down.
    """
    state_dir = Path(light.state_dir(config_path))

    def show() -> str:
        status = read_status(state_dir)
        status["grants"] = visible_grants(state_dir) if status["has_grants"] else []
        if nodes:
            status["nodes"] = read_nodes(state_dir)
        if as_json:
            click.echo(json.dumps(status, indent=None if watch or nodes else 2))
        else:
            if watch:
                click.clear()
            click.echo(render(status) + (f"\n\n{render_nodes(status['nodes'])}" if nodes else ""))
        return str(status["health"])

    health = show()
    with suppress(KeyboardInterrupt):
        while watch:
            time.sleep(_REFRESH)
            health = show()
    sys.exit(_EXIT_CODES[health])
