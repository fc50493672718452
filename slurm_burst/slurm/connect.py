"""Chooses the client of slurmctld that the config names."""

from collections.abc import Callable

from slurm_burst.config.locate import find_slurm_conf
from slurm_burst.config.model import Config
from slurm_burst.slurm.pyslurm import Pyslurm
from slurm_burst.slurm.scontrol import Scontrol


def connect(config: Config, config_path: str, before_command: Callable[[], None] = lambda: None) -> Scontrol:
    """`before_command` is called each time that the client is about to wait for a command of Slurm's."""
    client = Pyslurm if config.slurm.client == "pyslurm" else Scontrol
    controller = client(find_slurm_conf(config_path, config.slurm.conf), config.slurm.bin_dir)
    controller.commands.before_command = before_command
    return controller
