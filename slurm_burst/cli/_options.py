import click

from slurm_burst.config.locate import find_config

# Gives a command `config_path: str`, whether --config came before or after the command's name.
config_option = click.option(
    "--config",
    "config_path",
    metavar="FILE",
    callback=lambda ctx, _, value: find_config(value or ctx.find_root().obj),
    help="Default: $SLURM_BURST_CONFIG, else slurm-burst.yaml beside slurm.conf.",
)
