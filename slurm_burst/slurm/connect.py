from slurm_burst.config.locate import find_slurm_conf
from slurm_burst.config.model import Config
from slurm_burst.slurm.scontrol import Scontrol
from slurm_burst.slurm.types import Controller


def connect(config: Config, config_path: str) -> Controller:
    return Scontrol(find_slurm_conf(config_path, config.slurm.conf), config.slurm.bin_dir)
