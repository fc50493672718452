import click

from slurm_burst.cli._options import config_option
from slurm_burst.reports import pausing
from slurm_burst.reports.controls import Controls


@click.command()
@click.argument("reason", nargs=-1)
@click.option("--queue", "queues", multiple=True, metavar="NAME", help="Pause only this queue.")
@click.option("--cloud", "clouds", multiple=True, metavar="NAME", help="Skip only this cloud's sources.")
@config_option
def command(
    reason: tuple[str, ...], queues: tuple[str, ...], clouds: tuple[str, ...], config_path: str
) -> None:
    """Stop launching instances, until `unpause`. Waiting jobs show the REASON.

    Running jobs go on, and idle nodes still power down. Several pauses can hold at once.
    For root and SlurmUser.
    """
    if queues and clouds:
        # That could mean both of them, or only the queue's sources in that cloud.
        raise click.UsageError("give only one of --queue and --cloud; to pause both, run it once for each")
    controls, note = Controls(config_path), " ".join(reason)
    if queues or clouds:
        lines = pausing.pause(controls, "queue" if queues else "cloud", queues or clouds, note)
    else:
        lines = pausing.pause_everything(controls, note)
    for line in lines:
        click.echo(line)
