import click

from slurm_burst.cli._options import config_option
from slurm_burst.reports import pausing
from slurm_burst.reports.controls import Controls


@click.command()
@click.option("--queue", "queues", multiple=True, metavar="NAME", help="End only this queue's pause.")
@click.option("--cloud", "clouds", multiple=True, metavar="NAME", help="End only this cloud's pause.")
@click.option(
    "--cluster", is_flag=True, help="End only a plain `pause`, and keep those of queues and clouds."
)
@config_option
def command(queues: tuple[str, ...], clouds: tuple[str, ...], cluster: bool, config_path: str) -> None:
    """Launch instances again after `pause` or `teardown`.

    With no option, it ends every pause. For root and SlurmUser.
    """
    scopes = [scope for scope, given in (("queue", queues), ("cloud", clouds), ("cluster", cluster)) if given]
    if len(scopes) > 1:
        raise click.UsageError("give only one of --queue, --cloud and --cluster")
    controls = Controls(config_path)
    if scopes:
        lines = pausing.unpause(controls, scopes[0], queues or clouds)
    else:
        lines = pausing.unpause_everything(controls)
    for line in lines:
        click.echo(line)
