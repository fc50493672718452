"""Where the config is. The hooks import this, so it stays light."""

import os

CONFIG_NAME = "slurm-burst.yaml"
DEFAULT_STATE_DIR = "/var/lib/slurm-burst"
LAST_GOOD_NAME = "last-good.yaml"
_SLURM_DIRS = ("/etc/slurm", "/usr/local/etc", "/etc/slurm-llnl", "/opt/slurm/etc")


def find_config(given: str | None = None) -> str:
    if path := given or os.environ.get("SLURM_BURST_CONFIG"):
        return os.path.abspath(path)
    if slurm_conf := os.environ.get("SLURM_CONF"):
        return os.path.join(os.path.dirname(os.path.abspath(slurm_conf)), CONFIG_NAME)
    candidates = [os.path.join(directory, CONFIG_NAME) for directory in _SLURM_DIRS]
    return next(filter(os.path.exists, candidates), candidates[0])


def find_slurm_conf(config_path: str, configured: os.PathLike[str] | None = None) -> str | None:
    """None leaves it to Slurm's commands, which know their own default."""
    if path := configured or os.environ.get("SLURM_CONF"):
        return os.fspath(path)
    beside = os.path.join(os.path.dirname(config_path), "slurm.conf")
    return beside if os.path.exists(beside) else None
