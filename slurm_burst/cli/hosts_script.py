import click

from slurm_burst.node.script import render_hosts_script


@click.command()
def command() -> None:
    """Print the script that makes cloud nodes' names resolve on a host.

    Run it as root on the controller and on each login host. It installs the service slurm-burst-hosts,
    which keeps the names in /etc/hosts and needs only Slurm's commands.
    """
    click.echo(render_hosts_script(), nl=False)
