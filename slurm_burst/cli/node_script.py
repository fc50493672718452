import click

from slurm_burst.cli._options import config_option
from slurm_burst.cli._targets import resources_named
from slurm_burst.config.load import load_config
from slurm_burst.config.model import Config
from slurm_burst.errors import BurstError
from slurm_burst.node.script import USER_DATA_LIMIT, render
from slurm_burst.node.settings import NodeSetup


@click.command()
@click.argument("resource", required=False)
@config_option
def command(resource: str | None, config_path: str) -> None:
    """Print the script that makes an instance a node.

    Use it as a launch template's user data or an instance template's startup-script. RESOURCE is
    NAME or QUEUE/NAME, and is needed only where resources differ in their `node` settings.
    """
    script = render(_setup_of(load_config(config_path), resource)).encode()
    click.echo(script, nl=False)
    if len(script) > USER_DATA_LIMIT:
        click.echo(
            f"Warning: {len(script):,} bytes is more than the {USER_DATA_LIMIT:,} that a launch template "
            "takes as user data. Put long scripts on the image or on a mount, and name them by path.",
            err=True,
        )


def _setup_of(config: Config, wanted: str | None) -> NodeSetup:
    matches = resources_named(config, [wanted] if wanted else config.resources)
    if any(resource.node != matches[0].node for resource in matches):
        names = ", ".join(resource.id for resource in matches)
        raise BurstError(f"these resources differ in their `node` settings, so name one: {names}")
    return matches[0].node
