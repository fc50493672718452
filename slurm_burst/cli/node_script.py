import click

from slurm_burst.backends.registry import for_own_template, node_script
from slurm_burst.cli._options import config_option
from slurm_burst.cli._targets import resources_named
from slurm_burst.config.load import load_config
from slurm_burst.config.model import Resource
from slurm_burst.errors import BurstError


@click.command()
@click.argument("resource", required=False)
@click.option("--cloud", metavar="CLOUD", help="Needed only where the sources are in several clouds.")
@click.option("--plain", is_flag=True, help="Leave it uncompressed, to read it.")
@config_option
def command(resource: str | None, cloud: str | None, plain: bool, config_path: str) -> None:
    """Print the script that makes an instance a node.

    Use it as a launch template's user data or an instance template's startup-script. RESOURCE is
    NAME or QUEUE/NAME, and is needed only where resources differ in their `node` settings.
    """
    config = load_config(config_path)
    resources = resources_named(config, [resource] if resource else config.resources)
    cloud = _choose_cloud(resources, cloud)
    first, *others = (each for each in resources if any(source.cloud == cloud for source in each.sources))
    if any(other.node != first.node for other in others):
        names = ", ".join(each.id for each in (first, *others))
        raise BurstError(f"these resources differ in their `node` settings, so name one: {names}")
    script = node_script(cloud, first.node)
    script, warning = (script, "") if plain else for_own_template(cloud, script)
    click.echo(script.encode(), nl=False)
    if warning:
        click.echo(f"Warning: {warning}", err=True)


def _choose_cloud(resources: list[Resource], wanted: str | None) -> str:
    clouds = list(dict.fromkeys(source.cloud for each in resources for source in each.sources))
    if wanted in clouds or (not wanted and len(clouds) == 1):
        return wanted or clouds[0]
    problem = f"no source is in the cloud {wanted!r}" if wanted else "each cloud has a script of its own"
    raise BurstError(f"{problem}; add {' or '.join(f'--cloud {cloud}' for cloud in clouds)}")
