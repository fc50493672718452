from contextlib import suppress
from datetime import datetime

import click

from slurm_burst.cli._options import config_option
from slurm_burst.reports.correcting import correct


def _amount(text: str) -> float:
    """A comma is refused, since 1,000 is one in some countries and a thousand in others."""
    with suppress(ValueError):
        if 0 < (amount := float(text)) <= 1e12:
            return amount
    raise click.BadParameter(f"{text[:60]!r} is not an amount above 0; write it like 1000 or 1000.50")


@click.command()
@click.argument("account")
@click.option("--charge", type=_amount, metavar="AMOUNT", help="Add this to what the account has spent.")
@click.option("--refund", type=_amount, metavar="AMOUNT", help="Take this off what the account has spent.")
@click.option("--note", required=True, help="Why. The account's users see it.")
@click.option(
    "--day",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="The day (UTC) on which it counts, such as one of last month. Default: today.",
)
@config_option
def command(
    account: str,
    charge: float | None,
    refund: float | None,
    note: str,
    day: datetime | None,
    config_path: str,
) -> None:
    """Correct what an account has spent of its grant. For root and SlurmUser.

    A correction is kept for good. To undo one, make the opposite one.
    """
    if (charge is None) == (refund is None):
        raise click.UsageError("give either --charge or --refund")
    amount = charge or -(refund or 0)
    for line in correct(config_path, account, amount, note, day.date() if day else None):
        click.echo(line)
