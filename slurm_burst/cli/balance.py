import json
from pathlib import Path

import click

from slurm_burst.cli._options import config_option
from slurm_burst.config import light
from slurm_burst.reports.balance import read_balances, render


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@config_option
def command(as_json: bool, config_path: str) -> None:
    """Show each grant's limit, what is spent, what running jobs are committed to, and what is left.

    Users see the grants that pay for their own accounts. Root and SlurmUser see all.
    """
    document = read_balances(Path(light.state_dir(config_path)))
    click.echo(json.dumps(document, indent=2) if as_json else render(document))
