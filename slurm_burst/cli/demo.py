import signal
import sys

import click

from slurm_burst.demo.private_slurm import PrivateSlurm
from slurm_burst.demo.tour import Tour

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command()
def command() -> None:
    """Watch jobs burst on a private Slurm, with processes for instances.

    Takes under half a minute. Needs Slurm's programs, but no cloud account, no root and no running
    Slurm. It touches no existing cluster, and leaves nothing behind.
    """
    for number in _INTERRUPTS:
        signal.signal(number, _exit_on_signal)
    with PrivateSlurm(on_premises=1) as slurm:
        try:
            Tour(slurm).run()
        finally:
            _ignore_interrupts()
    click.echo("\nThe cluster is gone. `slurm-burst init` starts the set-up for a real one.")


def _exit_on_signal(number: int, frame: object) -> None:
    _ignore_interrupts()
    sys.exit(128 + number)


def _ignore_interrupts() -> None:
    """So that a second Ctrl-C cannot cut the clean-up short."""
    for number in _INTERRUPTS:
        signal.signal(number, signal.SIG_IGN)
