from pathlib import Path

import click

from slurm_burst.cli._options import config_option
from slurm_burst.config import light
from slurm_burst.journal import reader
from slurm_burst.journal.costs import GROUPS
from slurm_burst.reports import cost, own_cost
from slurm_burst.reports.moments import period

_DEFAULT_LIMIT = 20


@click.command()
@click.option(
    "--by",
    type=click.Choice([group.replace("_", "-") for group in GROUPS]),
    multiple=True,
    default=["queue"],
    show_default=True,
    help="Group by this. Repeat it to group by several.",
)
@click.option(
    "--apportion",
    is_flag=True,
    help="Charge boot, idle and failed time to the jobs that caused it, as grants do.",
)
@click.option("--since", metavar="TIME", help="2027-03-14, 2027-03-14T09:30 or 7d. Default: this month.")
@click.option("--until", metavar="TIME", help="Up to and not including. Default: now.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=_DEFAULT_LIMIT,
    show_default=True,
    help="With --by job: list this many of the most expensive jobs, and sum up the rest. 0 lists all.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@config_option
def command(
    by: tuple[str, ...],
    apportion: bool,
    since: str | None,
    until: str | None,
    limit: int,
    as_json: bool,
    as_csv: bool,
    config_path: str,
) -> None:
    """Report what instances cost, showing boots, idle time and failed launches separately.

    The figures are compute-only estimates. Days, and times without a zone, are in UTC. Users other than
    root and SlurmUser see their own jobs.
    """
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    start, end = period(since, until, one_month=True)
    groups = [group.replace("-", "_") for group in by]
    view = (groups, start, end, limit, apportion)
    state_dir = Path(light.state_dir(config_path))
    form: own_cost.Form = "json" if as_json else "csv" if as_csv else "table"
    if reader.is_private(state_dir):
        text, warnings = own_cost.own_report(state_dir, *view, form)
    else:
        with reader.reading(state_dir) as db:
            report = cost.report(db, *view)
        write = cost.as_json if as_json else cost.as_csv if as_csv else cost.as_table
        text, warnings = write(report), report.warnings
    click.echo(text, nl=False)
    for warning in warnings:
        click.echo(warning, err=True)
